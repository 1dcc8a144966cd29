#include "csrc/cuda/pointwise/layout.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

namespace mydev::cuda {
namespace {

// The first operand that moves along both dimensions, by different steps, decides.
bool IsInnerTo(int64_t dim, int64_t other, absl::Span<const DimSpan> strides) {
  for (const DimSpan operand : strides) {
    const int64_t step = std::abs(operand[dim]);
    const int64_t other_step = std::abs(operand[other]);
    if (step != 0 && other_step != 0 && step != other_step) return step < other_step;
  }
  return false;
}

Dims InnermostFirst(DimSpan sizes, absl::Span<const DimSpan> strides, DimOrder order) {
  Dims dims;
  for (int64_t dim = std::ssize(sizes) - 1; dim >= 0; --dim) {
    if (sizes[dim] == 1) continue;
    // An insertion sort, because IsInnerTo is not a strict weak order.
    auto place = dims.end();
    while (order == DimOrder::kByStrides && place != dims.begin() && IsInnerTo(dim, place[-1], strides)) --place;
    dims.insert(place, dim);
  }
  return dims;
}

}  // namespace

bool MergedLayout::FitsInt32() const {
  constexpr int64_t kLimit = std::numeric_limits<int32_t>::max();
  return numel() <= kLimit && std::ranges::all_of(strides, [&](const Dims& operand) {
           int64_t reach = 0;
           for (size_t dim = 0; dim < sizes.size(); ++dim) reach += (sizes[dim] - 1) * std::abs(operand[dim]);
           return reach <= kLimit;
         });
}

absl::StatusOr<MergedLayout> MergeDims(DimSpan sizes, absl::Span<const DimSpan> strides, DimOrder order) {
  MergedLayout merged;
  merged.strides.resize(strides.size());
  for (const int64_t dim : InnermostFirst(sizes, strides, order)) {
    bool continues = !merged.sizes.empty();
    for (size_t i = 0; continues && i < strides.size(); ++i) {
      continues = strides[i][dim] == merged.strides[i].back() * merged.sizes.back();
    }
    if (continues) {
      merged.sizes.back() *= sizes[dim];
      continue;
    }
    merged.sizes.push_back(sizes[dim]);
    for (size_t i = 0; i < strides.size(); ++i) merged.strides[i].push_back(strides[i][dim]);
  }
  if (merged.sizes.empty()) {
    merged.sizes.push_back(1);
    for (Dims& operand : merged.strides) operand.push_back(0);
  }
  MYDEV_REQUIRE(merged.sizes.size() <= device::kMaxRank, kUnimplemented, "the operands have ", merged.sizes.size(),
                " dimensions that cannot be merged, and kernels take at most ", device::kMaxRank,
                ". Make them contiguous, or reshape them.");
  return merged;
}

}  // namespace mydev::cuda
