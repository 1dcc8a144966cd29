// Loading PTX: its variables get memory and all its kernels are decoded. One that cannot be is refused when it is
// looked up, or at once if the module has no other.
#include <algorithm>
#include <cstdio>
#include <cstring>

#include "csrc/sim/driver/driver.h"
#include "csrc/sim/isa/decoder.h"
#include "csrc/sim/mydev_sim.h"

namespace mydev::sim {
namespace {

// Any of CUDA 13's, which is what the `cuda` extra may bring. An instruction that is new is refused by name.
constexpr int kNewestPtxVersion = 99;

void CheckCompatibility(const ModuleSyntax& syntax) {
  if (syntax.version > kNewestPtxVersion) {
    Fail(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "PTX ISA ", syntax.version / 10, ".", syntax.version % 10,
         " is too new for the simulator");
  }
  const int card = TheDriver().architecture;
  const char suffix = syntax.target_suffix;
  if (syntax.target > card || (suffix == 'a' && syntax.target != card) ||
      (suffix == 'f' && syntax.target / 10 != card / 10)) {
    Fail(CUDA_ERROR_INVALID_PTX, "the module targets sm_", syntax.target, std::string(suffix == '\0' ? 0 : 1, suffix),
         ", but the card is sm_", card, " (MYDEV_SIM_ARCH)");
  }
}

void AllocateVariables(const std::vector<Variable>& variables, Module& module, ModuleContext& context,
                       uint64_t& const_bytes) {
  for (const Variable& variable : variables) {
    if (variable.space != Space::kGlobal && variable.space != Space::kConst) continue;
    const bool is_const = variable.space == Space::kConst;
    if (is_const) const_bytes += variable.bytes();
    if (const_bytes > kMaxConstBytes) FailAtLine(variable.line, "constant memory exceeds ", kMaxConstBytes, " bytes");
    if (variable.bytes() == 0) FailAtLine(variable.line, "'", variable.name, "' has no size");
    const uint64_t address = TheDriver()
                                 .memory
                                 .Allocate(variable.bytes(), module.device,
                                           is_const ? Allocation::kConstVariable : Allocation::kGlobalVariable)
                                 .base;
    module.variables.push_back(address);
    module.named_variables.emplace(variable.name, address);
    context.addresses[&variable] = address;
  }
}

void InitializeVariable(const Variable& variable, uint64_t address, const Module& module, const ModuleSyntax& syntax) {
  char* bytes = TheDriver().memory.Find(address)->host;
  for (const Operand& value : variable.initializer) {
    uint64_t bits = value.bits;
    if (value.is_literal()) {
      bits = LiteralBits(value, variable.type);
    } else if (const auto found = module.named_variables.find(std::string(value.name));
               found != module.named_variables.end()) {
      bits += found->second;
    } else if (std::ranges::count(syntax.functions, value.name, &Function::name) > 0) {
      bits += FunctionAddress(value.name);
    } else {
      FailAtLine(variable.line, "cannot take the address of '", value.name, "'");
    }
    std::memcpy(bytes, &bits, variable.type.bytes);
    bytes += variable.type.bytes;
  }
}

void Populate(Module& module, std::string_view text) {
  if (text.starts_with("\177ELF") || text.starts_with("\x50\xed\x55\xba")) {
    Fail(CUDA_ERROR_NO_BINARY_FOR_GPU, "the simulator runs PTX text, not a CUBIN or a fat binary");
  }
  const ModuleSyntax syntax = ParseModule(text);
  CheckCompatibility(syntax);
  ModuleContext context{&syntax, {}, TheDriver().strict};
  uint64_t const_bytes = 0;
  AllocateVariables(syntax.variables, module, context, const_bytes);
  for (const Function& function : syntax.functions) AllocateVariables(function.variables, module, context, const_bytes);
  for (const auto& [variable, address] : context.addresses) InitializeVariable(*variable, address, module, syntax);

  for (const Function& function : syntax.functions) {
    if (!function.is_kernel || !function.is_defined()) continue;
    if (module.functions.contains(std::string(function.name)))
      FailAtLine(function.line, "'", function.name, "' is defined twice");
    const auto loaded = std::make_shared<LoadedKernel>();
    loaded->device = module.device;
    try {
      loaded->kernel = DecodeKernel(context, function);
    } catch (const Error& error) {
      module.refused_kernels.emplace(function.name, error);
      continue;
    }
    loaded->max_dynamic_shared_bytes =
        kDefaultSharedBytes - std::min(kDefaultSharedBytes, loaded->kernel.static_shared_bytes);
    module.functions.emplace(function.name, TheDriver().functions.Add(loaded));
  }
  if (module.functions.empty() && !module.refused_kernels.empty()) throw Error(module.refused_kernels.begin()->second);
}

template <class Map>
auto Lookup(const Map& symbols, const char* name, std::string_view noun) {
  Expect(name != nullptr, "the name is null");
  const auto found = symbols.find(name);
  if (found == symbols.end()) Fail(CUDA_ERROR_NOT_FOUND, "the module has no ", noun, " named '", name, "'");
  return found->second;
}

}  // namespace

CUmodule LoadModule(int device, const char* text) {
  const auto module = std::make_shared<Module>();
  module->device = device;
  CUmodule loading = TheDriver().modules.Add(module);
  try {
    Populate(*module, text);
  } catch (...) {
    UnloadModule(loading);
    throw;
  }
  return loading;
}

CUfunction FindFunction(CUmodule handle, const char* name) {
  const Module& module = *TheDriver().modules.Get(handle);
  if (name != nullptr && module.refused_kernels.contains(name)) throw Error(module.refused_kernels.at(name));
  return Lookup(module.functions, name, "kernel");
}

void UnloadModule(CUmodule handle) {
  Driver& driver = TheDriver();
  const Module& module = *driver.modules.Get(handle);
  for (const auto& [name, function] : module.functions) {
    driver.functions.Get(function)->unloaded = true;
    driver.functions.Remove(function);
  }
  for (const uint64_t address : module.variables) driver.memory.Free(address);
  driver.modules.Remove(handle);
}

extern "C" {
#pragma GCC visibility push(default)

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return Api([&] {
    Expect(handle != nullptr && image != nullptr, "the image or the pointer for the result is null");
    *handle = LoadModule(CurrentContext().device, static_cast<const char*>(image));
  });
}

CUresult cuModuleLoadDataEx(CUmodule* handle, const void* image, unsigned count, CUjit_option* options, void** values) {
  const CUresult result = cuModuleLoadData(handle, image);
  if (options == nullptr || values == nullptr) return result;
  const auto write_log = [&](CUjit_option buffer_option, CUjit_option size_option, const char* text) {
    const auto buffer = std::find(options, options + count, buffer_option) - options;
    const auto size = std::find(options, options + count, size_option) - options;
    if (buffer == count || size == count || values[buffer] == nullptr) return;
    const auto capacity = static_cast<unsigned>(reinterpret_cast<uintptr_t>(values[size]));
    static_cast<void>(std::snprintf(static_cast<char*>(values[buffer]), capacity, "%s", text));
    values[size] = reinterpret_cast<void*>(std::min<size_t>(capacity, std::strlen(text)));
  };
  write_log(CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, "");
  write_log(CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
            result == CUDA_SUCCESS ? "" : mydevSimLastError());
  return result;
}

CUresult cuModuleUnload(CUmodule handle) {
  return Api([&] {
    RunAllWork(TheDriver().modules.Get(handle)->device);
    UnloadModule(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return Api([&] { Out(function) = FindFunction(handle, name); });
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule handle, const char* name) {
  return Api([&] {
    const uint64_t found = Lookup(TheDriver().modules.Get(handle)->named_variables, name, "variable");
    if (address != nullptr) *address = found;
    if (bytes != nullptr) *bytes = TheDriver().memory.Find(found)->size;
  });
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim
