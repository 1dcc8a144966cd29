// Fused optimizer steps, and the two ops of GradScaler.
#include "csrc/cuda/optim/optimizers.h"

#include <cmath>

#include "csrc/cuda/pointwise/elementwise.h"
#include "torch_ext/common/fused_step.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

using mydev::DType;
using mydev::cuda::Operand;
using Tensors = StepCall::Tensors;

// Calls `launch` for each run of parameters of one dtype.
template <class Launch>
void ForEachDType(const std::vector<Tensors>& lists, const Launch& launch) {
  const Tensors& first = lists.front();
  for (size_t start = 0, end = 0; start < first.size(); start = end) {
    TORCH_CHECK(kFloats.contains(first[start].scalar_type()), mydev::CurrentOpName(),
                "(): expected floating-point tensors, but got ", first[start].scalar_type());
    while (end < first.size() && first[end].dtype() == first[start].dtype()) ++end;
    mydev::cuda::TensorLists run;
    for (const Tensors& list : lists) {
      run.push_back(Check(bridge::GetTensors(at::TensorList(list).slice(start, end - start))));
    }
    Check(launch(run));
  }
}

// What all steps take, and the tensors that it points into.
class CommonOptions {
 public:
  explicit CommonOptions(const StepCall& call) {
    const c10::IValue& rate = call["lr"];
    const bool on_device = rate.isTensor() && !rate.toTensor().is_cpu();
    options_ = {.learning_rate = on_device         ? 0
                                 : rate.isTensor() ? rate.toTensor().item().toDouble()
                                                   : rate.toDouble(),
                .learning_rate_on_device = on_device ? Keep(rate) : nullptr,
                .grad_scale = Keep(call["grad_scale"]),
                .found_inf = Keep(call["found_inf"]),
                .weight_decay = call["weight_decay"].toDouble(),
                .maximize = call["maximize"].toBool()};
  }

  const mydev::device::StepOptions& get() const { return options_; }

 private:
  const float* Keep(const c10::IValue& value) {
    if (value.isNone() || !value.toTensor().defined()) return nullptr;
    return static_cast<const float*>(kept_.emplace_back(In(value.toTensor().reshape({}).to(at::kFloat))).data());
  }

  std::vector<mydev::Tensor> kept_;
  mydev::device::StepOptions options_{};
};

template <bool kDecoupledDecay>
absl::Status Adam(const StepCall& call, const mydev::device::StepOptions& step, const mydev::cuda::TensorLists& lists) {
  const double beta1 = call["beta1"].toDouble();
  const double beta2 = call["beta2"].toDouble();
  return mydev::cuda::AdamStep(
      lists, {step, 1 - beta1, 1 - beta2, std::log(beta1), std::log(beta2), call["eps"].toDouble(), kDecoupledDecay},
      OpStream());
}

absl::Status Sgd(const StepCall& call, const mydev::device::StepOptions& step, const mydev::cuda::TensorLists& lists) {
  return mydev::cuda::SgdStep(lists,
                              {step, call["momentum"].toDouble(), call["dampening"].toDouble(),
                               call["nesterov"].toBool(), call["is_first_step"].toBool()},
                              OpStream());
}

absl::Status Adagrad(const StepCall& call, const mydev::device::StepOptions& step,
                     const mydev::cuda::TensorLists& lists) {
  return mydev::cuda::AdagradStep(lists, {step, call["lr_decay"].toDouble(), call["eps"].toDouble()}, OpStream());
}

template <auto kLaunch>
bool Step(const StepCall& call) {
  const CommonOptions options(call);
  ForEachDType(call.lists(), [&](const auto& lists) { return kLaunch(call, options.get(), lists); });
  return true;
}

mydev::Tensor OneElement(const at::Tensor& tensor, std::string_view name, at::ScalarType type = at::kFloat) {
  TORCH_CHECK(tensor.numel() == 1, name, " must be a 1-element tensor.");
  TORCH_CHECK(tensor.scalar_type() == type, name,
              type == at::kFloat ? " must be a float tensor." : " must be an int tensor.");
  return In(tensor).AsStrided({}, {});
}

void Unscale(at::TensorList grads, at::Tensor& found_inf, const at::Tensor& inverse_scale) {
  const mydev::Tensor found = OneElement(found_inf, "found_inf");
  const mydev::Tensor factor = OneElement(inverse_scale, "inv_scale");
  Tensors dense;
  for (const at::Tensor& grad : grads) dense.push_back(grad.is_non_overlapping_and_dense() ? grad : grad.clone());
  ForEachDType({dense}, [&](const auto& lists) { return mydev::cuda::Unscale(lists, factor, found, OpStream()); });
  for (size_t i = 0; i < grads.size(); ++i) {
    if (!dense[i].is_same(grads[i])) grads[i].copy_(dense[i]);
  }
}

at::Tensor& UpdateScale(at::Tensor& scale, at::Tensor& good_steps, const at::Tensor& found_inf, double growth,
                        double backoff, int64_t interval) {
  Check(mydev::cuda::ForEach(
      {"optimizers.cuh", "update_scale"}, DType::kFloat64, {},
      {Operand::Address(OneElement(scale, "current_scale")),
       Operand::Address(OneElement(good_steps, "growth_tracker", at::kInt)),
       Operand::Exact(OneElement(found_inf, "found_inf")), growth, backoff, Operand::Exact(interval, DType::kInt64)},
      OpStream()));
  return scale;
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  AddFusedStep(table, "_fused_adam_", &Step<Adam<false>>);
  AddFusedStep(table, "_fused_adamw_", &Step<Adam<true>>);
  AddFusedStep(table, "_fused_sgd_", &Step<Sgd>);
  AddFusedStep(table, "_fused_adagrad_", &Step<Adagrad>);
  table.Add("_amp_foreach_non_finite_check_and_unscale_", &Unscale);
  table.Add("_amp_update_scale_", &UpdateScale);
}

}  // namespace torch_mydev
