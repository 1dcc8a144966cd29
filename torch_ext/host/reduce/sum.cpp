// Small sums over leading dimensions, such as a bias's gradient, for which ATen's set-up costs more than its loop.
#include <algorithm>

#include "csrc/host/pointwise/kernels.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

// From here on, ATen shares the work between threads.
constexpr int64_t kMaxElements = 32768;

// How many dimensions `dims` names, if they are the first ones, in order. None stands for all.
std::optional<int64_t> LeadingCount(at::OptionalIntArrayRef dims, int64_t rank) {
  if (!dims || dims->empty()) return rank;
  for (int64_t count = 0; const int64_t dim : *dims) {
    if (dim != count++ || dim >= rank) return std::nullopt;
  }
  return dims->size();
}

std::optional<at::Tensor> Sum(const at::Tensor& self, at::OptionalIntArrayRef dims, bool keep,
                              std::optional<at::ScalarType> type) {
  const std::optional<int64_t> count = LeadingCount(dims, self.dim());
  if (!count || !IsContiguousFloat(self) || self.numel() > kMaxElements || type.value_or(at::kFloat) != at::kFloat)
    return std::nullopt;
  at::DimVector sizes(keep ? *count : 0, 1);
  sizes.append(self.sizes().begin() + *count, self.sizes().end());
  at::Tensor out = NewTensor(sizes, at::kFloat);

  constexpr auto kAdd = mydev::host::Arithmetic::kAdd;
  const auto arithmetic = GetProcessor().isa->float32().pointwise->arithmetic;
  const int64_t columns = out.numel();
  float* const sums = Check(mydev::host::Scratch(self.numel()));
  const float* rest = Floats(self);
  // Pairwise: each round adds the last half of the rows to the first.
  for (int64_t rows = self.numel() / columns; rows > 1; rows -= rows / 2, rest = sums) {
    const int64_t half = rows / 2 * columns;
    const int64_t middle = rows % 2 * columns;
    arithmetic(kAdd, rest, rest + half + middle, 1, sums, half);
    if (rest != sums) std::copy_n(rest + half, middle, sums + half);
  }
  // ATen's sums start from a zero that is positive.
  const float zero = 0;
  arithmetic(kAdd, rest, &zero, 0, MutableFloats(out), columns);
  return out;
}

}  // namespace

MYDEV_HOST_OPS(table) {
  if (HasOwnKernels()) table.Add("sum.dim_IntList", &Sum);
}

}  // namespace torch_mydev::host
