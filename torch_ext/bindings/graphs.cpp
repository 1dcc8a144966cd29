#include "csrc/runtime/capture.h"
#include "torch_ext/bindings/bindings.h"
#include "torch_ext/device/graph.h"

namespace torch_mydev {

namespace py = pybind11;

void BindGraphs(py::module_& module) {
  module.def("new_pool_id", mydev::NewPoolId);
  py::class_<Graph>(module, "Graph")
      .def(py::init<mydev::PoolId>())
      .def("end_capture", &Graph::EndCapture)
      .def("replay", &Graph::Replay, py::call_guard<py::gil_scoped_release>());
}

}  // namespace torch_mydev
