// Arithmetic, activations and concatenation. Except for SiLU the bits are ATen's; what is saved is the set-up of an
// iterator, which is most of the time of a small op.
#include <ATen/Parallel.h>

#include <algorithm>
#include <cstring>

#include "csrc/host/pointwise/kernels.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/host/pointwise/strided_rows.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

using mydev::host::Arithmetic;
using mydev::host::Range;

// Each row costs us more than it does ATen, so rows must be long, or so few that the set-up saved pays for them.
bool RowsAreWorthwhile(int64_t row_size, int64_t elements) {
  return row_size >= 512 || (row_size >= 32 && elements <= 128 * row_size);
}

// Results inherit odd strides of dimensions of size one, which is_contiguous() overlooks.
bool HasDefaultStrides(const at::Tensor& tensor) {
  if (!IsAddressableReal(tensor)) return false;
  const at::IntArrayRef sizes = tensor.sizes();
  const at::IntArrayRef strides = tensor.strides();
  int64_t expected = 1;
  for (size_t dim = sizes.size(); dim-- > 0; expected *= sizes[dim]) {
    if (strides[dim] != expected) return false;
  }
  return true;
}

bool IsOne(const at::Scalar& value) {
  return value.isIntegral(false) ? value.toLong() == 1 : value.isFloatingPoint() && value.toDouble() == 1;
}

// The right-hand operand: a tensor of the left one's dtype, or a Python number.
class Operand {
 public:
  Operand(Arithmetic op, const at::Tensor& tensor, const at::Tensor& left) {
    if (!tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
      if (IsAddressableReal(tensor) && tensor.dtype() == left.dtype()) elements_ = Elements(tensor);
      is_like_left_ = elements_.data != nullptr && tensor.is_contiguous() && tensor.sizes() == left.sizes();
    } else if (IsHalf(left.scalar_type()) && op != Arithmetic::kMultiply && op != Arithmetic::kDivide) {
      return;  // ATen may round the number to a half first.
    } else if (tensor.is_cpu() && tensor.scalar_type() == at::kDouble) {
      number_ = static_cast<float>(*tensor.const_data_ptr<double>());
    } else if (tensor.is_cpu() && tensor.scalar_type() == at::kLong) {
      number_ = static_cast<float>(*tensor.const_data_ptr<int64_t>());
    }
  }

  explicit Operand(float number) : number_(number) {}

  bool usable() const { return elements_.data != nullptr || number_.has_value(); }
  // Whether one row covers it, if one covers the left operand.
  bool is_flat() const { return is_like_left_ || number_.has_value(); }
  int64_t step(int64_t stride) const { return number_ ? 0 : stride; }
  const void* At(int64_t index) const { return number_ ? &*number_ : (elements_ + index).data; }

  float Value(int64_t index) const {
    const void* element = At(index);
    if (elements_.dtype == mydev::DType::kFloat32) return *static_cast<const float*>(element);
    if (elements_.dtype == mydev::DType::kFloat16) return *static_cast<const at::Half*>(element);
    return *static_cast<const at::BFloat16*>(element);
  }

 private:
  mydev::host::TypedPointer elements_;
  bool is_like_left_ = false;
  std::optional<float> number_;
};

void Apply(Arithmetic op, const at::Tensor& left, const Operand& right, const at::Tensor& out) {
  const mydev::host::Processor processor = GetProcessor();
  const mydev::host::MutablePointer to = MutableElements(out);
  const mydev::host::TypedPointer from = Elements(left);
  const auto arithmetic = processor.isa->For(to.dtype).pointwise->arithmetic;
  processor.ForEachShare(out.numel(), 1, [&](Range share) {
    arithmetic(op, (from + share.begin).data, right.At(share.begin), right.step(1), (to + share.begin).data,
               share.size());
  });
}

// For operands that are broadcast or strided. `other` is what `right` was made from, or null for a unary op.
std::optional<at::Tensor> ApplyByRows(Arithmetic op, const at::Tensor& left, const Operand& right,
                                      const at::Tensor* other) {
  if (!right.usable() || !IsAddressableReal(left)) return std::nullopt;
  const std::optional<Broadcast> plan = PlanBroadcast(left, other);
  if (!plan) return std::nullopt;
  const auto [out_step, left_step, right_step] = plan->rows.steps();
  if (!RowsAreWorthwhile(plan->rows.row_size(), c10::multiply_integers(plan->sizes)) || out_step != 1 ||
      left_step != 1 || right_step > 1)
    return std::nullopt;

  at::Tensor out = NewTensor(plan->sizes, plan->strides, left.scalar_type());
  const mydev::host::Processor processor = GetProcessor();
  const mydev::host::MutablePointer to = MutableElements(out);
  const mydev::host::TypedPointer from = Elements(left);
  const auto arithmetic = processor.isa->For(to.dtype).pointwise->arithmetic;
  const int64_t step = right.step(right_step);
  plan->rows.ForEach(processor, [&](const StridedRows::Offsets& row, int64_t size) {
    const float value = step == 0 ? right.Value(row[2]) : 0;
    arithmetic(op, (from + row[1]).data, step == 0 ? &value : right.At(row[2]), step, (to + row[0]).data, size);
  });
  return out;
}

template <Arithmetic kOp>
std::optional<at::Tensor> Binary(const at::Tensor& self, const at::Tensor& other) {
  const Operand right(kOp, other, self);
  if (!right.is_flat() || !HasDefaultStrides(self)) return ApplyByRows(kOp, self, right, &other);
  at::Tensor out = NewTensor(self.sizes(), self.scalar_type());
  Apply(kOp, self, right, out);
  return out;
}

template <Arithmetic kOp>
at::Tensor* InPlace(at::Tensor& self, const at::Tensor& other) {
  const Operand right(kOp, other, self);
  if (!right.is_flat() || !IsAddressableReal(self) || !self.is_contiguous() || self.is_alias_of(other)) return nullptr;
  Apply(kOp, self, right, self);
  return &self;
}

template <Arithmetic kOp>
std::optional<at::Tensor> ScaledBinary(const at::Tensor& self, const at::Tensor& other, const at::Scalar& alpha) {
  return IsOne(alpha) ? Binary<kOp>(self, other) : std::nullopt;
}

template <Arithmetic kOp>
at::Tensor* ScaledInPlace(at::Tensor& self, const at::Tensor& other, const at::Scalar& alpha) {
  return IsOne(alpha) ? InPlace<kOp>(self, other) : nullptr;
}

std::optional<at::Tensor> Pow(const at::Tensor& self, const at::Scalar& exponent) {
  if (exponent.isComplex() || (exponent.toDouble() != 2 && exponent.toDouble() != 3)) return std::nullopt;
  // A cube of halves would be rounded twice.
  if (!HasDefaultStrides(self) || (exponent.toDouble() == 3 && IsHalf(self.scalar_type()))) return std::nullopt;
  std::optional<at::Tensor> power = Binary<Arithmetic::kMultiply>(self, self);
  if (power && exponent.toDouble() == 3) InPlace<Arithmetic::kMultiply>(*power, self);
  return power;
}

std::optional<at::Tensor> Relu(const at::Tensor& self) {
  if (!HasDefaultStrides(self)) return std::nullopt;
  at::Tensor out = NewTensor(self.sizes(), self.scalar_type());
  Apply(Arithmetic::kAtLeast, self, Operand(0), out);
  return out;
}

at::Tensor* ReluInPlace(at::Tensor& self) {
  if (!IsAddressableReal(self) || !self.is_contiguous()) return nullptr;
  Apply(Arithmetic::kAtLeast, self, Operand(0), self);
  return &self;
}

std::optional<at::Tensor> ThresholdBackward(const at::Tensor& grad, const at::Tensor& self,
                                            const at::Scalar& threshold) {
  if (threshold.isComplex() || threshold.toDouble() != 0 || !HasDefaultStrides(self) || !HasDefaultStrides(grad) ||
      grad.sizes() != self.sizes())
    return std::nullopt;
  return Binary<Arithmetic::kGate>(grad, self);
}

// Not for float32, whose NaNs would keep their sign.
std::optional<at::Tensor> Neg(const at::Tensor& self) {
  if (!IsHalf(self.scalar_type())) return std::nullopt;
  return ApplyByRows(Arithmetic::kMultiply, self, Operand(-1), nullptr);
}

// Not for float32, in which our exponential's last bits would show.
std::optional<at::Tensor> Silu(const at::Tensor& self) {
  if (!IsHalf(self.scalar_type()) || !HasDefaultStrides(self)) return std::nullopt;
  at::Tensor out = NewTensor(self.sizes(), self.scalar_type());
  const mydev::host::Processor processor = GetProcessor();
  const mydev::host::MutablePointer to = MutableElements(out);
  const mydev::host::TypedPointer from = Elements(self);
  processor.ForEachShare(out.numel(), 1, [&](Range share) {
    processor.isa->For(to.dtype).pointwise->silu((from + share.begin).data, (to + share.begin).data, share.size());
  });
  return out;
}

// Copies a tensor whose last stride is one into a part of the contiguous `out` that starts at `to`.
void CopyRows(const mydev::host::Processor& processor, const at::Tensor& tensor, const at::Tensor& out, char* to) {
  StridedRows rows;
  for (int64_t dim = tensor.dim(); dim-- > 0;)
    rows.AddDimension(tensor.size(dim), {out.stride(dim), tensor.stride(dim), 0});
  const char* from = static_cast<const char*>(tensor.const_data_ptr());
  const int64_t bytes = out.element_size();
  rows.ForEach(processor, [&](const StridedRows::Offsets& row, int64_t size) {
    std::memcpy(to + row[0] * bytes, from + row[1] * bytes, size * bytes);
  });
}

std::optional<at::Tensor> Cat(const at::ITensorListRef& list, int64_t dim) {
  const auto tensors = list.materialize();
  if (tensors.empty() || !IsAddressable(tensors.front())) return std::nullopt;
  const at::Tensor& first = tensors.front();
  if (dim < 0) dim += first.dim();
  if (dim < 0 || dim >= first.dim() || first.suggest_memory_format() != at::MemoryFormat::Contiguous)
    return std::nullopt;
  at::DimVector sizes(first.sizes());
  int64_t length = 0;
  bool contiguous = true;
  bool by_rows = true;
  for (const at::Tensor& tensor : tensors) {
    if (!IsAddressable(tensor) || tensor.dtype() != first.dtype() || tensor.dim() != first.dim()) return std::nullopt;
    contiguous = contiguous && tensor.is_contiguous();
    by_rows = by_rows && tensor.strides().back() == 1 && RowsAreWorthwhile(tensor.sizes().back(), tensor.numel());
    sizes[dim] = tensor.size(dim);
    if (tensor.sizes() != at::IntArrayRef(sizes)) return std::nullopt;
    length += sizes[dim];
  }
  if (!contiguous && !by_rows) return std::nullopt;
  sizes[dim] = length;
  const int64_t rows = c10::multiply_integers(first.sizes().slice(0, dim));
  const int64_t row_size = c10::multiply_integers(sizes) / rows;
  // ATen divides long rows between threads, and has no call for each of many short ones.
  if ((rows < at::get_num_threads() && row_size > 1 << 15) || (rows > 256 && row_size < 16 * std::ssize(tensors)))
    return std::nullopt;

  at::Tensor out = NewTensor(sizes, first.scalar_type());
  char* const data = static_cast<char*>(out.mutable_data_ptr());
  if (!contiguous) {
    const mydev::host::Processor processor = GetProcessor();
    for (char* to = data; const at::Tensor& tensor : tensors) {
      CopyRows(processor, tensor, out, to);
      to += tensor.size(dim) * out.stride(dim) * out.element_size();
    }
    return out;
  }
  const int64_t row_bytes = row_size * out.element_size();
  GetProcessor().ForEachShare(rows, row_size, [&](Range share) {
    char* to = data;
    for (const at::Tensor& tensor : tensors) {
      const char* from = static_cast<const char*>(tensor.const_data_ptr());
      const size_t bytes = tensor.nbytes() / rows;
      for (int64_t row = share.begin; row < share.end; ++row)
        std::memcpy(to + row * row_bytes, from + row * bytes, bytes);
      to += bytes;
    }
  });
  return out;
}

}  // namespace

MYDEV_HOST_OPS(table) {
  using enum Arithmetic;
  if (!HasOwnKernels()) return;
  table.Add("add.Tensor", &ScaledBinary<kAdd>);
  table.Add("add_.Tensor", &ScaledInPlace<kAdd>);
  table.Add("sub.Tensor", &ScaledBinary<kSubtract>);
  table.Add("sub_.Tensor", &ScaledInPlace<kSubtract>);
  table.Add("mul.Tensor", &Binary<kMultiply>);
  table.Add("mul_.Tensor", &InPlace<kMultiply>);
  table.Add("div.Tensor", &Binary<kDivide>);
  table.Add("div_.Tensor", &InPlace<kDivide>);
  table.Add("pow.Tensor_Scalar", &Pow);
  table.Add("neg", &Neg);
  table.Add("silu", &Silu);
  table.Add("relu", &Relu);
  table.Add("relu_", &ReluInPlace);
  table.Add("threshold_backward", &ThresholdBackward);
  table.Add("cat", &Cat);
}

}  // namespace torch_mydev::host
