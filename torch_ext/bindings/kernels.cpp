#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "csrc/cuda/jit/compiler.h"
#include "csrc/cuda/jit/kernel_cache.h"
#include "csrc/cuda/jit/kernel_parameters.h"
#include "csrc/cuda/kernel.h"
#include "csrc/runtime/runtime.h"
#include "torch_ext/bindings/bindings.h"
#include "torch_ext/bindings/prebuilt_kernels.h"
#include "torch_ext/bridge/devices.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/bridge/tensors.h"
#include "torch_ext/bridge/types.h"
#include "torch_ext/device/startup.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {
namespace {

namespace py = pybind11;
using namespace py::literals;
using mydev::DType;
using mydev::cuda::KernelParameter;

void RequireCudaEngine() {
  EnsureStarted();
  TORCH_CHECK(!mydev::GetEngine().traits().host_memory,
              "CUDA kernels need the CUDA engine, but this process runs the host engine. Without a GPU, set "
              "MYDEV_ENGINE=sim to run them on the simulator.");
}

// Byte pointers take anything, and 16-bit integers stand in for the half types.
bool CanPointTo(DType pointee, DType element) {
  if (!IsInteger(pointee)) return pointee == element;
  const int size = ElementSize(pointee);
  return size == 1 || (size == ElementSize(element) && (size == 2 || IsInteger(element)));
}

// Turns the Python arguments of one launch into bytes, one after the other.
class ArgumentPacker {
 public:
  explicit ArgumentPacker(const std::string& kernel_name) : kernel_name_(kernel_name) {}

  void Add(const KernelParameter& parameter, py::handle value) {
    parameter_ = &parameter;
    value_ = value;
    if (parameter.is_pointer) return Append(Pointer());
    if (!parameter.dtype) return AddStruct();
    switch (*parameter.dtype) {
      case DType::kFloat16:
        return Append(c10::Half(static_cast<float>(Real())));
      case DType::kBFloat16:
        return Append(c10::BFloat16(static_cast<float>(Real())));
      default:
        return Append(mydev::Encode(Number(), *parameter.dtype));
    }
  }

  std::optional<int> device() const { return device_; }

  absl::Status Launch(const mydev::cuda::Kernel& kernel, mydev::Stream stream, const mydev::cuda::LaunchShape& shape) {
    c10::SmallVector<mydev::cuda::KernelArgument, 16> arguments;
    for (const std::string& bytes : packed_) arguments.push_back({bytes.data(), bytes.size()});
    const mydev::OpNameScope name(kernel_name_);
    const py::gil_scoped_release release;
    return kernel.LaunchWith(stream, shape, {arguments.data(), arguments.size()});
  }

 private:
  std::string Complaint(const std::string& problem) const {
    return c10::str(kernel_name_, "(): args[", packed_.size(), "], for a parameter of type '", parameter_->type, "', ",
                    problem);
  }
  std::string WrongKind(const char* wanted) const {
    return Complaint(c10::str("must be ", wanted, ", but got ", Py_TYPE(value_.ptr())->tp_name, "."));
  }

  template <class T>
  void Append(const T& value) {
    packed_.emplace_back(reinterpret_cast<const char*>(&value), parameter_->size);
  }

  const void* Pointer() {
    if (value_.is_none()) return nullptr;
    TORCH_CHECK_TYPE(THPVariable_Check(value_.ptr()), WrongKind("a tensor or None"));
    const at::Tensor& tensor = THPVariable_Unpack(value_.ptr());
    const std::string wanted = device_ ? bridge::ToAtenDevice(*device_).str() : "mydev";
    TORCH_CHECK(tensor.is_privateuseone() && device_.value_or(tensor.get_device()) == tensor.get_device(),
                Complaint(c10::str("is on ", tensor.device(), ". Move it with .to(\"", wanted, "\").")));
    const absl::StatusOr<mydev::Tensor> backend = bridge::GetTensor(tensor);
    TORCH_CHECK(backend.ok(), Complaint(mydev::Cat("cannot be used: ", backend.status().message())));
    TORCH_CHECK_TYPE(!parameter_->dtype || CanPointTo(*parameter_->dtype, backend->dtype()),
                     Complaint(c10::str("is a tensor of ", Name(backend->dtype()), ". Convert it with .to(torch.",
                                        Name(*parameter_->dtype), "), or take its bits with .view().")));
    device_ = backend->device();
    return backend->data();
  }

  // A tensor would convert too, by a hidden copy and wait. It is far likelier that the arguments are out of order.
  bool IsNumber() const { return PyNumber_Check(value_.ptr()) != 0 && !THPVariable_Check(value_.ptr()); }

  double Real() const {
    TORCH_CHECK_TYPE(IsNumber() && !PyComplex_Check(value_.ptr()), WrongKind("a real number"));
    return py::float_(py::reinterpret_borrow<py::object>(value_));
  }

  int64_t Integer(DType dtype) const {
    TORCH_CHECK_TYPE(IsNumber() && PyIndex_Check(value_.ptr()), WrongKind("an integer"));
    const py::int_ number(py::reinterpret_borrow<py::object>(value_));
    const bool is_signed = dtype >= DType::kInt8;
    const uint64_t highest = dtype == DType::kBool ? 1 : ~uint64_t{0} >> (64 - 8 * ElementSize(dtype) + is_signed);
    const int64_t lowest = is_signed ? -static_cast<int64_t>(highest) - 1 : 0;
    TORCH_CHECK_VALUE(number >= py::int_(lowest) && number <= py::int_(highest),
                      Complaint(c10::str("must be from ", lowest, " to ", highest, ", but got ",
                                         std::string(py::repr(number)), ".")));
    return static_cast<int64_t>(PyLong_AsUnsignedLongLongMask(number.ptr()));
  }

  mydev::Scalar Number() const {
    const DType dtype = *parameter_->dtype;
    if (IsComplex(dtype) && PyComplex_Check(value_.ptr())) {
      return std::complex(PyComplex_RealAsDouble(value_.ptr()), PyComplex_ImagAsDouble(value_.ptr()));
    }
    return IsFloating(dtype) || IsComplex(dtype) ? mydev::Scalar(Real()) : mydev::Scalar(Integer(dtype));
  }

  void AddStruct() {
    TORCH_CHECK_TYPE(PyObject_CheckBuffer(value_.ptr()), WrongKind("bytes, a ctypes structure or a NumPy value"));
    std::string bytes = py::bytes(py::memoryview(py::reinterpret_borrow<py::object>(value_)).attr("tobytes")());
    TORCH_CHECK_VALUE(bytes.size() == parameter_->size,
                      Complaint(c10::str("must have ", parameter_->size, " bytes, but has ", bytes.size(), ".")));
    packed_.push_back(std::move(bytes));
  }

  const std::string& kernel_name_;
  const KernelParameter* parameter_ = nullptr;
  py::handle value_;
  std::optional<int> device_;
  c10::SmallVector<std::string, 16> packed_;
};

class UserKernel {
 public:
  UserKernel(const std::string& source, const std::string& name, const std::vector<std::string>& options)
      : name_(name), kernel_(Check(mydev::cuda::KernelFromSource(source, name, options))) {
    RequireCudaEngine();
    const int device = ResolveDeviceIndex(-1);
    const py::gil_scoped_release release;
    parameters_ = Check(kernel_.Parameters(device));
  }

  void Launch(const std::vector<int64_t>& grid, const std::vector<int64_t>& block, const py::sequence& args,
              int64_t shared_bytes, std::optional<c10::Stream> chosen) const {
    TORCH_CHECK_TYPE(args.size() == parameters_.size(), name_, "() takes ", parameters_.size(), " arguments, but got ",
                     args.size(), ".");
    ArgumentPacker packer(name_);
    for (size_t i = 0; i < parameters_.size(); ++i) packer.Add(parameters_[i], args[i]);
    const mydev::Stream stream =
        chosen ? FromTorchStream(*chosen) : mydev::CurrentStream(ResolveDeviceIndex(packer.device().value_or(-1)));
    TORCH_CHECK(packer.device().value_or(stream.device) == stream.device, name_, "(): the stream is on ",
                bridge::ToAtenDevice(stream.device), ", but the tensors are on ",
                bridge::ToAtenDevice(*packer.device()), ".");
    Check(packer.Launch(kernel_, stream, {ToDim3(grid, "grid"), ToDim3(block, "block"), shared_bytes}));
  }

 private:
  mydev::cuda::Dim3 ToDim3(const std::vector<int64_t>& sizes, const char* what) const {
    TORCH_CHECK_VALUE(!sizes.empty() && sizes.size() <= 3, name_, "(): ", what,
                      " must have 1 to 3 dimensions, but has ", sizes.size(), ".");
    return {sizes[0], sizes.size() > 1 ? sizes[1] : 1, sizes.size() > 2 ? sizes[2] : 1};
  }

  std::string name_;
  mydev::cuda::Kernel kernel_;
  std::vector<KernelParameter> parameters_;
};

py::dict CompilerCounters() {
  const mydev::cuda::CompilerCounters counters = mydev::cuda::GetCompilerCounters();
  return py::dict("compiles"_a = counters.compiles, "disk_hits"_a = counters.disk_hits,
                  "compile_seconds"_a = counters.compile_seconds);
}

py::list UsedKernels() {
  py::list kernels;
  for (const auto& [prelude, instantiation] : mydev::cuda::UsedKernels())
    kernels.append(py::make_tuple(prelude, instantiation));
  return kernels;
}

std::string CompilerLog(const std::string& prelude, const std::string& instantiation, int architecture) {
  RequireCudaEngine();
  const py::gil_scoped_release release;
  return Check(mydev::cuda::Compile(mydev::cuda::ProgramFromPrelude(prelude, instantiation), architecture)).log;
}

}  // namespace

void BindKernels(py::module_& module) {
  py::class_<UserKernel>(module, "Kernel")
      .def(py::init<const std::string&, const std::string&, const std::vector<std::string>&>())
      .def("launch", &UserKernel::Launch);
  BindPrebuiltKernels(module);
  module.def("compiler_counters", CompilerCounters);
  module.def("used_kernels", UsedKernels);
  module.def("compiler_log", CompilerLog);
}

}  // namespace torch_mydev
