#include "csrc/runtime/capture.h"
#include "torch_ext/bindings/bindings.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/device/graph.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {
namespace {

namespace py = pybind11;

// The host engine's graphs are recorded in Python. This makes the runtime treat the current stream as capturing.
class HostCapture {
 public:
  HostCapture()
      : capture_(Check(mydev::BeginCapture(mydev::CurrentStream(ResolveDeviceIndex(-1)), mydev::kSharedPool))) {}
  HostCapture(const HostCapture&) = delete;
  ~HostCapture() { End(); }

  void End() { mydev::EndCapture(capture_); }

 private:
  mydev::CapturePtr capture_;
};

}  // namespace

void BindGraphs(py::module_& module) {
  module.def("new_pool_id", mydev::NewPoolId);
  py::class_<Graph>(module, "Graph")
      .def(py::init<mydev::PoolId>())
      .def("end_capture", &Graph::EndCapture)
      .def("replay", &Graph::Replay, py::call_guard<py::gil_scoped_release>());
  py::class_<HostCapture>(module, "HostCapture").def(py::init<>()).def("end", &HostCapture::End);
}

}  // namespace torch_mydev
