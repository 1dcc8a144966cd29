// Whole optimizer steps in one pass over memory, and the kernels of loss scaling.
#pragma once

#include "csrc/cuda/optim/multi_tensor.cuh"
#include "csrc/cuda/optim/optimizers_params.h"
#include "csrc/cuda/pointwise/arithmetic.cuh"

namespace mydev::device {

// What all steps share, in the compute type. `update` gets the values of the lists and the gradient to descend.
template <class T>
struct Step {
  using Value = Compute<T>;

  MYDEV_INLINE explicit Step(const StepOptions& options)
      : options(options),
        rate(options.learning_rate_on_device ? Value(*options.learning_rate_on_device) : Value(options.learning_rate)),
        decay(options.weight_decay) {}

  template <int kLists, class Update>
  MYDEV_INLINE void run(const TensorRow& row, ListAccess states, bool decay_gradient, Update update) const {
    if (options.found_inf && *options.found_inf != 0) return;
    const bool scaled = options.grad_scale != nullptr;
    const Value scale = scaled ? *options.grad_scale : 1;
    const ListAccess access{states.read << 2 | 3, states.written << 2 | (scaled ? 3 : 1)};
    for_each_in_chunk<T, kLists>(row, access, [&](Value* values) {
      if (scaled) values[1] /= scale;
      Value grad = options.maximize ? -values[1] : values[1];
      if (decay_gradient && decay != 0) grad += decay * values[0];
      update(values[0], grad, values + 2);
    });
  }

  const StepOptions& options;
  const Value rate;
  const Value decay;
};

template <class T, bool kAmsgrad>
__global__ void __launch_bounds__(kListThreads)
    adam(const __grid_constant__ TensorTable table, const __grid_constant__ AdamOptions options) {
  using Value = Compute<T>;
  constexpr int kStates = kAmsgrad ? 3 : 2;
  const TensorRow& row = row_of_block(table);
  const Step<T> step(options.step);
  const Value steps = *static_cast<const float*>(row.data[2 + kStates]);
  const Value step_size = step.rate / -expm1(steps * Value(options.first_log_beta));
  const Value second_correction = rsqrt(-expm1(steps * Value(options.second_log_beta)));
  const Value kept = options.decoupled_decay ? 1 - step.rate * step.decay : 1;
  const Value first_rate = options.first_rate, second_rate = options.second_rate, epsilon = options.epsilon;
  step.template run<2 + kStates>(
      row, {~0u, ~0u}, !options.decoupled_decay, [&](Value& weight, Value grad, Value* state) {
        state[0] = lerp(state[0], grad, first_rate);
        state[1] = (1 - second_rate) * state[1] + second_rate * grad * grad;
        if constexpr (kAmsgrad) state[2] = maximum(state[2], state[1]);
        weight = weight * kept - step_size * state[0] / (sqrt(state[kStates - 1]) * second_correction + epsilon);
      });
}

template <class T, bool kMomentum>
__global__ void __launch_bounds__(kListThreads)
    sgd(const __grid_constant__ TensorTable table, const __grid_constant__ SgdOptions options) {
  using Value = Compute<T>;
  const Step<T> step(options.step);
  const Value momentum = options.momentum, undamped = 1 - options.dampening;
  const ListAccess states{!options.first_step, 1};
  step.template run<2 + kMomentum>(row_of_block(table), states, true, [&](Value& weight, Value grad, Value* velocity) {
    if constexpr (kMomentum) {
      *velocity = options.first_step ? grad : momentum * *velocity + undamped * grad;
      grad = options.nesterov ? grad + momentum * *velocity : *velocity;
    }
    weight -= step.rate * grad;
  });
}

template <class T>
__global__ void __launch_bounds__(kListThreads)
    adagrad(const __grid_constant__ TensorTable table, const __grid_constant__ AdagradOptions options) {
  using Value = Compute<T>;
  const TensorRow& row = row_of_block(table);
  const Step<T> step(options.step);
  const Value rate = step.rate / (1 + (*static_cast<const float*>(row.data[3]) - 1) * Value(options.rate_decay));
  const Value epsilon = options.epsilon;
  step.template run<3>(row, {1, 1}, true, [&](Value& weight, Value grad, Value* squares) {
    *squares += grad * grad;
    weight -= rate * grad / (sqrt(*squares) + epsilon);
  });
}

template <class T>
__global__ void __launch_bounds__(kListThreads)
    unscale(const __grid_constant__ TensorTable table, const float* inverse_scale, float* found_inf) {
  const Compute<T> factor = *inverse_scale;
  bool finite = true;
  for_each_in_chunk<T, 1>(row_of_block(table), {1, 1}, [&](Compute<T>* grad) {
    finite &= abs(*grad) < highest<Compute<T>>();
    *grad *= factor;
  });
  if (!finite) *found_inf = 1;
}

MYDEV_INLINE void update_scale(float* scale, int32_t* good_steps, float found_inf, double growth, double backoff,
                               int64_t interval) {
  if (found_inf != 0) {
    *scale *= backoff;
    *good_steps = 0;
  } else if (++*good_steps == interval) {
    if (const float grown = *scale * growth; !isinf(grown)) *scale = grown;
    *good_steps = 0;
  }
}

}  // namespace mydev::device
