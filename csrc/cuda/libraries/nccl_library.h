// Finds and opens NCCL. The few types that we need are declared here, so the build needs none of its headers.
#pragma once

#include <cuda.h>

#include <array>
#include <cstddef>

#include "csrc/core/status.h"
#include "csrc/cuda/libraries/api_functions.h"
#include "csrc/cuda/libraries/optional_library.h"

namespace mydev::cuda::nccl {

enum class Result : int { kSuccess = 0, kInProgress = 7 };
enum class Reduction : int { kSum, kProduct, kMax, kMin, kAverage };
enum class DataType : int { kInt8, kUInt8, kInt32, kUInt32, kInt64, kUInt64, kFloat16, kFloat32, kFloat64, kBFloat16 };

struct UniqueId {
  std::array<char, 128> bytes;
};

// The first version of ncclConfig_t. Later releases fill in their own defaults for what it lacks.
struct Config {
  size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = 21400;
  int blocking = 1;
};

struct Comm;

#define MYDEV_FOR_EACH_NCCL_FUNCTION(X)                                                      \
  X(GetVersion, Result(int*))                                                                \
  X(GetErrorString, const char*(Result))                                                     \
  X(GetLastError, const char*(Comm*))                                                        \
  X(GetUniqueId, Result(UniqueId*))                                                          \
  X(CommInitRankConfig, Result(Comm**, int, UniqueId, int, Config*))                         \
  X(CommGetAsyncError, Result(Comm*, Result*))                                               \
  X(CommAbort, Result(Comm*))                                                                \
  X(CommDestroy, Result(Comm*))                                                              \
  X(GroupStart, Result())                                                                    \
  X(GroupEnd, Result())                                                                      \
  X(Broadcast, Result(const void*, void*, size_t, DataType, int, Comm*, CUstream))           \
  X(Reduce, Result(const void*, void*, size_t, DataType, Reduction, int, Comm*, CUstream))   \
  X(AllReduce, Result(const void*, void*, size_t, DataType, Reduction, Comm*, CUstream))     \
  X(ReduceScatter, Result(const void*, void*, size_t, DataType, Reduction, Comm*, CUstream)) \
  X(AllGather, Result(const void*, void*, size_t, DataType, Comm*, CUstream))                \
  X(Send, Result(const void*, size_t, DataType, int, Comm*, CUstream))                       \
  X(Recv, Result(void*, size_t, DataType, int, Comm*, CUstream))

struct Api {
  MYDEV_API_FUNCTIONS(MYDEV_FOR_EACH_NCCL_FUNCTION)

  // An error carries NCCL's own account of it. kInProgress is no error.
  absl::Status ToStatus(Result result) const;
};

using Library = OptionalLibrary<Api>;

// Opens NCCL at the first call, which must follow LoadLibraries().
const absl::StatusOr<Library>& GetLibrary();

}  // namespace mydev::cuda::nccl
