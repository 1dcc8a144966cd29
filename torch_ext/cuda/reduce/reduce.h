// What the registrations of reductions, scans and sorts share.
#pragma once

#include "csrc/cuda/reduce/reduce.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {

// Absent or empty, `dims` stands for all of them.
mydev::cuda::DimSet DimsOf(const at::Tensor& self, at::OptionalIntArrayRef dims);
at::DimVector ResultSizes(const at::Tensor& self, mydev::cuda::DimSet dims, bool keepdim);

inline int WrapDim(const at::Tensor& self, int64_t dim) {
  return static_cast<int>(c10::maybe_wrap_dim(dim, self.dim()));
}
// A tensor without dimensions has one element along dimension 0.
inline int64_t LengthAlong(const at::Tensor& self, int dim) { return self.dim() == 0 ? 1 : self.size(dim); }

inline mydev::Tensor In(const at::Tensor& tensor, DTypeSet supported) {
  RequireDType(tensor.scalar_type(), supported);
  return In(tensor);
}

inline std::optional<mydev::Tensor> OutIfDefined(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(Out(tensor)) : std::nullopt;
}

}  // namespace torch_mydev
