// The usual fused steps in float32. ATen's need an alias of each tensor, and start threads for the smallest.
#include <algorithm>
#include <cmath>

#include "csrc/host/optim/kernels.h"
#include "torch_ext/common/fused_step.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

using mydev::host::Range;

bool IsUsualStep(const StepCall& call) {
  const auto are_floats = [](const StepCall::Tensors& list) { return std::ranges::all_of(list, IsAddressableFloat); };
  return HasOwnKernels() && !internal::IsHostCapturing() && call["lr"].isDouble() && call["grad_scale"].isNone() &&
         call["found_inf"].isNone() && !call["maximize"].toBool() && std::ranges::all_of(call.lists(), are_floats);
}

bool Sgd(const StepCall& call) {
  if (!IsUsualStep(call)) return false;
  const auto number = [&](std::string_view name) { return static_cast<float>(call[name].toDouble()); };
  const mydev::host::SgdStep step = {.learning_rate = number("lr"),
                                     .weight_decay = number("weight_decay"),
                                     .momentum = number("momentum"),
                                     .gradient_share = static_cast<float>(1 - call["dampening"].toDouble()),
                                     .nesterov = call["nesterov"].toBool(),
                                     .is_first = call["is_first_step"].toBool()};
  const mydev::host::Processor processor = GetProcessor();
  const auto& lists = call.lists();
  for (size_t i = 0; i < lists[0].size(); ++i) {
    float* parameter = MutableFloats(lists[0][i]);
    const float* gradient = Floats(lists[1][i]);
    float* velocity = lists.size() > 2 ? MutableFloats(lists[2][i]) : nullptr;
    processor.ForEachShare(lists[0][i].numel(), 1, [&](Range share) {
      processor.isa->optim->sgd(step, parameter + share.begin, gradient + share.begin,
                                velocity != nullptr ? velocity + share.begin : nullptr, share.size());
    });
  }
  return true;
}

template <bool kDecoupledDecay>
bool Adam(const StepCall& call) {
  if (!IsUsualStep(call) || call["amsgrad"].toBool()) return false;
  const double rate = call["lr"].toDouble();
  const double decay = call["weight_decay"].toDouble();
  const double beta1 = call["beta1"].toDouble();
  const double beta2 = call["beta2"].toDouble();
  mydev::host::AdamStep step = {.weight_decay = static_cast<float>(kDecoupledDecay ? 0 : decay),
                                .decay_factor = static_cast<float>(kDecoupledDecay ? 1 - rate * decay : 1),
                                .one_minus_beta1 = static_cast<float>(1 - beta1),
                                .beta2 = static_cast<float>(beta2),
                                .one_minus_beta2 = static_cast<float>(1 - beta2),
                                .epsilon = static_cast<float>(call["eps"].toDouble())};
  const mydev::host::Processor processor = GetProcessor();
  const auto& lists = call.lists();
  for (size_t i = 0; i < lists[0].size(); ++i) {
    float* parameter = MutableFloats(lists[0][i]);
    const float* gradient = Floats(lists[1][i]);
    float* mean = MutableFloats(lists[2][i]);
    float* mean_square = MutableFloats(lists[3][i]);
    const double count = *Floats(lists[4][i]);
    step.step_size = static_cast<float>(rate / (1 - std::pow(beta1, count)));
    step.root_of_correction = static_cast<float>(std::sqrt(1 - std::pow(beta2, count)));
    processor.ForEachShare(lists[0][i].numel(), 1, [&](Range share) {
      const int64_t first = share.begin;
      processor.isa->optim->adam(step, parameter + first, gradient + first, mean + first, mean_square + first,
                                 share.size());
    });
  }
  return true;
}

}  // namespace

MYDEV_HOST_OPS(table) {
  AddFusedStep(table, "_fused_adam_", &Adam<false>);
  AddFusedStep(table, "_fused_adamw_", &Adam<true>);
  AddFusedStep(table, "_fused_sgd_", &Sgd);
  AddFusedStep(table, "_fused_adagrad_", [](const StepCall& /*call*/) { return false; });
}

}  // namespace torch_mydev::host
