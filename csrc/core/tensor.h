#pragma once

#include <cstdint>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "csrc/core/buffer.h"
#include "csrc/core/dtype.h"

namespace mydev {

using Dims = absl::InlinedVector<int64_t, 6>;
using DimSpan = absl::Span<const int64_t>;

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDiv(a, multiple) * multiple; }

int64_t Product(DimSpan sizes);
Dims ContiguousStrides(DimSpan sizes);

// A strided view of a buffer, which it keeps alive. Strides and the offset count elements.
// The view methods trust their caller: dimensions are in range and not negative.
class Tensor {
 public:
  Tensor(BufferPtr buffer, DType dtype, DimSpan sizes, DimSpan strides, int64_t offset = 0);
  Tensor(const Tensor&);
  Tensor(Tensor&&) noexcept;
  Tensor& operator=(const Tensor&);
  Tensor& operator=(Tensor&&) noexcept;
  ~Tensor();

  const BufferPtr& buffer() const { return buffer_; }
  int device() const { return buffer_->device(); }
  DType dtype() const { return dtype_; }
  int element_size() const { return ElementSize(dtype_); }
  int64_t offset() const { return offset_; }
  void* data() const { return static_cast<char*>(buffer_->data()) + offset_ * element_size(); }

  int rank() const { return static_cast<int>(sizes_.size()); }
  DimSpan sizes() const { return sizes_; }
  DimSpan strides() const { return strides_; }
  int64_t size(int dim) const { return sizes_[dim]; }
  int64_t stride(int dim) const { return strides_[dim]; }
  int64_t numel() const { return Product(sizes_); }

  bool IsContiguous() const;
  // Contiguous in some order of its dimensions: no gaps and no repeats.
  bool IsDense() const;
  bool IsAligned(int bytes) const { return reinterpret_cast<uintptr_t>(data()) % bytes == 0; }
  // The number of elements from the first to the last, both included.
  int64_t Extent() const;

  // The same first element under another geometry.
  Tensor AsStrided(DimSpan sizes, DimSpan strides) const;
  Tensor Narrow(int dim, int64_t start, int64_t length) const;
  Tensor Select(int dim, int64_t index) const;
  Tensor Transpose(int dim0, int dim1) const;
  Tensor Permute(DimSpan order) const;
  Tensor Unsqueeze(int dim) const;
  // Broadcasts, matching dimensions from the right.
  Tensor Expand(DimSpan sizes) const;
  Dims BroadcastStrides(DimSpan sizes) const;
  // The same bytes as another dtype of the same size.
  Tensor Reinterpret(DType dtype) const;
  Tensor AsBits() const { return Reinterpret(BitsType(element_size())); }

 private:
  BufferPtr buffer_;
  DType dtype_;
  int64_t offset_;
  Dims sizes_;
  Dims strides_;
};

}  // namespace mydev
