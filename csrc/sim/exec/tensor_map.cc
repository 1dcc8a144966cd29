#include "csrc/sim/exec/tensor_map.h"

#include "csrc/sim/error.h"

namespace mydev::sim {

std::string TensorMap::FindFlaw() const {
  if (last_axis >= kMaxRank) return "the rank is not from 1 to 5";
  if (element > kTf32Ftz) return "the simulator lacks this element type";
  if (interleave != 0) return "the simulator lacks interleaved layouts";
  if (swizzle > 3) return "the simulator lacks this swizzle";
  if (address % 16 != 0) return Concat("the address ", Hex(address), " is no multiple of 16");
  for (uint32_t axis = 0; axis < rank(); ++axis) {
    if (box[axis] - 1 >= 256) return Concat("the box has ", box[axis], " elements along an axis, not 1 to 256");
    if (steps[axis] - 1 >= 8) return Concat("an element stride is ", steps[axis], ", not 1 to 8");
    if (axis > 0 && (strides[axis - 1] % 16 != 0 || strides[axis - 1] >> 40 != 0))
      return Concat("a stride of ", strides[axis - 1], " bytes is not a multiple of 16 below 2^40");
  }
  if (row_bytes() % 16 != 0) return Concat("a row of the box has ", row_bytes(), " bytes, not a multiple of 16");
  if (swizzle != 0 && row_bytes() > swizzle_bytes())
    return Concat("a row of the box has ", row_bytes(), " bytes, over the swizzle's ", swizzle_bytes());
  if (fills_with_nan > (element >= kF16 ? 1 : 0)) return "the fill is neither zero nor a float type's NaN";
  return {};
}

}  // namespace mydev::sim
