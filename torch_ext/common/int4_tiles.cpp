#include "torch_ext/common/int4_tiles.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include "csrc/core/tensor.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

bool IsInnerTileCount(int64_t count) { return count == 2 || count == 4 || count == 8; }

// A byte of `pairs` has an even position in its high nibble, and the next in its low one.
at::Tensor PackInt4Tiles(const at::Tensor& pairs, int64_t inner_tiles) {
  TORCH_CHECK(pairs.dim() == 2 && pairs.scalar_type() == at::kByte,
              "_convert_weight_to_int4pack(): 'self' must be a uint8 matrix with two weights in a byte, but is ",
              pairs.scalar_type(), " of shape ", pairs.sizes(), ".");
  TORCH_CHECK(IsInnerTileCount(inner_tiles), "_convert_weight_to_int4pack(): 'innerKTiles' must be 2, 4 or 8, but is ",
              inner_tiles, ".");
  const int64_t sets = mydev::CeilDiv(pairs.size(0), 8), blocks = mydev::CeilDiv(pairs.size(1), 8 * inner_tiles);
  const at::Tensor padded =
      at::constant_pad_nd(pairs, {0, blocks * 8 * inner_tiles - pairs.size(1), 0, sets * 8 - pairs.size(0)});
  // [n, k, c, q, w, j], in the header's letters.
  const at::Tensor ordered = padded.reshape({sets, 8, blocks, inner_tiles / 2, 4, 4}).permute({0, 2, 1, 5, 3, 4});
  const at::Tensor nibbles = at::cat({ordered.bitwise_right_shift(4), ordered.bitwise_and(15)}, -1);
  const at::Tensor bytes = nibbles.slice(-1, 0, 8, 2).add(nibbles.slice(-1, 1, 8, 2), 16);
  return bytes.contiguous().view(at::kInt).view({sets, blocks, 32, inner_tiles / 2});
}

}  // namespace

at::Tensor Int4ProductResult(const at::Tensor& input, const at::Tensor& tiles, int64_t group_size,
                             const at::Tensor& scales_and_zeros) {
  constexpr const char* kOp = "_weight_int4pack_mm(): ";
  const at::ScalarType type = input.scalar_type();
  TORCH_CHECK(input.dim() == 2 && (type == at::kBFloat16 || type == at::kHalf || type == at::kFloat), kOp,
              "'self' must be a matrix of bfloat16, float16 or float32, but is ", type, " of shape ", input.sizes(),
              ".");
  TORCH_CHECK(
      tiles.scalar_type() == at::kInt && tiles.dim() == 4 && tiles.size(2) == 32 && IsInnerTileCount(2 * tiles.size(3)),
      kOp, "'mat2' is ", tiles.scalar_type(), " of shape ", tiles.sizes(),
      ". Pack it with torch._convert_weight_to_int4pack().");
  const int64_t columns = 8 * tiles.size(0), depth = tiles.size(1) * tiles.size(3) * 32;
  TORCH_CHECK(input.size(1) == depth, kOp, "'mat2' of shape ", tiles.sizes(), " holds rows of ", depth,
              " weights, but 'self' has shape ", input.sizes(), ". Its last size must match.");
  TORCH_CHECK(
      (group_size == 32 || group_size == 64 || group_size == 128 || group_size == 256) && depth % group_size == 0, kOp,
      "'qGroupSize' must be 32, 64, 128 or 256 and divide ", depth, ", but is ", group_size, ".");
  const at::DimVector expected = {depth / group_size, columns, 2};
  TORCH_CHECK(scales_and_zeros.sizes() == at::IntArrayRef(expected) && scales_and_zeros.scalar_type() == type, kOp,
              "'qScaleAndZeros' must be ", type, " of shape ", at::IntArrayRef(expected), ", but is ",
              scales_and_zeros.scalar_type(), " of shape ", scales_and_zeros.sizes(), ".");
  return NewTensor({input.size(0), columns}, type);
}

MYDEV_COMMON_OPS(table) { table.Add("_convert_weight_to_int4pack", &PackInt4Tiles); }

}  // namespace torch_mydev
