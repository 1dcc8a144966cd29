// Turns tensors' sizes and strides into the layouts of layout_params.h.
#pragma once

#include <bit>
#include <cstdint>

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/cuda/kernels/layout_params.h"

namespace mydev::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kVectorBytes = 16;
// Wider vectors of bytes would only lengthen the code.
inline constexpr int kMaxVectorWidth = 8;

// Several operands over one index space, with as few dimensions as possible: at least one, the innermost first.
struct MergedLayout {
  Dims sizes;
  absl::InlinedVector<Dims, 4> strides;  // For each operand.

  int64_t numel() const { return Product(sizes); }
  bool FitsInt32() const;
};

enum class DimOrder : uint8_t {
  kKeep,       // Positions count elements in row-major order.
  kByStrides,  // Neighbouring positions are neighbours in the memory of the first operand, then of the next.
};

// kUnimplemented if more than device::kMaxRank dimensions remain.
absl::StatusOr<MergedLayout> MergeDims(DimSpan sizes, absl::Span<const DimSpan> strides, DimOrder order);

template <class Index>
device::Divider<Index> MakeDivider(int64_t divisor) {
  device::Divider<Index> divider{static_cast<Index>(divisor), 0, 0};
  if (sizeof(Index) == 4 && divisor > 0) {
    const auto wide = static_cast<uint64_t>(divisor);
    divider.shift = std::bit_width(wide - 1);
    divider.multiplier = static_cast<uint32_t>((((uint64_t{1} << divider.shift) - wide) << 32) / wide + 1);
  }
  return divider;
}

template <class Index>
device::Shape<Index> MakeShape(DimSpan merged_sizes) {
  device::Shape<Index> shape{static_cast<Index>(Product(merged_sizes)), static_cast<int32_t>(merged_sizes.size()), {}};
  for (int dim = 0; dim < shape.rank; ++dim) shape.sizes[dim] = MakeDivider<Index>(merged_sizes[dim]);
  return shape;
}

template <class Index>
device::Strided<Index> MakeStrided(void* data, DimSpan merged_strides) {
  device::Strided<Index> operand{data, {}};
  for (size_t dim = 0; dim < merged_strides.size(); ++dim) {
    operand.strides[dim] = static_cast<Index>(merged_strides[dim]);
  }
  return operand;
}

// Calls launch(int32_t{}) or launch(int64_t{}).
template <class Launch>
absl::Status WithIndexType(bool fits_int32, Launch&& launch) {
  return fits_int32 ? launch(int32_t{}) : launch(int64_t{});
}

template <class Index>
inline constexpr DType kIndexType = sizeof(Index) == 4 ? DType::kInt32 : DType::kInt64;

}  // namespace mydev::cuda
