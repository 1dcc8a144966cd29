// The checks of products that have no meta(), such as the out_dtype overloads.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace torch_mydev {

// Of two matrices, or two batches of them.
inline bool ShapesAgree(const at::Tensor& a, const at::Tensor& b, int64_t rank) {
  return a.dim() == rank && b.dim() == rank && a.size(-1) == b.size(-2) && (rank == 2 || a.size(0) == b.size(0));
}

inline at::DimVector ProductSizes(const at::Tensor& a, const at::Tensor& b) {
  at::DimVector sizes(a.sizes());
  sizes.back() = b.size(-1);
  return sizes;
}

void CheckProductShapes(const at::Tensor& a, const at::Tensor& b, int64_t rank);
void CheckSameDType(const at::Tensor& a, const at::Tensor& b);

// All of an out_dtype overload's. `addend` may be undefined.
void CheckProductAs(at::ScalarType type, const at::Tensor& a, const at::Tensor& b, int64_t rank,
                    const at::Tensor& addend = {});

}  // namespace torch_mydev
