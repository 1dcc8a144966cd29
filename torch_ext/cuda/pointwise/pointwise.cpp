#include "torch_ext/cuda/pointwise/pointwise.h"

#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/runtime/memory.h"

namespace torch_mydev {

using mydev::cuda::Operand;

namespace {

using Operands = c10::SmallVector<Operand, 4>;

// A narrow float is computed in float32, but an `out` of another dtype must get the result that the op itself rounds
// to.
at::ScalarType ResultTypeFor(at::ScalarType out, at::ScalarType operands) {
  if (out == operands || !kInexact.contains(out)) return out;
  const at::ScalarType real = c10::toRealValueType(operands);
  if (real == at::kHalf) return c10::isComplexType(out) ? at::kComplexHalf : at::kHalf;
  return real == at::kBFloat16 ? real : out;
}

// Operands are large, so they are made where they stay.
void MapOver(const Pointwise& op, const at::TensorIteratorBase& iterator,
             c10::function_ref<void(Operands&)> add_extra) {
  const at::ScalarType type = iterator.common_dtype();
  RequireDType(type, op.dtypes);
  Operands operands;
  for (int i = 0; i < iterator.ninputs(); ++i) {
    if (const at::Tensor& input = iterator.input(i); input.is_cpu()) {
      operands.push_back(ToOperand(input, type, op.numbers));
    } else {
      operands.emplace_back(In(input));
    }
  }
  add_extra(operands);
  for (int i = 1; i < iterator.noutputs(); ++i) operands.push_back(Operand::Result(Out(iterator.output(i))));
  const at::Tensor& out = iterator.output();
  const at::ScalarType rounded = ResultTypeFor(out.scalar_type(), type);
  if (rounded == out.scalar_type()) {
    return Check(mydev::cuda::Map(op.function, DTypeOf(type), Out(out), operands, OpStream()));
  }
  const mydev::Tensor result = Check(mydev::Empty(bridge::ToDimSpan(out.sizes()), DTypeOf(rounded), OpStream()));
  Check(mydev::cuda::Map(op.function, DTypeOf(type), result, operands, OpStream()));
  Check(mydev::cuda::Copy(Out(out), result, OpStream()));
}

}  // namespace

Operand ErrorOperand(std::string_view message) {
  return Operand::Struct("ErrorSink",
                         Check(mydev::cuda::GetErrorSink(OpStream(), absl::StatusCode::kInvalidArgument, message)));
}

Operand ToOperand(const at::Tensor& tensor, at::ScalarType type, Numbers numbers) {
  const std::optional<mydev::Scalar> number = bridge::TryGetScalar(tensor);
  if (!number) return In(tensor);
  return numbers == Numbers::kRounded ? bridge::RoundTo(*number, type) : *number;
}

void Pointwise::Run(const at::TensorIteratorBase& iterator, absl::Span<const Operand> extra) const {
  MapOver(*this, iterator, [&](Operands& operands) {
    for (const Operand& operand : extra) operands.push_back(operand);
  });
}

void Pointwise::RunWithScalars(const at::TensorIteratorBase& iterator, c10::ArrayRef<const at::Scalar*> scalars) const {
  MapOver(*this, iterator, [&](Operands& operands) {
    for (const at::Scalar* scalar : scalars) operands.emplace_back(bridge::GetScalar(*scalar));
  });
}

}  // namespace torch_mydev
