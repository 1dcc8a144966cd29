// Libraries, which are modules that belong to no context, and the linker, for one piece of PTX.
#include <fstream>
#include <sstream>

#include "csrc/sim/driver/driver.h"

namespace mydev::sim {
namespace {

// A device gets the module when it first needs it, and again after a reset.
CUmodule ModuleOf(Library& library, int device) {
  CUmodule& module = library.modules[device];
  if (!TheDriver().modules.all().contains(module)) module = LoadModule(device, library.text.c_str());
  return module;
}

CUmodule CurrentModuleOf(CUlibrary handle) {
  return ModuleOf(*TheDriver().libraries.Get(handle), CurrentContext().device);
}

CUfunction FunctionOf(CUkernel handle, int device) {
  const LibraryKernel& kernel = *TheDriver().library_kernels.Get(handle);
  return FindFunction(ModuleOf(*TheDriver().libraries.Get(kernel.library), ContextOf(device).device),
                      kernel.name.c_str());
}

CUlibrary LoadLibrary(std::string text) {
  const auto library = std::make_shared<Library>();
  library->text = std::move(text);
  ModuleOf(*library, 0);  // So that bad PTX is refused at once.
  return TheDriver().libraries.Add(library);
}

std::string ReadFile(const char* path) {
  Expect(path != nullptr, "the path is null");
  std::ostringstream text;
  if (!(text << std::ifstream(path).rdbuf())) Fail(CUDA_ERROR_FILE_NOT_FOUND, "cannot read ", path);
  return text.str();
}

void AddToLink(CUlinkState handle, CUjitInputType type, std::string_view text) {
  std::string& linked = *TheDriver().links.Get(handle);
  if (type != CU_JIT_INPUT_PTX || !linked.empty())
    Fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator links one piece of PTX, and nothing else");
  linked = text;
}

// Calls an entry point for functions with the kernel's function on `device`.
template <class Call>
CUresult WithFunction(CUkernel kernel, CUdevice device, Call call) {
  CUfunction function = nullptr;
  const CUresult result = Api([&] { function = FunctionOf(kernel, device); });
  return result == CUDA_SUCCESS ? call(function) : result;
}

}  // namespace

const std::shared_ptr<LoadedKernel>& KernelOf(CUfunction handle) {
  auto* const as_kernel = reinterpret_cast<CUkernel>(handle);
  if (TheDriver().library_kernels.all().contains(as_kernel)) handle = FunctionOf(as_kernel, CurrentContext().device);
  return TheDriver().functions.Get(handle);
}

extern "C" {
#pragma GCC visibility push(default)

CUresult cuLibraryLoadData(CUlibrary* handle, const void* image, CUjit_option* /*jit_options*/, void** /*jit_values*/,
                           unsigned /*jit_count*/, CUlibraryOption* /*options*/, void** /*values*/,
                           unsigned /*count*/) {
  return Api([&] {
    Expect(handle != nullptr && image != nullptr, "the image or the pointer for the result is null");
    *handle = LoadLibrary(static_cast<const char*>(image));
  });
}

CUresult cuLibraryLoadFromFile(CUlibrary* handle, const char* path, CUjit_option* /*jit_options*/,
                               void** /*jit_values*/, unsigned /*jit_count*/, CUlibraryOption* /*options*/,
                               void** /*values*/, unsigned /*count*/) {
  return Api([&] {
    CUlibrary& out = Out(handle);
    out = LoadLibrary(ReadFile(path));
  });
}

CUresult cuLibraryUnload(CUlibrary handle) {
  return Api([&] {
    Driver& driver = TheDriver();
    const Library& library = *driver.libraries.Get(handle);
    for (const auto& [device, module] : library.modules) {
      RunAllWork(device);
      if (driver.modules.all().contains(module)) UnloadModule(module);
    }
    for (const auto& [name, kernel] : library.kernels) driver.library_kernels.Remove(kernel);
    driver.libraries.Remove(handle);
  });
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary handle, const char* name) {
  return Api([&] {
    Library& library = *TheDriver().libraries.Get(handle);
    FindFunction(ModuleOf(library, 0), name);
    CUkernel& known = library.kernels[name];
    if (known == nullptr)
      known = TheDriver().library_kernels.Add(std::make_shared<LibraryKernel>(LibraryKernel{handle, name}));
    Out(kernel) = known;
  });
}

CUresult cuLibraryGetModule(CUmodule* module, CUlibrary handle) {
  return Api([&] { Out(module) = CurrentModuleOf(handle); });
}

CUresult cuLibraryGetGlobal(CUdeviceptr* address, size_t* bytes, CUlibrary handle, const char* name) {
  CUmodule module = nullptr;
  const CUresult result = cuLibraryGetModule(&module, handle);
  return result == CUDA_SUCCESS ? cuModuleGetGlobal(address, bytes, module, name) : result;
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  return Api([&] { Out(function) = FunctionOf(kernel, CurrentContext().device); });
}

CUresult cuKernelGetLibrary(CUlibrary* library, CUkernel kernel) {
  return Api([&] { Out(library) = TheDriver().library_kernels.Get(kernel)->library; });
}

CUresult cuKernelGetName(const char** name, CUkernel kernel) {
  return Api([&] { Out(name) = TheDriver().library_kernels.Get(kernel)->name.c_str(); });
}

CUresult cuKernelGetAttribute(int* value, CUfunction_attribute attribute, CUkernel kernel, CUdevice device) {
  return WithFunction(kernel, device, [&](CUfunction f) { return cuFuncGetAttribute(value, attribute, f); });
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel, CUdevice device) {
  return WithFunction(kernel, device, [&](CUfunction f) { return cuFuncSetAttribute(f, attribute, value); });
}

CUresult cuKernelSetCacheConfig(CUkernel kernel, CUfunc_cache config, CUdevice device) {
  return WithFunction(kernel, device, [&](CUfunction f) { return cuFuncSetCacheConfig(f, config); });
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t* offset, size_t* size) {
  return WithFunction(kernel, 0, [&](CUfunction f) { return cuFuncGetParamInfo(f, index, offset, size); });
}

// What the linker gives in place of a CUBIN is the PTX itself, which a module can load.
CUresult cuLinkCreate(unsigned /*count*/, CUjit_option* /*options*/, void** /*values*/, CUlinkState* handle) {
  return Api([&] {
    CurrentContext();
    CUlinkState& out = Out(handle);
    out = TheDriver().links.Add(std::make_shared<std::string>());
  });
}

CUresult cuLinkAddData(CUlinkState handle, CUjitInputType type, void* data, size_t size, const char* /*name*/,
                       unsigned /*count*/, CUjit_option* /*options*/, void** /*values*/) {
  return Api([&] {
    Expect(data != nullptr && size > 0, "there is nothing to link");
    AddToLink(handle, type, {static_cast<const char*>(data), size});
  });
}

CUresult cuLinkAddFile(CUlinkState handle, CUjitInputType type, const char* path, unsigned /*count*/,
                       CUjit_option* /*options*/, void** /*values*/) {
  return Api([&] { AddToLink(handle, type, ReadFile(path)); });
}

CUresult cuLinkComplete(CUlinkState handle, void** image, size_t* size) {
  return Api([&] {
    std::string& linked = *TheDriver().links.Get(handle);
    Expect(!linked.empty(), "there is nothing to link");
    Out(image) = linked.data();
    if (size != nullptr) *size = linked.size() + 1;
  });
}

CUresult cuLinkDestroy(CUlinkState handle) {
  return Api([&] { TheDriver().links.Remove(handle); });
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim
