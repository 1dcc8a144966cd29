// Calls into the CUDA driver.
#pragma once

#include <cstdint>
#include <source_location>
#include <string_view>

#include "csrc/core/status.h"
#include "csrc/cuda/driver/loader.h"
#include "csrc/runtime/stream.h"

// Calls a function of DriverApi with the primary context of `device` current, and returns its Status.
#define MYDEV_DRIVER_CALL(device, function, ...) \
  ::mydev::cuda::CallDriver(device, "cu" #function, [&] { return ::mydev::cuda::Driver().function(__VA_ARGS__); })

namespace mydev::cuda {

// For the few calls that need no context.
inline constexpr int kNoDevice = -1;

inline const DriverApi& Driver() { return GetLibraries().driver; }

inline CUdeviceptr DevicePointer(const void* data) { return reinterpret_cast<uintptr_t>(data); }
inline CUstream NativeStream(Stream stream) { return static_cast<CUstream>(stream.native); }

// Out of memory is kResourceExhausted, and a driver that has shut down with the process is kCancelled.
absl::Status DriverError(CUresult result, std::string_view function, int device,
                         std::source_location where = std::source_location::current());

// For giving things back: once the driver has shut down, they are gone already.
inline absl::Status IgnoreShutdown(const absl::Status& status) {
  return absl::IsCancelled(status) ? absl::OkStatus() : status;
}

// Retained on first use and never released.
absl::StatusOr<CUcontext> PrimaryContext(int device);

// A device that has a context already, else the thread's current one. A context costs hundreds of megabytes.
int AnyActiveDevice();

// Makes a device's primary context current. The thread's earlier one, if it had one, is put back afterwards.
class ContextScope {
 public:
  explicit ContextScope(int device) : status_(Enter(device)) {}
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    if (displaced_ != nullptr) Driver().CtxSetCurrent(displaced_);
  }

  // The driver may be called only if this is OK, which it never is in a forked child.
  const absl::Status& status() const { return status_; }

 private:
  absl::Status Enter(int device);

  CUcontext displaced_ = nullptr;
  absl::Status status_;
};

template <class Call>
absl::Status CallDriver(int device, std::string_view function, const Call& call,
                        std::source_location where = std::source_location::current()) {
  const ContextScope context(device);
  if (!context.status().ok()) [[unlikely]]
    return context.status();
  const CUresult result = call();
  return result == CUDA_SUCCESS ? absl::OkStatus() : DriverError(result, function, device, where);
}

absl::StatusOr<bool> IsCapturing(Stream stream);

}  // namespace mydev::cuda
