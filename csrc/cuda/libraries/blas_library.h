// Finds and opens cuBLASLt, as MYDEV_BLAS and MYDEV_CUBLASLT_PATH ask.
#pragma once

#include "csrc/cuda/driver/loader.h"
#include "csrc/cuda/libraries/blas_api.h"

namespace mydev::cuda {

struct BlasLibrary {
  lt::Api api;
  bool demanded = false;  // If it cannot start, that is an error and no reason to use our kernels.
};

// For the loader. Returns the line for reports, which says why if the library is not used.
absl::StatusOr<OpenedLibrary> LoadBlas(bool simulated, int driver_major);

// Null if products run on our own kernels.
const BlasLibrary* GetBlas();

}  // namespace mydev::cuda
