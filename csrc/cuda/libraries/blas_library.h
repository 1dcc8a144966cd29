// Finds and opens cuBLASLt, as MYDEV_BLAS and MYDEV_CUBLASLT_PATH ask.
#pragma once

#include <string_view>

#include "csrc/core/status.h"
#include "csrc/cuda/libraries/blas_api.h"
#include "csrc/cuda/libraries/optional_library.h"

namespace mydev::cuda {

struct BlasLibrary : OptionalLibrary<lt::Api> {
  bool demanded = false;  // If it cannot start, that is an error and no reason to use our kernels.

  void Report(std::string_view remark = "") const;
};

// After LoadLibraries(). A missing library is an error only if a setting asks for it.
absl::Status LoadBlas();

// Null if every GEMM runs on our own kernels.
const BlasLibrary* GetBlas();

}  // namespace mydev::cuda
