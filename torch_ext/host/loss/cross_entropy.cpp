// The parts of cross-entropy for small batches, for which the way to ATen's kernels costs more than their loops.
#include <ATen/core/Reduction.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "csrc/host/attention/kernels.h"
#include "csrc/host/pointwise/kernels.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

constexpr int64_t kMaxScores = 8192;

bool AreFewScores(const at::Tensor& scores) { return IsContiguousFloat(scores) && scores.numel() <= kMaxScores; }

std::optional<at::Tensor> LogSoftmax(const at::Tensor& self, int64_t dim, bool half_to_float) {
  if (!AreFewScores(self) || self.dim() == 0 || (dim != -1 && dim != self.dim() - 1) || half_to_float)
    return std::nullopt;
  const mydev::host::Kernels& kernels = GetProcessor().isa->float32();
  at::Tensor out = NewTensor(self.sizes(), at::kFloat);
  const int64_t size = self.size(-1);
  const float* from = Floats(self);
  float* to = MutableFloats(out);
  for (const float* const end = from + self.numel(); from != end; from += size, to += size) {
    mydev::host::RunningSoftmax softmax = {-std::numeric_limits<float>::infinity(), 0};
    std::copy_n(from, size, to);
    float correction = 0;
    kernels.attention->exponentiate({.data = to, .rows = 1, .keys = size, .visible = size}, &softmax, &correction);
    const float log_sum = std::log(softmax.sum);
    // Their sum would round away the logarithm of a row that is far from zero.
    kernels.pointwise->arithmetic(mydev::host::Arithmetic::kSubtract, from, &softmax.max, 0, to, size);
    kernels.pointwise->arithmetic(mydev::host::Arithmetic::kSubtract, to, &log_sum, 0, to, size);
  }
  return out;
}

// The class of each row, and how many of them count. Nothing, if ATen is to weigh or refuse them.
struct Targets {
  std::span<const int64_t> classes;
  int64_t counted;

  static std::optional<Targets> Of(const at::Tensor& scores, const at::Tensor& target,
                                   const std::optional<at::Tensor>& weight, int64_t reduction, int64_t ignored) {
    if (IsPresent(weight) || reduction == at::Reduction::None || !AreFewScores(scores) || scores.dim() != 2 ||
        !IsAddressable(target) || target.scalar_type() != at::kLong || !target.is_contiguous() ||
        target.sizes() != scores.sizes().slice(0, 1)) {
      return std::nullopt;
    }
    const std::span classes(target.const_data_ptr<int64_t>(), target.numel());
    const auto is_valid = [&](int64_t label) { return label == ignored || (label >= 0 && label < scores.size(1)); };
    if (!std::ranges::all_of(classes, is_valid)) return std::nullopt;
    return Targets{classes, target.numel() - std::ranges::count(classes, ignored)};
  }
};

std::optional<std::tuple<at::Tensor, at::Tensor>> NllLoss(const at::Tensor& self, const at::Tensor& target,
                                                          const std::optional<at::Tensor>& weight, int64_t reduction,
                                                          int64_t ignored) {
  const std::optional<Targets> targets = Targets::Of(self, target, weight, reduction, ignored);
  if (!targets) return std::nullopt;
  double sum = 0;
  for (const float* row = Floats(self); const int64_t label : targets->classes) {
    if (label != ignored) sum -= row[label];
    row += self.size(1);
  }
  at::Tensor loss = NewTensor({}, at::kFloat);
  at::Tensor total_weight = NewTensor({}, at::kFloat);
  *MutableFloats(total_weight) = static_cast<float>(targets->counted);
  *MutableFloats(loss) = static_cast<float>(reduction == at::Reduction::Mean ? sum / *Floats(total_weight) : sum);
  return std::tuple(std::move(loss), std::move(total_weight));
}

std::optional<at::Tensor> NllLossBackward(const at::Tensor& grad, const at::Tensor& self, const at::Tensor& target,
                                          const std::optional<at::Tensor>& weight, int64_t reduction, int64_t ignored,
                                          const at::Tensor& total_weight) {
  const std::optional<Targets> targets = Targets::Of(self, target, weight, reduction, ignored);
  const auto is_number = [](const at::Tensor& tensor) { return IsAddressableFloat(tensor) && tensor.dim() == 0; };
  if (!targets || !is_number(grad) || !is_number(total_weight)) return std::nullopt;
  const float slope = -(reduction == at::Reduction::Mean ? *Floats(grad) / *Floats(total_weight) : *Floats(grad));
  at::Tensor out = NewTensor(self.sizes(), at::kFloat);
  std::fill_n(MutableFloats(out), out.numel(), 0.F);
  for (float* row = MutableFloats(out); const int64_t label : targets->classes) {
    if (label != ignored) row[label] = slope;
    row += self.size(1);
  }
  return out;
}

}  // namespace

MYDEV_HOST_OPS(table) {
  if (!HasOwnKernels()) return;
  table.Add("_log_softmax", &LogSoftmax);
  table.Add("nll_loss_forward", &NllLoss);
  table.Add("nll_loss_backward", &NllLossBackward);
}

}  // namespace torch_mydev::host
