#include <c10/core/SafePyObject.h>
#include <torch/csrc/PyInterpreter.h>
#include <torch/csrc/autograd/python_variable.h>

#include "csrc/runtime/capture.h"
#include "torch_ext/bindings/bindings.h"
#include "torch_ext/device/graph.h"
#include "torch_ext/device/host_graph.h"

namespace torch_mydev {
namespace {

namespace py = pybind11;

HostGraph* GraphCapturing(const py::args& arguments) {
  if (!mydev::IsAnyStreamCapturing()) return nullptr;
  for (const py::handle argument : arguments) {
    if (THPVariable_Check(argument.ptr()) && THPVariable_Unpack(argument.ptr()).is_privateuseone()) {
      return Graph::CapturingOnHost(THPVariable_Unpack(argument.ptr()).device().index());
    }
  }
  return nullptr;
}

// Calls a kernel that torch.compile has generated for the host engine, or records the call.
void LaunchHost(const py::object& kernel, const py::args& arguments) {
  HostGraph* const graph = GraphCapturing(arguments);
  if (!graph) return static_cast<void>(kernel(*arguments));

  torch::jit::Stack tensors;
  py::list call(py::make_tuple(kernel));
  for (const py::handle argument : arguments) {
    const bool is_tensor = THPVariable_Check(argument.ptr());
    if (is_tensor) tensors.emplace_back(THPVariable_Unpack(argument.ptr()));
    call.append(is_tensor ? py::none() : argument);
  }
  // It may be dropped without the GIL.
  const auto kept = std::make_shared<c10::SafePyObject>(call.release().ptr(), getPyInterpreter());
  const auto replay = [kept](torch::jit::Stack& stack) {
    const py::gil_scoped_acquire gil;
    const auto recorded = py::reinterpret_borrow<py::list>(kept->ptr(getPyInterpreter()));
    py::tuple operands(recorded.size() - 1);
    auto tensor = stack.begin();
    for (size_t i = 0; i < operands.size(); ++i) {
      const py::object operand = recorded[i + 1];
      operands[i] =
          operand.is_none() ? py::reinterpret_steal<py::object>(THPVariable_Wrap((tensor++)->toTensor())) : operand;
    }
    recorded[0](*operands);
    stack.clear();
  };
  graph->Add(replay, std::move(tensors));
}

}  // namespace

void BindGraphs(py::module_& module) {
  module.def("new_pool_id", mydev::NewPoolId);
  module.def("launch_host", LaunchHost);
  py::class_<Graph>(module, "Graph")
      .def(py::init<mydev::PoolId>())
      .def("end_capture", &Graph::EndCapture)
      .def("replay", &Graph::Replay, py::call_guard<py::gil_scoped_release>());
}

}  // namespace torch_mydev
