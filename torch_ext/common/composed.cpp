#include "torch_ext/common/composed.h"

#include <ATen/ops/empty_like.h>

#include "torch_ext/dispatch/op_table.h"

namespace torch_mydev {
namespace {

at::Tensor& NarrowCopy(const at::Tensor& self, int64_t dim, int64_t start, int64_t length, at::Tensor& out) {
  const at::Tensor part = self.narrow(dim, start, length);
  PrepareOut(out, part.sizes(), part.scalar_type());
  return out.copy_(part);
}

}  // namespace

double DropoutScale(double probability) {
  TORCH_CHECK(probability >= 0 && probability <= 1, "dropout probability has to be between 0 and 1, but got ",
              probability);
  return probability == 1 ? 0 : 1 / (1 - probability);
}

// ATen's own CPU kernel would draw from the CPU's generator.
TensorPair ComposedDropout(const at::Tensor& input, double probability, std::optional<bool> train) {
  at::Tensor mask = at::empty_like(input, input.options().dtype(at::kBool));
  if (!train.value_or(true)) return {input.clone(), mask.fill_(true)};
  const double scale = DropoutScale(probability);
  return {input.mul(mask.bernoulli_(1 - probability)).mul_(scale), mask};
}

// The CPU's kernel ignores the strides of `out`.
MYDEV_COMMON_OPS(table) { table.Add("narrow_copy.out", &NarrowCopy); }

MYDEV_HOST_OPS(table) { table.Add("native_dropout", &ComposedDropout); }

}  // namespace torch_mydev
