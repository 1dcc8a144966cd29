// An optimizer's step whose states stay in 8 bits. A block of threads takes a block of each state.
#pragma once

#include "csrc/cuda/kernels/collectives.cuh"
#include "csrc/cuda/kernels/memory.cuh"
#include "csrc/cuda/quant/optimizer_8bit_params.h"

namespace mydev::device {

// Returns the new parameter.
MYDEV_INLINE float apply_update(const UpdateOptions& options, float value, float grad, float (&states)[kMaxStates]) {
  const auto average = [&](int decay, float state, float news) {
    return state * options.decays[decay].beta + news * options.decays[decay].rest;
  };
  const float rate = options.learning_rate;
  const float decayed = value * (1 - rate * options.weight_decay);
  const float with_decay = grad + options.weight_decay * value;
  switch (options.rule) {
    case UpdateRule::kAdam:
      states[0] = average(0, states[0], grad);
      states[1] = average(1, states[1], grad * grad);
      return decayed -
             rate * states[0] / options.correction1 / (sqrtf(states[1]) / options.correction2 + options.epsilon);
    case UpdateRule::kAdemamix:
      states[0] = average(0, states[0], grad);
      states[1] = average(2, states[1], grad);
      states[2] = average(1, states[2], grad * grad);
      return decayed - rate * (states[0] / options.correction1 + options.alpha * states[1]) /
                           (sqrtf(states[2]) / options.correction2 + options.epsilon);
    case UpdateRule::kMomentum:
      states[0] = options.first_step ? with_decay : states[0] * options.decays[0].beta + with_decay;
      return value - rate * states[0];
    case UpdateRule::kLion: {
      const float direction = average(0, states[0], grad);
      states[0] = average(1, states[0], grad);
      return decayed - rate * ((direction > 0) - (direction < 0));
    }
    default: {
      const float square = with_decay * with_decay;
      states[0] = options.rule == UpdateRule::kRmsprop ? average(0, states[0], square) : states[0] + square;
      return value - rate * with_decay / (sqrtf(states[0]) + options.epsilon);
    }
  }
}

MYDEV_INLINE uint8_t nearest_code(const float* codebook, float value) {
  int code = 0;
#pragma unroll
  for (int step = kStateCodes / 2; step > 0; step /= 2) {
    if (codebook[code + step] <= value) code += step;
  }
  return code + (code + 1 < kStateCodes && value - codebook[code] > codebook[code + 1] - value);
}

template <class T>
__global__ void __launch_bounds__(kStateBlock)
    step_8bit(const __grid_constant__ Step8BitParams params, T* parameter, const T* gradient) {
  const int64_t at = int64_t{blockIdx.x} * kStateBlock + threadIdx.x;
  const bool inside = at < params.elements;
  float states[kMaxStates] = {};
  if (inside) {
#pragma unroll
    for (int i = 0; i < kMaxStates; ++i) {
      const QuantizedState& state = params.states[i];
      if (i < params.state_count) states[i] = state.codebook[state.codes[at]] * state.scales[blockIdx.x];
    }
    const float grad = load(gradient + at) * params.options.gradient_scale;
    parameter[at] = cast<T>(apply_update(params.options, load(parameter + at), grad, states));
  }
#pragma unroll
  for (int i = 0; i < kMaxStates; ++i) {
    if (i >= params.state_count) break;
    const QuantizedState& state = params.states[i];
    // Its barrier also ends all reads of the old scale.
    const float scale = block_reduce<Max<float>>(fabsf(states[i]));
    if (threadIdx.x == 0) state.scales[blockIdx.x] = scale;
    if (inside) state.codes[at] = nearest_code(state.codebook, scale > 0 ? states[i] / scale : 0);
  }
}

}  // namespace mydev::device
