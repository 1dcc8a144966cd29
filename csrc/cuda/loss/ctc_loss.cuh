// Connectionist temporal classification, by the forward-backward algorithm in log space.
#pragma once

#include "csrc/cuda/kernels/combiners.cuh"
#include "csrc/cuda/kernels/errors.cuh"
#include "csrc/cuda/loss/ctc_loss_params.h"

namespace mydev::device {

MYDEV_INLINE int64_t ctc_class(const CtcParams& params, const CtcSample& sample, int64_t state) {
  if (state % 2 == 0) return params.blank;
  const int64_t label = params.targets[sample.first_label + state / 2];
  return check_index(label, params.classes, params.bad_label) ? label : params.blank;
}

// Fills paths[sample][frame][state], which starts as -inf, with the log-probability of all paths up to there, or
// without `losses` from there on. A block takes a sample.
template <class T>
__global__ void __launch_bounds__(kCtcThreads)
    ctc_paths(const __grid_constant__ CtcParams params, T* paths, T* losses) {
  const CtcSample sample = params.samples[blockIdx.x];
  const int64_t states = 2 * sample.labels + 1;
  const int direction = losses ? 1 : -1;
  T* current = nullptr;
  for (int64_t step = 0; step < sample.frames; ++step) {
    const int64_t frame = losses ? step : sample.frames - 1 - step;
    const T* log_probs = static_cast<const T*>(params.log_probs) + (frame * params.batch + blockIdx.x) * params.classes;
    const T* previous = current;
    current = paths + (blockIdx.x * params.frames + frame) * params.states;
#pragma unroll 1
    for (int64_t passed = threadIdx.x; passed < states; passed += blockDim.x) {
      const int64_t state = losses ? passed : states - 1 - passed;
      const int64_t own = ctc_class(params, sample, state);
      T arriving = previous || passed > 1 ? lowest<T>() : T(0);
      // A path may skip the blank between two labels that differ.
      const int reach = passed > 1 && own != ctc_class(params, sample, state - 2 * direction) ? 2 : passed > 0;
#pragma unroll 1
      for (int back = 0; previous && back <= reach; ++back) {
        arriving = LogSumExp<T>::combine(arriving, previous[state - back * direction]);
      }
      current[state] = arriving + log_probs[own];
    }
    __syncthreads();
  }
  if (!losses || threadIdx.x != 0) return;
  if (!current) {
    losses[blockIdx.x] = sample.labels == 0 ? T(0) : highest<T>();
  } else {
    losses[blockIdx.x] = -LogSumExp<T>::combine(current[states - 1], states > 1 ? current[states - 2] : lowest<T>());
  }
}

// As PyTorch defines it: with respect to the scores that log_softmax made the log-probabilities from.
template <class T>
MYDEV_INLINE T ctc_grad(T log_prob, T grad, T loss, const T* forward, const T* backward, int64_t frame, int64_t number,
                        int64_t own, const CtcParams& params) {
  const CtcSample sample = params.samples[number];
  if (frame >= sample.frames || (params.zero_infinity && loss == highest<T>())) return 0;
  T through = lowest<T>();
#pragma unroll 1
  for (int64_t state = 0; state <= 2 * sample.labels; ++state) {
    if (ctc_class(params, sample, state) == own)
      through = LogSumExp<T>::combine(through, forward[state] + backward[state]);
  }
  return (::exp(log_prob) - ::exp(through + loss - log_prob)) * grad;
}

}  // namespace mydev::device
