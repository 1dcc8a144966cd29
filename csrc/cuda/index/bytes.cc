#include "csrc/cuda/index/bytes.h"

#include <algorithm>
#include <bit>

namespace mydev::cuda {
namespace {

constexpr uint64_t kWidestUnit = 16;

Tensor BytesOf(const Tensor& tensor, int joined_dim, int64_t joined) {
  Dims sizes(tensor.sizes().begin(), tensor.sizes().end());
  Dims strides(tensor.strides().begin(), tensor.strides().end());
  for (int64_t& stride : strides) stride *= tensor.element_size();
  if (joined > 1) {
    sizes[joined_dim] /= joined;
    strides[joined_dim] *= joined;
  }
  return {tensor.buffer(), DType::kUInt8, sizes, strides, tensor.offset() * tensor.element_size()};
}

}  // namespace

UnitMove JoinIntoUnits(const Tensor& to, const Tensor& from, DimSpan may_join, DimSpan jumps) {
  // The lowest bit that is set in any step or address bounds the unit.
  int64_t steps = 0;
  for (const int64_t jump : jumps) steps |= jump;
  int row = -1;
  for (int dim = 0; dim < to.rank(); ++dim) {
    if (to.size(dim) == 1) continue;
    if (row < 0 && may_join[dim] != 0 && to.stride(dim) == 1 && from.stride(dim) == 1) {
      row = dim;
      steps |= to.size(dim);
    } else {
      steps |= to.stride(dim) | from.stride(dim);
    }
  }
  const int element = to.element_size();
  const uint64_t bits = static_cast<uint64_t>(steps * element) | reinterpret_cast<uintptr_t>(to.data()) |
                        reinterpret_cast<uintptr_t>(from.data()) | kWidestUnit;
  const int unit = row < 0 ? element : std::max(element, 1 << std::countr_zero(bits));
  return {BytesOf(to, row, unit / element), BytesOf(from, row, unit / element), unit};
}

}  // namespace mydev::cuda
