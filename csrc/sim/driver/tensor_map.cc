// Tensor maps made on the host.
#include "csrc/sim/exec/tensor_map.h"

#include <algorithm>
#include <cstring>

#include "csrc/sim/driver/driver.h"

namespace mydev::sim {
namespace {

uint32_t ElementOf(CUtensorMapDataType type) {
  switch (type) {
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT64:
      return TensorMap::kF64;
    case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16:
      return TensorMap::kBf16;
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ:
      return TensorMap::kF32Ftz;
    default:
      return type;
  }
}

void StoreTensorMap(const TensorMap& map, CUtensorMap* result) {
  if (TheDriver().architecture < 90) {
    Fail(CUDA_ERROR_NOT_SUPPORTED, "tensor maps need sm_90, but the card is sm_", TheDriver().architecture,
         " (MYDEV_SIM_ARCH)");
  }
  if (const std::string flaw = map.FindFlaw(); !flaw.empty()) Fail(CUDA_ERROR_INVALID_VALUE, "bad tensor map: ", flaw);
  std::memcpy(result, &map, sizeof(map));
}

void ExpectTensorMap(const void* map) {
  Expect(map != nullptr && reinterpret_cast<uintptr_t>(map) % 64 == 0, "a tensor map must be aligned to 64 bytes");
}

}  // namespace

extern "C" {
#pragma GCC visibility push(default)

CUresult cuTensorMapEncodeTiled(CUtensorMap* result, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion /*promotion*/, CUtensorMapFloatOOBfill fill) {
  return Api([&] {
    ExpectTensorMap(result);
    Expect(rank >= 1 && rank <= TensorMap::kMaxRank, "a tensor map's rank must be from 1 to 5");
    Expect(extents != nullptr && box != nullptr && steps != nullptr && (strides != nullptr || rank == 1),
           "an array of the tensor map is null");
    TensorMap map{.address = reinterpret_cast<uintptr_t>(address),
                  .last_axis = rank - 1,
                  .element = ElementOf(type),
                  .interleave = interleave,
                  .swizzle = swizzle,
                  .fills_with_nan = fill};
    for (uint32_t axis = 0; axis < rank; ++axis) {
      Expect(extents[axis] - 1 <= UINT32_MAX, "a tensor map's extents must be from 1 to 2^32");
      map.extents[axis] = std::min<uint64_t>(extents[axis], UINT32_MAX);  // Coordinates are signed 32-bit numbers.
      map.box[axis] = box[axis];
      map.steps[axis] = steps[axis];
      if (axis > 0) map.strides[axis - 1] = strides[axis - 1];
    }
    StoreTensorMap(map, result);
  });
}

CUresult cuTensorMapReplaceAddress(CUtensorMap* result, void* address) {
  return Api([&] {
    ExpectTensorMap(result);
    TensorMap map;
    std::memcpy(&map, result, sizeof(map));
    map.address = reinterpret_cast<uintptr_t>(address);
    StoreTensorMap(map, result);
  });
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim
