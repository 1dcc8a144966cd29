#include <algorithm>

#include "csrc/sim/error.h"

namespace mydev::sim {
namespace {

struct ErrorText {
  CUresult code;
  const char* name;
  const char* description;
};

#define MYDEV_SIM_ERROR(code, description) {code, #code, description}
constexpr ErrorText kErrors[] = {
    MYDEV_SIM_ERROR(CUDA_SUCCESS, "no error"),
    MYDEV_SIM_ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    MYDEV_SIM_ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    MYDEV_SIM_ERROR(CUDA_ERROR_NOT_INITIALIZED, "the driver is not initialized"),
    MYDEV_SIM_ERROR(CUDA_ERROR_DEINITIALIZED, "the driver is shutting down"),
    MYDEV_SIM_ERROR(CUDA_ERROR_NO_DEVICE, "no device was found"),
    MYDEV_SIM_ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    MYDEV_SIM_ERROR(CUDA_ERROR_INVALID_IMAGE, "invalid kernel image"),
    MYDEV_SIM_ERROR(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    MYDEV_SIM_ERROR(CUDA_ERROR_MAP_FAILED, "the memory could not be mapped"),
    MYDEV_SIM_ERROR(CUDA_ERROR_NO_BINARY_FOR_GPU, "no kernel image suits the device"),
    MYDEV_SIM_ERROR(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "peer access is not supported between these devices"),
    MYDEV_SIM_ERROR(CUDA_ERROR_INVALID_PTX, "the PTX could not be loaded"),
    MYDEV_SIM_ERROR(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX version is not supported"),
    MYDEV_SIM_ERROR(CUDA_ERROR_UNSUPPORTED_LIMIT, "the limit is not supported"),
    MYDEV_SIM_ERROR(CUDA_ERROR_FILE_NOT_FOUND, "file not found"),
    MYDEV_SIM_ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    MYDEV_SIM_ERROR(CUDA_ERROR_ILLEGAL_STATE, "the operation is not possible in the present state"),
    MYDEV_SIM_ERROR(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    MYDEV_SIM_ERROR(CUDA_ERROR_NOT_READY, "device not ready"),
    MYDEV_SIM_ERROR(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    MYDEV_SIM_ERROR(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch"),
    MYDEV_SIM_ERROR(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "peer access is already enabled"),
    MYDEV_SIM_ERROR(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, "peer access has not been enabled"),
    MYDEV_SIM_ERROR(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"),
    MYDEV_SIM_ERROR(CUDA_ERROR_ASSERT, "device-side assert triggered"),
    MYDEV_SIM_ERROR(CUDA_ERROR_TOO_MANY_PEERS, "no more peers can be mapped"),
    MYDEV_SIM_ERROR(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "the memory range is already registered"),
    MYDEV_SIM_ERROR(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "the memory range is not registered"),
    MYDEV_SIM_ERROR(CUDA_ERROR_ILLEGAL_INSTRUCTION, "an illegal instruction was encountered"),
    MYDEV_SIM_ERROR(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    MYDEV_SIM_ERROR(CUDA_ERROR_INVALID_PC, "invalid program counter"),
    MYDEV_SIM_ERROR(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"),
    MYDEV_SIM_ERROR(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, "too many blocks in a cooperative launch"),
    MYDEV_SIM_ERROR(CUDA_ERROR_NOT_PERMITTED, "operation not permitted"),
    MYDEV_SIM_ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    MYDEV_SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"),
    MYDEV_SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture"),
    MYDEV_SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_MERGE, "two separate captures would be merged"),
    MYDEV_SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture did not begin in this stream"),
    MYDEV_SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the capture has unjoined work"),
    MYDEV_SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "the capture would depend on uncaptured work"),
    MYDEV_SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capturing stream"),
    MYDEV_SIM_ERROR(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capturing stream"),
    MYDEV_SIM_ERROR(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread"),
    MYDEV_SIM_ERROR(CUDA_ERROR_INVALID_CLUSTER_SIZE, "invalid cluster size"),
    MYDEV_SIM_ERROR(CUDA_ERROR_UNKNOWN, "unknown error"),
};
#undef MYDEV_SIM_ERROR

CUresult GetText(CUresult code, const char* ErrorText::* field, const char** text) {
  if (text == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const ErrorText* const found = std::ranges::find(kErrors, code, &ErrorText::code);
  *text = found == std::end(kErrors) ? nullptr : found->*field;
  return *text == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

}  // namespace

extern "C" {
#pragma GCC visibility push(default)

CUresult cuGetErrorName(CUresult code, const char** name) { return GetText(code, &ErrorText::name, name); }
CUresult cuGetErrorString(CUresult code, const char** text) { return GetText(code, &ErrorText::description, text); }

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim
