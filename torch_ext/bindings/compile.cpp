// What the code that torch.compile generates calls for each kernel and buffer. See python/torch_mydev/compile.
#include <c10/core/DeviceGuard.h>
#include <pybind11/stl.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/kernel.h"
#include "csrc/runtime/runtime.h"
#include "torch_ext/bindings/bindings.h"
#include "torch_ext/bridge/devices.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/bridge/tensors.h"
#include "torch_ext/device/streams.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

namespace py = pybind11;

// As in generated.cuh.
constexpr int kBlockThreads = 256;
constexpr size_t kVectorWidth = 4;
constexpr size_t kWidestAccess = 16;

const at::Tensor& ToTensor(py::handle object) {
  TORCH_CHECK_TYPE(THPVariable_Check(object.ptr()), "Expected a tensor, but got ", Py_TYPE(object.ptr())->tp_name);
  return THPVariable_Unpack(object.ptr());
}

// A kernel `template <bool kAligned>`. Its parameters are the signature's, then an ErrorSink for each message.
//   p: a tensor's data   v: the same, accessed in vectors if kAligned   s: a CPU scalar's value   i: int64   d: double
class GeneratedKernel {
 public:
  // An absent message stands for a bad index.
  GeneratedKernel(std::string name, std::string signature, std::vector<std::optional<std::string>> messages,
                  const std::string& source)
      : name_(std::move(name)),
        signature_(std::move(signature)),
        messages_(std::move(messages)),
        source_(source),
        aligned_(Check(mydev::cuda::KernelFromSource(source, mydev::Cat("mydev::device::", name_, "<true>")))),
        unaligned_(Check(mydev::cuda::KernelFromSource(source, mydev::Cat("mydev::device::", name_, "<false>")))) {}

  void Launch(int index, int64_t blocks, const py::args& operands) const {
    TORCH_CHECK_TYPE(operands.size() == signature_.size(), name_, "(): expected ", signature_.size(),
                     " arguments, but got ", operands.size());
    const mydev::OpNameScope scope(name_);
    const mydev::Stream stream = mydev::CurrentStream(ResolveDeviceIndex(index));
    absl::InlinedVector<Slot, kUsualCount> slots(operands.size() + messages_.size());
    absl::InlinedVector<mydev::cuda::KernelArgument, kUsualCount> arguments;
    bool aligned = true;
    for (size_t i = 0; i < operands.size(); ++i) {
      arguments.push_back(Convert(signature_[i], operands[i], slots[i], aligned));
    }
    for (const std::optional<std::string>& message : messages_) {
      Slot& slot = slots[arguments.size()];
      slot.sink = Check(message ? mydev::cuda::GetErrorSink(stream, absl::StatusCode::kFailedPrecondition, *message)
                                : mydev::cuda::GetIndexErrorSink(stream));
      arguments.push_back({&slot, sizeof(slot.sink)});
    }
    // The first launch compiles.
    const py::gil_scoped_release release;
    const mydev::cuda::Kernel& kernel = aligned ? aligned_ : unaligned_;
    const absl::Status status = kernel.LaunchWith(stream, {.grid = {blocks}, .block = {kBlockThreads}}, arguments);
    // The user has not seen the source that NVRTC's log is about.
    if (absl::IsInvalidArgument(status)) Throw(MYDEV_ERROR(kInvalidArgument, status.message(), "\nSource:", source_));
    Check(status);
  }

 private:
  static constexpr size_t kUsualCount = 24;

  union Slot {
    const void* pointer;
    int64_t integer;
    double real;
    mydev::device::ErrorSink sink;
  };

  static mydev::cuda::KernelArgument Convert(char kind, py::handle operand, Slot& slot, bool& aligned) {
    if (kind == 'i') {
      slot.integer = operand.cast<int64_t>();
    } else if (kind == 'd') {
      slot.real = operand.cast<double>();
    } else {
      const at::Tensor& tensor = ToTensor(operand);
      if (kind == 's') return {tensor.const_data_ptr(), tensor.itemsize()};
      slot.pointer = tensor.mutable_data_ptr();
      const size_t access = std::min(kWidestAccess, kVectorWidth * tensor.itemsize());
      if (kind == 'v' && reinterpret_cast<uintptr_t>(slot.pointer) % access != 0) aligned = false;
    }
    return {&slot, sizeof(int64_t)};
  }

  std::string name_;
  std::string signature_;
  std::vector<std::optional<std::string>> messages_;
  std::string source_;
  mydev::cuda::Kernel aligned_;
  mydev::cuda::Kernel unaligned_;
};

c10::DimVector ToDims(const py::tuple& numbers) {
  c10::DimVector dims;
  for (const py::handle number : numbers) dims.push_back(number.cast<int64_t>());
  return dims;
}

py::object EmptyStrided(const py::tuple& sizes, const py::tuple& strides, py::handle dtype, int index) {
  TORCH_CHECK_TYPE(THPDtype_Check(dtype.ptr()), "Expected a dtype, but got ", Py_TYPE(dtype.ptr())->tp_name);
  const c10::DeviceGuard guard(bridge::ToAtenDevice(ResolveDeviceIndex(index)));
  const at::ScalarType type = reinterpret_cast<THPDtype*>(dtype.ptr())->scalar_type;
  return py::reinterpret_steal<py::object>(THPVariable_Wrap(NewTensor(ToDims(sizes), ToDims(strides), type)));
}

}  // namespace

void BindCompile(py::module_& module) {
  py::class_<GeneratedKernel>(module, "GeneratedKernel")
      .def(py::init<std::string, std::string, std::vector<std::optional<std::string>>, const std::string&>())
      .def("__call__", &GeneratedKernel::Launch);
  module.def("empty_strided_mydev", EmptyStrided);
}

}  // namespace torch_mydev
