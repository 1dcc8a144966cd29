#include "csrc/cuda/driver/driver.h"

#include <array>
#include <atomic>
#include <mutex>

#include "csrc/runtime/device_mapper.h"
#include "csrc/runtime/fork.h"

namespace mydev::cuda {
namespace {

std::array<std::atomic<CUcontext>, kMaxDevices> primary_contexts{};

// CUDA_ERROR_CONTAINED and CUDA_ERROR_TENSOR_MEMORY_LEAK, which older headers lack.
constexpr int kContained = 226;
constexpr int kTensorMemoryLeak = 721;

bool IsSticky(CUresult result) {
  switch (result) {
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
      return true;
    default:
      return result == kContained || result == kTensorMemoryLeak;
  }
}

absl::StatusCode CodeOf(CUresult result) {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return absl::StatusCode::kResourceExhausted;
  return result == CUDA_ERROR_DEINITIALIZED ? absl::StatusCode::kCancelled : absl::StatusCode::kInternal;
}

absl::StatusOr<CUcontext> RetainPrimaryContext(int device) {
  MYDEV_RETURN_IF_ERROR(CheckNotInBadFork());
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  CUcontext context = primary_contexts[device];
  if (context != nullptr) return context;
  CUdevice handle = 0;
  CUresult result = Driver().DeviceGet(&handle, device);
  if (result == CUDA_SUCCESS) result = Driver().DevicePrimaryCtxRetain(&context, handle);
  if (result != CUDA_SUCCESS) return DriverError(result, "cuDevicePrimaryCtxRetain", device);
  primary_contexts[device] = context;
  return context;
}

}  // namespace

absl::Status DriverError(CUresult result, std::string_view function, int device, std::source_location where) {
  std::string message =
      Cat(function, " failed", device == kNoDevice ? "" : Cat(" on mydev:", device), ": ", Driver().Describe(result));
  if (result == CUDA_ERROR_ECC_UNCORRECTABLE || result == CUDA_ERROR_NVLINK_UNCORRECTABLE) {
    message +=
        "\nThe hardware has corrupted data, and the driver will refuse all further work until the process ends. "
        "Check the card with nvidia-smi -q.";
  } else if (IsSticky(result)) {
    message +=
        "\nA kernel has crashed, perhaps one launched earlier, and the driver will refuse all further work "
        "until the process ends. To find the kernel, run again with CUDA_LAUNCH_BLOCKING=1, or on the "
        "simulator with MYDEV_ENGINE=sim MYDEV_SIM_STRICT=1.";
  }
  return MakeError(CodeOf(result), message, where);
}

absl::StatusOr<CUcontext> PrimaryContext(int device) {
  CUcontext context = primary_contexts[device].load(std::memory_order_acquire);
  return context != nullptr ? context : RetainPrimaryContext(device);
}

int AnyActiveDevice() {
  for (int device = 0; device < kMaxDevices; ++device) {
    if (primary_contexts[device] != nullptr) return device;
  }
  return CurrentDevice();
}

absl::Status ContextScope::Enter(int device) {
  MYDEV_RETURN_IF_ERROR(CheckNotInBadFork());
  if (device == kNoDevice) return absl::OkStatus();
  MYDEV_ASSIGN_OR_RETURN(CUcontext wanted, PrimaryContext(device));
  // Asked every time, since another library may have changed it. The driver only reads a thread-local.
  CUcontext current = nullptr;
  if (const CUresult result = Driver().CtxGetCurrent(&current); result != CUDA_SUCCESS) {
    return DriverError(result, "cuCtxGetCurrent", device);
  }
  if (current == wanted) return absl::OkStatus();
  if (const CUresult result = Driver().CtxSetCurrent(wanted); result != CUDA_SUCCESS) {
    return DriverError(result, "cuCtxSetCurrent", device);
  }
  // Even one that we made current goes back: libraries share primary contexts, and one may have chosen it since.
  displaced_ = current;
  return absl::OkStatus();
}

absl::StatusOr<bool> IsCapturing(Stream stream) {
  if (stream.native == nullptr) return false;  // The legacy stream cannot be captured.
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(stream.device, StreamIsCapturing, NativeStream(stream), &status));
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace mydev::cuda
