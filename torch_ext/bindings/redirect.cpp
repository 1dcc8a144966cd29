// The redirect's two halves: "cuda" is read as mydev, and mydev is shown as "cuda". See docs/architecture.md.
#include <ATen/autocast_mode.h>
#include <torch/csrc/Device.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include <new>
#include <string>
#include <utility>

#include "torch_ext/bindings/bindings.h"
#include "torch_ext/bindings/import_table.h"
#include "torch_ext/bindings/redirect_torchscript.h"

namespace torch_mydev {
namespace {

namespace py = pybind11;

c10::DeviceType Redirected(c10::DeviceType type) { return type == c10::kCUDA ? c10::kPrivateUse1 : type; }

// Takes the place of the constructor through which PyTorch reads every device string.
void ConstructDevice(c10::Device* self, const std::string& text) {
  const c10::Device parsed(text);
  new (self) c10::Device(Redirected(parsed.type()), parsed.index());
}

// torch.is_autocast_enabled() and its like mean CUDA when they are given no device.
template <auto kFunction, class... Arguments>
auto WithRedirectedType(c10::DeviceType type, Arguments... arguments) {
  return kFunction(Redirected(type), arguments...);
}

void ReadCudaAsMydev() {
  namespace autocast = at::autocast;
  RebindOrThrow("_ZN2at8autocast19is_autocast_enabledEN3c1010DeviceTypeE",
                WithRedirectedType<autocast::is_autocast_enabled>);
  RebindOrThrow("_ZN2at8autocast20set_autocast_enabledEN3c1010DeviceTypeEb",
                WithRedirectedType<autocast::set_autocast_enabled, bool>);
  RebindOrThrow("_ZN2at8autocast18get_autocast_dtypeEN3c1010DeviceTypeE",
                WithRedirectedType<autocast::get_autocast_dtype>);
  RebindOrThrow("_ZN2at8autocast18set_autocast_dtypeEN3c1010DeviceTypeENS1_10ScalarTypeE",
                WithRedirectedType<autocast::set_autocast_dtype, c10::ScalarType>);
  RebindOrThrow("_ZN3c106DeviceC1ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE", ConstructDevice);
}

// Maps a module's name to whether its code sees "cuda". It works out what it lacks in __missing__.
PyObject* viewers = nullptr;

bool RunningCodeSeesCuda() {
  static PyObject* const key = PyUnicode_InternFromString("__name__");
  PyObject* globals = PyEval_GetGlobals();
  PyObject* name = globals ? PyDict_GetItem(globals, key) : nullptr;
  if (!name || !PyUnicode_Check(name)) return true;
  if (const PyObject* known = PyDict_GetItem(viewers, name)) return known == Py_True;
  return py::handle(viewers)[name].cast<bool>();
}

bool IsShownAsCuda(c10::Device device) { return device.is_privateuseone() && RunningCodeSeesCuda(); }

// PyTorch's own function writes the text, of a real CUDA device if need be.
PyObject* ShowDevice(PyObject* self, reprfunc show) {
  HANDLE_TH_ERRORS
  const c10::Device device = reinterpret_cast<THPDevice*>(self)->device;
  if (!IsShownAsCuda(device)) return show(self);
  const auto twin = py::reinterpret_steal<py::object>(THPDevice_New(c10::Device(c10::kCUDA, device.index())));
  return show(twin.ptr());
  END_HANDLE_TH_ERRORS
}

reprfunc original_repr = nullptr;
reprfunc original_str = nullptr;
getter original_type = nullptr;
getter original_is_cuda = nullptr;

PyObject* GetDeviceType(PyObject* self, void* closure) {
  HANDLE_TH_ERRORS
  static PyObject* const cuda = PyUnicode_InternFromString("cuda");
  return IsShownAsCuda(reinterpret_cast<THPDevice*>(self)->device) ? Py_NewRef(cuda) : original_type(self, closure);
  END_HANDLE_TH_ERRORS
}

PyObject* GetIsCuda(PyObject* self, void* closure) {
  HANDLE_TH_ERRORS
  const at::Tensor& tensor = THPVariable_Unpack(self);
  // Through a subclass's __torch_function__, the original would ask again as the program.
  const bool is_ours = tensor.defined() && tensor.is_privateuseone();
  return is_ours ? PyBool_FromLong(RunningCodeSeesCuda() ? 1 : 0) : original_is_cuda(self, closure);
  END_HANDLE_TH_ERRORS
}

// The descriptor stays the same object, since __torch_function__ and Dynamo know it by identity.
getter ExchangeGetter(py::handle type, const char* name, getter replacement) {
  const py::object descriptor = type.attr(name);
  TORCH_CHECK(Py_IS_TYPE(descriptor.ptr(), &PyGetSetDescr_Type), "\"cuda\" cannot be redirected: another library has ",
              "replaced ", std::string(py::str(type)), "'s attribute '", name, "'. Redirect before importing that.");
  PyGetSetDef*& definition = reinterpret_cast<PyGetSetDescrObject*>(descriptor.ptr())->d_getset;
  definition = new PyGetSetDef(*definition);
  return std::exchange(definition->get, replacement);
}

reprfunc ExchangeSlot(reprfunc& slot, const char* method, reprfunc replacement) {
  const py::object descriptor = py::handle(reinterpret_cast<PyObject*>(&THPDeviceType)).attr(method);
  reinterpret_cast<PyWrapperDescrObject*>(descriptor.ptr())->d_wrapped = reinterpret_cast<void*>(replacement);
  return std::exchange(slot, replacement);
}

void ShowMydevAsCuda(py::dict table) {
  viewers = table.release().ptr();
  original_is_cuda = ExchangeGetter(py::module_::import("torch._C").attr("TensorBase"), "is_cuda", GetIsCuda);
  original_type = ExchangeGetter(reinterpret_cast<PyObject*>(&THPDeviceType), "type", GetDeviceType);
  original_repr =
      ExchangeSlot(THPDeviceType.tp_repr, "__repr__", [](PyObject* self) { return ShowDevice(self, original_repr); });
  original_str =
      ExchangeSlot(THPDeviceType.tp_str, "__str__", [](PyObject* self) { return ShowDevice(self, original_str); });
}

}  // namespace

void BindRedirect(py::module_& module) {
  module.def("redirect_cuda", [](py::dict table) {
    if (viewers) return;
    ReadCudaAsMydev();
    RedirectTorchScript();
    ShowMydevAsCuda(std::move(table));
  });
}

}  // namespace torch_mydev
