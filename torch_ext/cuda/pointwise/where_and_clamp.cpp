// Ops that choose between their operands: where, masked_fill, maxima and clamps.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/clamp_max_meta.h>
#include <ATen/ops/clamp_meta.h>
#include <ATen/ops/clamp_min_meta.h>
#include <ATen/ops/fmax_meta.h>
#include <ATen/ops/fmin_meta.h>
#include <ATen/ops/maximum_meta.h>
#include <ATen/ops/minimum_meta.h>

#include "torch_ext/aten/stubs.h"
#include "torch_ext/cuda/pointwise/pointwise.h"
#include "torch_ext/dispatch/numbers.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

using mydev::cuda::Operand;

constexpr Pointwise kMaximum{{"math.cuh", "maximum"}, kReals};
constexpr Pointwise kMinimum{{"math.cuh", "minimum"}, kReals};
constexpr Pointwise kClamp{{"math.cuh", "clamp"}, kReals};

void Choose(const at::Tensor& out, const at::Tensor& condition, Operand chosen, Operand otherwise) {
  const std::optional<mydev::Scalar> constant = bridge::TryGetScalar(condition);
  Check(mydev::cuda::Map({"math.cuh", "where"}, DTypeOf(out.scalar_type()), Out(out),
                         {constant ? Operand::Exact(*constant, mydev::DType::kBool) : Operand::Exact(In(condition)),
                          std::move(chosen), std::move(otherwise)},
                         OpStream()));
}

void Where(at::TensorIterator& iterator) {
  const at::ScalarType type = iterator.dtype();
  Choose(iterator.output(), iterator.input(0), ToOperand(iterator.input(1), type), ToOperand(iterator.input(2), type));
}

Operand FillValue(const at::Scalar& value, at::ScalarType type) { return ElementOf(value, type); }

Operand FillValue(const at::Tensor& value, at::ScalarType type) {
  TORCH_CHECK(value.dim() == 0, "masked_fill_ only supports a 0-dimensional value tensor, but got tensor with ",
              value.dim(), " dimension(s).");
  if (value.is_cpu() || (value.is_complex() && !at::isComplexType(type))) return FillValue(value.item(), type);
  // A copy, since the value may be an element of the tensor that is filled.
  return In(value.to(type, /*non_blocking=*/false, /*copy=*/true));
}

template <class Value>
void MaskedFillInto(const at::Tensor& out, const at::Tensor& self, const at::Tensor& mask, const Value& value) {
  TORCH_CHECK(mask.scalar_type() == at::kBool, "masked_fill_ only supports boolean masks, but got mask with dtype ",
              mask.dtype());
  Choose(out, mask, FillValue(value, self.scalar_type()), ToOperand(self, self.scalar_type()));
}

template <class Value>
at::Tensor& MaskedFillInPlace(at::Tensor& self, const at::Tensor& mask, const Value& value) {
  const at::DimVector joint = at::infer_size_dimvector(self.sizes(), mask.sizes());
  TORCH_CHECK(self.sizes() == at::IntArrayRef(joint), "output with shape ", self.sizes(),
              " doesn't match the broadcast shape ", at::IntArrayRef(joint));
  at::assert_no_partial_overlap(self, mask);
  if (at::has_internal_overlap(self) == at::MemOverlap::Yes) {
    TORCH_WARN("Use of masked_fill_ on expanded tensors is deprecated, as is tensor[mask] = number. Clone them first.");
    // Positions that share an element would race, so each stored element is filled if any of them is masked.
    at::Tensor stored = self;
    at::Tensor any_masked = mask.expand(self.sizes());
    for (int64_t dim = 0; dim < self.dim(); ++dim) {
      if (self.stride(dim) != 0 || self.size(dim) <= 1) continue;
      stored = stored.narrow(dim, 0, 1);
      any_masked = any_masked.any(dim, /*keepdim=*/true);
    }
    MaskedFillInto(stored, stored, any_masked, value);
  } else {
    MaskedFillInto(self, self, mask, value);
  }
  return self;
}

// One pass, where ATen's composite would clone first.
template <class Value>
at::Tensor MaskedFill(const at::Tensor& self, const at::Tensor& mask, const Value& value) {
  at::Tensor out = NewTensor(at::infer_size_dimvector(mask.sizes(), self.sizes()), self.scalar_type());
  MaskedFillInto(out, self, mask, value);
  return out;
}

auto WithBound(const Pointwise& op) {
  return [op](const Prepared& prepared, const at::Tensor& /*self*/, const at::Scalar& bound) {
    op.Run(prepared.iterator(), {ComputeValueOf(bound, prepared.iterator().common_dtype())});
  };
}

void ClampToNumbers(const Prepared& prepared, const at::Tensor& self, const std::optional<at::Scalar>& low,
                    const std::optional<at::Scalar>& high) {
  if (!high) return WithBound(kMaximum)(prepared, self, *low);
  if (!low) return WithBound(kMinimum)(prepared, self, *high);
  const at::ScalarType type = prepared.iterator().common_dtype();
  kClamp.Run(prepared.iterator(), {ComputeValueOf(*low, type), ComputeValueOf(*high, type)});
}

void ClampToTensors(const Prepared& prepared, const at::Tensor& /*self*/, const std::optional<at::Tensor>& low,
                    const std::optional<at::Tensor>& /*high*/) {
  const at::TensorIteratorBase& iterator = prepared.iterator();
  (iterator.ninputs() == 3 ? kClamp : IsPresent(low) ? kMaximum : kMinimum).Run(iterator);
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::meta;
  at::native::where_kernel.set_privateuse1_dispatch_ptr(&Where);
  ReuseAten(table, {"where.self", "where.self_out"});
  table.Add("masked_fill.Scalar", &MaskedFill<at::Scalar>);
  table.Add("masked_fill.Tensor", &MaskedFill<at::Tensor>);
  table.Add("masked_fill_.Scalar", &MaskedFillInPlace<at::Scalar>);
  table.Add("masked_fill_.Tensor", &MaskedFillInPlace<at::Tensor>);

  AddPointwise<structured_maximum>(table, "maximum", "out", kMaximum);
  AddPointwise<structured_minimum>(table, "minimum", "out", kMinimum);
  AddPointwise<structured_fmax>(table, "fmax", "out", {{"math.cuh", "fmax"}, kReals});
  AddPointwise<structured_fmin>(table, "fmin", "out", {{"math.cuh", "fmin"}, kReals});
  AddStructured<structured_clamp>(table, "clamp", "out", &ClampToNumbers);
  AddStructured<structured_clamp_min>(table, "clamp_min", "out", WithBound(kMaximum));
  AddStructured<structured_clamp_max>(table, "clamp_max", "out", WithBound(kMinimum));
  AddStructured<structured_clamp_Tensor>(table, "clamp.Tensor", "Tensor_out", &ClampToTensors);
  AddPointwise<structured_clamp_min_Tensor>(table, "clamp_min.Tensor", "Tensor_out", kMaximum);
  AddPointwise<structured_clamp_max_Tensor>(table, "clamp_max.Tensor", "Tensor_out", kMinimum);
}

}  // namespace torch_mydev
