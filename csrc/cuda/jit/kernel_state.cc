#include "csrc/cuda/jit/kernel_state.h"

#include "csrc/runtime/capture.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

// Modules of kernels that nobody holds any more, though launches of them may still be queued.
class RetiredModules {
 public:
  void Add(int device, CUmodule module) {
    const std::lock_guard lock(mutex_);
    modules_[device].push_back(module);
  }

  // Waits for the device, so it works in batches.
  absl::Status UnloadIfMany(int device) {
    std::vector<CUmodule> batch;
    {
      const std::lock_guard lock(mutex_);
      if (modules_[device].size() < kBatch) return absl::OkStatus();
      batch.swap(modules_[device]);
    }
    absl::Status status = MYDEV_DRIVER_CALL(device, CtxSynchronize);
    for (CUmodule module : batch) {
      if (status.ok()) status = MYDEV_DRIVER_CALL(device, ModuleUnload, module);
      if (!status.ok()) Add(device, module);
    }
    return status;
  }

 private:
  static constexpr size_t kBatch = 64;

  std::mutex mutex_;
  std::array<std::vector<CUmodule>, kMaxDevices> modules_;
};

RetiredModules& GetRetiredModules() {
  static auto* modules = new RetiredModules;
  return *modules;
}

absl::Status FindFunction(int device, LoadedKernel& kernel) {
  MYDEV_RETURN_IF_ERROR(
      MYDEV_DRIVER_CALL(device, ModuleGetFunction, &kernel.function, kernel.module, kernel.binary->symbol.c_str()));
  int static_shared_bytes = 0;
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(device, FuncGetAttribute, &static_shared_bytes,
                                          CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel.function));
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(device, FuncGetAttribute, &kernel.max_threads,
                                          CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kernel.function));
  MYDEV_RETURN_IF_ERROR(
      MYDEV_DRIVER_CALL(device, FuncGetAttribute, &kernel.registers, CU_FUNC_ATTRIBUTE_NUM_REGS, kernel.function));
  // This only raises a limit; occupancy follows what each launch asks for.
  kernel.max_dynamic_shared_bytes = GetEngine().properties(device).max_shared_memory_per_block - static_shared_bytes;
  return MYDEV_DRIVER_CALL(device, FuncSetAttribute, kernel.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                           kernel.max_dynamic_shared_bytes);
}

}  // namespace

Kernel::State::~State() {
  for (int device = 0; device < kMaxDevices; ++device) {
    const std::unique_ptr<const LoadedKernel> kernel(loaded_[device]);
    if (kernel != nullptr && !captured_) GetRetiredModules().Add(device, kernel->module);
  }
}

absl::StatusOr<const Binary*> Kernel::State::CompileFor(int device) {
  const int architecture = GetEngine().properties(device).architecture();
  const std::lock_guard lock(mutex_);
  if (const auto known = binaries_.find(architecture); known != binaries_.end()) return &known->second;
  MYDEV_ASSIGN_OR_RETURN(Binary binary, Compile(program_, architecture));
  return &(binaries_[architecture] = std::move(binary));
}

absl::StatusOr<const LoadedKernel*> Kernel::State::LoadFor(Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const bool capturing, IsCapturing(stream));
  if (capturing) captured_ = true;
  if (const LoadedKernel* kernel = loaded_[stream.device].load(std::memory_order_acquire)) return kernel;
  // Waiting for the device would invalidate a capture on any of its streams.
  if (!capturing && !IsAnyStreamCapturing()) MYDEV_RETURN_IF_ERROR(GetRetiredModules().UnloadIfMany(stream.device));
  return Load(stream.device);
}

absl::StatusOr<const LoadedKernel*> Kernel::State::Load(int device) {
  LoadedKernel kernel;
  MYDEV_ASSIGN_OR_RETURN(kernel.binary, CompileFor(device));
  const std::lock_guard lock(mutex_);
  if (const LoadedKernel* other_threads = loaded_[device]) return other_threads;
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(device, ModuleLoadData, &kernel.module, kernel.binary->image.c_str()),
                        "loading the kernel '", name(), "'");
  if (absl::Status found = FindFunction(device, kernel); !found.ok()) {
    if (!MYDEV_DRIVER_CALL(device, ModuleUnload, kernel.module).ok()) GetRetiredModules().Add(device, kernel.module);
    return WithContext(found, Cat("loading the kernel '", name(), "'"));
  }
  return loaded_[device] = new LoadedKernel(kernel);
}

}  // namespace mydev::cuda
