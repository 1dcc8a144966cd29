#include "csrc/core/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace mydev {

int64_t Product(DimSpan sizes) { return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>()); }

Dims ContiguousStrides(DimSpan sizes) {
  Dims strides(sizes.size());
  int64_t stride = 1;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    strides[dim] = stride;
    stride *= std::max<int64_t>(sizes[dim], 1);
  }
  return strides;
}

Tensor::Tensor(BufferPtr buffer, DType dtype, DimSpan sizes, DimSpan strides, int64_t offset)
    : buffer_(std::move(buffer)),
      dtype_(dtype),
      offset_(offset),
      sizes_(sizes.begin(), sizes.end()),
      strides_(strides.begin(), strides.end()) {}

// Out of line: inlined into every launcher, these dominate its build time.
Tensor::Tensor(const Tensor&) = default;
Tensor::Tensor(Tensor&&) noexcept = default;
Tensor& Tensor::operator=(const Tensor&) = default;
Tensor& Tensor::operator=(Tensor&&) noexcept = default;
Tensor::~Tensor() = default;

bool Tensor::IsContiguous() const {
  if (numel() == 0) return true;
  int64_t expected = 1;
  for (int dim = rank() - 1; dim >= 0; --dim) {
    if (sizes_[dim] != 1 && strides_[dim] != expected) return false;
    expected *= sizes_[dim];
  }
  return true;
}

bool Tensor::IsDense() const {
  Dims order(rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](int64_t a, int64_t b) { return strides_[a] > strides_[b]; });
  return Permute(order).IsContiguous();
}

int64_t Tensor::Extent() const {
  if (numel() == 0) return 0;
  int64_t extent = 1;
  for (int dim = 0; dim < rank(); ++dim) extent += (sizes_[dim] - 1) * std::abs(strides_[dim]);
  return extent;
}

Tensor Tensor::AsStrided(DimSpan sizes, DimSpan strides) const { return {buffer_, dtype_, sizes, strides, offset_}; }

Tensor Tensor::Narrow(int dim, int64_t start, int64_t length) const {
  Tensor view = *this;
  view.offset_ += start * strides_[dim];
  view.sizes_[dim] = length;
  return view;
}

Tensor Tensor::Select(int dim, int64_t index) const {
  Tensor view = Narrow(dim, index, 1);
  view.sizes_.erase(view.sizes_.begin() + dim);
  view.strides_.erase(view.strides_.begin() + dim);
  return view;
}

Tensor Tensor::Transpose(int dim0, int dim1) const {
  Tensor view = *this;
  std::swap(view.sizes_[dim0], view.sizes_[dim1]);
  std::swap(view.strides_[dim0], view.strides_[dim1]);
  return view;
}

Tensor Tensor::Permute(DimSpan order) const {
  Tensor view = *this;
  for (int dim = 0; dim < rank(); ++dim) {
    view.sizes_[dim] = sizes_[order[dim]];
    view.strides_[dim] = strides_[order[dim]];
  }
  return view;
}

Tensor Tensor::Unsqueeze(int dim) const {
  Tensor view = *this;
  view.sizes_.insert(view.sizes_.begin() + dim, 1);
  view.strides_.insert(view.strides_.begin() + dim, dim < rank() ? sizes_[dim] * strides_[dim] : 1);
  return view;
}

Dims Tensor::BroadcastStrides(DimSpan sizes) const {
  Dims strides(sizes.size(), 0);
  const size_t added = sizes.size() - sizes_.size();
  for (int dim = 0; dim < rank(); ++dim) {
    if (sizes_[dim] == sizes[added + dim]) strides[added + dim] = strides_[dim];
  }
  return strides;
}

Tensor Tensor::Expand(DimSpan sizes) const { return AsStrided(sizes, BroadcastStrides(sizes)); }

Tensor Tensor::Reinterpret(DType dtype) const { return {buffer_, dtype, sizes_, strides_, offset_}; }

}  // namespace mydev
