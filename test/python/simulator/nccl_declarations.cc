// Compares csrc/cuda/libraries/nccl_library.h with nccl.h. test_nvidia_tools.py compiles it.
#include <nccl.h>

#include <type_traits>

#include "csrc/cuda/libraries/nccl_library.h"

namespace {

using namespace mydev::cuda::nccl;

template <class Ours, class Theirs>
constexpr bool Same(Ours ours, Theirs theirs) {
  return sizeof ours == sizeof theirs && static_cast<int>(ours) == static_cast<int>(theirs);
}

static_assert(Same(Result::kSuccess, ncclSuccess) && Same(Result::kInProgress, ncclInProgress));
static_assert(Same(Reduction::kSum, ncclSum) && Same(Reduction::kProduct, ncclProd));
static_assert(Same(Reduction::kMax, ncclMax) && Same(Reduction::kMin, ncclMin) && Same(Reduction::kAverage, ncclAvg));
static_assert(Same(DataType::kInt8, ncclInt8) && Same(DataType::kUInt8, ncclUint8));
static_assert(Same(DataType::kInt32, ncclInt32) && Same(DataType::kUInt32, ncclUint32));
static_assert(Same(DataType::kInt64, ncclInt64) && Same(DataType::kUInt64, ncclUint64));
static_assert(Same(DataType::kFloat16, ncclFloat16) && Same(DataType::kBFloat16, ncclBfloat16));
static_assert(Same(DataType::kFloat32, ncclFloat32) && Same(DataType::kFloat64, ncclFloat64));
static_assert(sizeof(UniqueId) == sizeof(ncclUniqueId));
constexpr ncclConfig_t kTheirConfig = NCCL_CONFIG_INITIALIZER;
static_assert(Config().magic == kTheirConfig.magic && Config().version == NCCL_VERSION(2, 14, 0));
static_assert(offsetof(Config, magic) == offsetof(ncclConfig_t, magic));
static_assert(offsetof(Config, version) == offsetof(ncclConfig_t, version));
static_assert(offsetof(Config, blocking) == offsetof(ncclConfig_t, blocking));

// Our signatures again, in NCCL's own types.
namespace theirs {
using Result = ncclResult_t;
using Reduction = ncclRedOp_t;
using DataType = ncclDataType_t;
using UniqueId = ncclUniqueId;
using Comm = ncclComm;
using Config = ncclConfig_t;

#define MYDEV_COMPARE(name, ...) static_assert(std::is_same_v<decltype(nccl##name), __VA_ARGS__>);
MYDEV_FOR_EACH_NCCL_FUNCTION(MYDEV_COMPARE)
}  // namespace theirs

}  // namespace
