#include "torch_ext/host/pointwise/strided_rows.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"

namespace torch_mydev::host {
namespace {

// With dimensions counted from the last, so that those that a tensor lacks have size one.
int64_t SizeFromEnd(const at::Tensor* tensor, int64_t dim) {
  return tensor != nullptr && dim < tensor->dim() ? tensor->sizes().rbegin()[dim] : 1;
}

int64_t BroadcastStride(const at::Tensor* tensor, int64_t dim, int64_t size) {
  const bool has_dimension = tensor != nullptr && dim < tensor->dim() && SizeFromEnd(tensor, dim) == size;
  return has_dimension ? tensor->strides().rbegin()[dim] : 0;
}

struct Axis {
  int64_t dim;
  int64_t size;
  std::array<int64_t, 2> strides;
};

// Whether `inner` belongs outside `outer`, by the first operand that can tell.
std::optional<bool> IsMisplaced(const Axis& inner, const Axis& outer) {
  for (int i = 0; i < 2; ++i) {
    if (inner.strides[i] == 0 || outer.strides[i] == 0) continue;
    if (inner.strides[i] != outer.strides[i]) return inner.strides[i] > outer.strides[i];
    if (inner.size > outer.size) return true;
  }
  return std::nullopt;
}

// The order is only partial, so no other algorithm gives ATen's result.
void InsertionSort(c10::SmallVectorImpl<Axis>& axes) {
  for (size_t next = 1; next < axes.size(); ++next) {
    for (size_t moving = next, inner = next; inner-- > 0;) {
      const std::optional<bool> misplaced = IsMisplaced(axes[inner], axes[moving]);
      if (!misplaced) continue;
      if (!*misplaced) break;
      std::swap(axes[inner], axes[std::exchange(moving, inner)]);
    }
  }
}

}  // namespace

void StridedRows::AddDimension(int64_t size, Offsets strides) {
  if (size == 1) return;
  Dimension& last = dimensions_.back();
  const auto continues = [&](int64_t stride, int64_t inner) { return stride == inner * last.size; };
  if (last.size == 1) {
    last = {size, strides};
  } else if (std::ranges::equal(strides, last.strides, continues)) {
    last.size *= size;
  } else {
    dimensions_.push_back({size, strides});
  }
}

void StridedRows::ForEach(const mydev::host::Processor& processor,
                          absl::FunctionRef<void(const Offsets&, int64_t)> visit) const {
  int64_t elements = 1;
  for (const Dimension& dimension : dimensions_) elements *= dimension.size;
  processor.ForEachShare(elements, 1, [&](mydev::host::Range share) {
    absl::InlinedVector<int64_t, 6> index(dimensions_.size());
    Offsets offsets = {};
    // Counts like an odometer, which spares a short row any division.
    const auto advance = [&](int64_t count) {
      for (size_t dim = 0; count > 0 && dim < index.size(); ++dim) {
        const auto& [size, strides] = dimensions_[dim];
        const int64_t sum = index[dim] + count;
        count = sum < size ? 0 : sum == size ? 1 : sum / size;
        const int64_t place = sum - count * size;
        for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += (place - index[dim]) * strides[i];
        index[dim] = place;
      }
    };
    advance(share.begin);
    for (int64_t left = share.size(); left > 0;) {
      const int64_t count = std::min(left, row_size() - index.front());
      visit(offsets, count);
      advance(count);
      left -= count;
    }
  });
}

std::optional<Broadcast> PlanBroadcast(const at::Tensor& left, const at::Tensor* right) {
  const int64_t dims = std::max(left.dim(), right != nullptr ? right->dim() : 0);
  c10::SmallVector<Axis, 6> axes;
  for (int64_t dim = 0; dim < dims; ++dim) {
    const auto [small, size] = std::minmax({SizeFromEnd(&left, dim), SizeFromEnd(right, dim)});
    if (small != 1 && small != size) return std::nullopt;
    axes.push_back({dims - 1 - dim, size, {BroadcastStride(&left, dim, size), BroadcastStride(right, dim, size)}});
  }
  // ATen passes on the layout of dense operands that are alike. Only dimensions of size one tell that from sorting.
  const at::Tensor& other = right != nullptr ? *right : left;
  const bool alike = left.sizes() == other.sizes();
  const bool contiguous = alike && left.is_contiguous() && other.is_contiguous();
  if (alike && !contiguous && left.is_contiguous(at::MemoryFormat::ChannelsLast)) return std::nullopt;
  if (!contiguous) InsertionSort(axes);
  const bool inherits =
      alike && !contiguous && left.strides() == other.strides() && left.is_non_overlapping_and_dense();

  Broadcast plan = {at::DimVector(dims), at::DimVector(dims), {}};
  int64_t dense_stride = 1;
  for (const Axis& axis : axes) {
    plan.sizes[axis.dim] = axis.size;
    plan.strides[axis.dim] = inherits ? axis.strides[0] : dense_stride;
    plan.rows.AddDimension(axis.size, {plan.strides[axis.dim], axis.strides[0], axis.strides[1]});
    dense_stride *= axis.size;
  }
  return plan;
}

}  // namespace torch_mydev::host
