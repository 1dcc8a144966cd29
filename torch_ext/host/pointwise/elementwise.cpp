// Arithmetic, ReLU and concatenation of contiguous tensors. The bits are ATen's; what is saved is the set-up of an
// iterator, which is most of the time of a small op.
#include <ATen/Parallel.h>

#include <algorithm>
#include <cstring>

#include "csrc/host/pointwise/kernels.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

using mydev::host::Arithmetic;
using mydev::host::Range;

// Results inherit odd strides of dimensions of size one, which is_contiguous() overlooks.
bool HasDefaultStrides(const at::Tensor& tensor) {
  if (!IsAddressableFloat(tensor)) return false;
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

// The right-hand operand: a tensor like the left one, or a Python number.
class Operand {
 public:
  Operand(const at::Tensor& tensor, const at::Tensor& left) {
    if (!tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
      if (IsContiguousFloat(tensor) && tensor.sizes() == left.sizes()) data_ = Floats(tensor);
    } else if (tensor.is_cpu() && tensor.scalar_type() == at::kDouble) {
      number_ = static_cast<float>(*tensor.const_data_ptr<double>());
    } else if (tensor.is_cpu() && tensor.scalar_type() == at::kLong) {
      number_ = static_cast<float>(*tensor.const_data_ptr<int64_t>());
    }
  }

  explicit Operand(float number) : number_(number) {}

  bool usable() const { return data_ != nullptr || number_.has_value(); }
  int64_t step() const { return number_ ? 0 : 1; }
  const float* At(int64_t index) const { return number_ ? &*number_ : data_ + index; }

 private:
  const float* data_ = nullptr;
  std::optional<float> number_;
};

void Apply(Arithmetic op, const at::Tensor& left, const Operand& right, const at::Tensor& out) {
  const mydev::host::Processor processor = GetProcessor();
  float* to = MutableFloats(out);
  const float* from = Floats(left);
  processor.ForEachShare(out.numel(), 1, [&](Range share) {
    processor.isa->float32().pointwise->arithmetic(op, from + share.begin, right.At(share.begin), right.step(),
                                                   to + share.begin, share.size());
  });
}

template <Arithmetic kOp>
std::optional<at::Tensor> Binary(const at::Tensor& self, const at::Tensor& other) {
  const Operand right(other, self);
  if (!right.usable() || !HasDefaultStrides(self)) return std::nullopt;
  at::Tensor out = NewTensor(self.sizes(), at::kFloat);
  Apply(kOp, self, right, out);
  return out;
}

template <Arithmetic kOp>
at::Tensor* InPlace(at::Tensor& self, const at::Tensor& other) {
  const Operand right(other, self);
  if (!right.usable() || !IsContiguousFloat(self) || self.is_alias_of(other)) return nullptr;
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
  std::optional<at::Tensor> power = Binary<Arithmetic::kMultiply>(self, self);
  if (power && exponent.toDouble() == 3) InPlace<Arithmetic::kMultiply>(*power, self);
  return power;
}

std::optional<at::Tensor> Relu(const at::Tensor& self) {
  if (!HasDefaultStrides(self)) return std::nullopt;
  at::Tensor out = NewTensor(self.sizes(), at::kFloat);
  Apply(Arithmetic::kAtLeast, self, Operand(0), out);
  return out;
}

at::Tensor* ReluInPlace(at::Tensor& self) {
  if (!IsContiguousFloat(self)) return nullptr;
  Apply(Arithmetic::kAtLeast, self, Operand(0), self);
  return &self;
}

std::optional<at::Tensor> ThresholdBackward(const at::Tensor& grad, const at::Tensor& self,
                                            const at::Scalar& threshold) {
  if (threshold.isComplex() || threshold.toDouble() != 0 || !HasDefaultStrides(self)) return std::nullopt;
  return Binary<Arithmetic::kGate>(grad, self);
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
  for (const at::Tensor& tensor : tensors) {
    if (!IsAddressable(tensor) || !tensor.is_contiguous() || tensor.dtype() != first.dtype() ||
        tensor.dim() != first.dim())
      return std::nullopt;
    sizes[dim] = tensor.size(dim);
    if (tensor.sizes() != at::IntArrayRef(sizes)) return std::nullopt;
    length += sizes[dim];
  }
  sizes[dim] = length;
  const int64_t rows = c10::multiply_integers(first.sizes().slice(0, dim));
  const int64_t row_size = c10::multiply_integers(sizes) / rows;
  // ATen divides long rows between threads, and has no call for each of many short ones.
  if ((rows < at::get_num_threads() && row_size > 1 << 15) || (rows > 256 && row_size < 16 * std::ssize(tensors)))
    return std::nullopt;

  at::Tensor out = NewTensor(sizes, first.scalar_type());
  char* const data = static_cast<char*>(out.mutable_data_ptr());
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
  table.Add("relu", &Relu);
  table.Add("relu_", &ReluInPlace);
  table.Add("threshold_backward", &ThresholdBackward);
  table.Add("cat", &Cat);
}

}  // namespace torch_mydev::host
