#include "torch_ext/ops/pointwise.h"

namespace torch_mydev {

using mydev::cuda::Operand;
using Operands = absl::InlinedVector<Operand, 4>;

Operand ToOperand(const at::Tensor& tensor, at::ScalarType type, Numbers numbers) {
  const std::optional<mydev::Scalar> number = bridge::TryGetScalar(tensor);
  if (!number) return In(tensor);
  return numbers == Numbers::kRounded ? bridge::RoundTo(*number, type) : *number;
}

void Pointwise::Run(const at::TensorIteratorBase& iterator, absl::Span<const Operand> extra) const {
  const at::ScalarType type = iterator.common_dtype();
  RequireDType(type, dtypes);
  Operands operands;
  for (int i = 0; i < iterator.ninputs(); ++i) operands.push_back(ToOperand(iterator.input(i), type, numbers));
  operands.insert(operands.end(), extra.begin(), extra.end());
  for (int i = 1; i < iterator.noutputs(); ++i) operands.push_back(Operand::Result(Out(iterator.output(i))));
  Check(mydev::cuda::Map(function, DTypeOf(type), Out(iterator.output()), operands, OpStream()));
}

void Pointwise::RunWithScalars(const at::TensorIteratorBase& iterator, c10::ArrayRef<const at::Scalar*> scalars) const {
  Operands extra;
  for (const at::Scalar* scalar : scalars) extra.emplace_back(bridge::GetScalar(*scalar));
  Run(iterator, extra);
}

}  // namespace torch_mydev
