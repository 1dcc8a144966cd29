// Errors that only a kernel can see, such as a bad index. A trap would kill the context, so the kernel sets a flag,
// and the next synchronisation of the device returns the error.
#pragma once

#include <string_view>

#include "csrc/core/status.h"
#include "csrc/cuda/kernels/error_params.h"

namespace mydev::cuda {

// `message` is a constant in which $0 and $1 stand for the two numbers that the kernel reports. The error will also
// name the op that is running now.
absl::StatusOr<device::ErrorSink> GetErrorSink(int device, absl::StatusCode code, std::string_view message);

// For device::check_index and device::wrap_index.
absl::StatusOr<device::ErrorSink> GetIndexErrorSink(int device);

}  // namespace mydev::cuda
