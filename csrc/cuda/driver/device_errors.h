// Errors that only a kernel can see, such as a bad index. A trap would kill the context, so the kernel logs the error,
// and a wait for its work returns it: see error_delivery.h.
#pragma once

#include <string_view>

#include "csrc/core/status.h"
#include "csrc/cuda/kernels/error_params.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

// For a kernel that this thread is about to queue on `stream`. `message` is a constant in which $0 and $1 stand for the
// two numbers that the kernel reports. The error will also name the op that is running now.
absl::StatusOr<device::ErrorSink> GetErrorSink(Stream stream, absl::StatusCode code, std::string_view message);

// For device::check_index and device::wrap_index.
absl::StatusOr<device::ErrorSink> GetIndexErrorSink(Stream stream);

}  // namespace mydev::cuda
