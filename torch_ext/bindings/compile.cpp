// What the code that torch.compile generates calls for each kernel and buffer. See python/torch_mydev/compile.
#include <c10/core/DeviceGuard.h>
#include <pybind11/stl.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include <optional>
#include <string>
#include <vector>

#include "csrc/cuda/attention/attention.h"
#include "torch_ext/bindings/bindings.h"
#include "torch_ext/bridge/devices.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/bridge/tensors.h"
#include "torch_ext/compile/generated_kernel.h"
#include "torch_ext/device/streams.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/host/compiled/tracer.h"

namespace torch_mydev {
namespace {

namespace py = pybind11;

const at::Tensor& ToTensor(py::handle object) {
  TORCH_CHECK_TYPE(THPVariable_Check(object.ptr()), "Expected a tensor, but got ", Py_TYPE(object.ptr())->tp_name);
  return THPVariable_Unpack(object.ptr());
}

void LaunchGenerated(const GeneratedKernel& kernel, int index, int64_t blocks, const py::args& objects) {
  const std::string& signature = kernel.signature();
  TORCH_CHECK_TYPE(objects.size() == signature.size(), "Expected ", signature.size(), " arguments, but got ",
                   objects.size());
  c10::SmallVector<GeneratedKernel::Operand, GeneratedKernel::kUsualCount> operands(objects.size());
  for (size_t i = 0; i < objects.size(); ++i) {
    if (signature[i] == 'i') {
      operands[i].integer = objects[i].cast<int64_t>();
    } else if (signature[i] == 'd') {
      operands[i].real = objects[i].cast<double>();
    } else {
      operands[i].tensor = &ToTensor(objects[i]);
    }
  }
  // The first launch compiles.
  const py::gil_scoped_release release;
  kernel.Launch(index, blocks, operands.data());
}

c10::DimVector ToDims(const py::tuple& numbers) {
  c10::DimVector dims;
  for (const py::handle number : numbers) dims.push_back(number.cast<int64_t>());
  return dims;
}

py::object EmptyStrided(const py::tuple& sizes, const py::tuple& strides, py::handle dtype, int index) {
  TORCH_CHECK_TYPE(THPDtype_Check(dtype.ptr()), "Expected a dtype, but got ", Py_TYPE(dtype.ptr())->tp_name);
  const c10::DeviceGuard guard(bridge::ToAtenDevice(ResolveDeviceIndex(index)));
  const at::ScalarType type = reinterpret_cast<THPDtype*>(dtype.ptr())->scalar_type;
  const at::Tensor tensor = NewTensor(ToDims(sizes), ToDims(strides), type);
  host::Tracer::NoteAllocation(tensor);
  return py::reinterpret_steal<py::object>(THPVariable_Wrap(tensor));
}

}  // namespace

void BindCompile(py::module_& module) {
  py::class_<GeneratedKernel>(module, "GeneratedKernel")
      .def(py::init<std::string, std::string, std::vector<std::optional<std::string>>, const std::string&>())
      .def("compile", &GeneratedKernel::Compile, py::call_guard<py::gil_scoped_release>())
      .def("__call__", &LaunchGenerated);
  module.def("has_attention_kernel", [](at::ScalarType type, int64_t width, bool backward, int index) {
    return mydev::cuda::HasAttentionKernel(DTypeOf(type), width, backward, ResolveDeviceIndex(index));
  });
  module.def("empty_strided_mydev", EmptyStrided);
}

}  // namespace torch_mydev
