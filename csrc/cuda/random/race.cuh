// Sampling without replacement, as a race of exponential variates. They are the ones that exponential_() would draw.
#pragma once

#include "csrc/cuda/kernels/collectives.cuh"
#include "csrc/cuda/kernels/errors.cuh"
#include "csrc/cuda/random/categorical_params.h"
#include "csrc/cuda/random/random.cuh"

namespace mydev::device {

// Negative for a weight that cannot be chosen, so that it loses even to a quotient that has underflowed.
template <class T>
MYDEV_INLINE Compute<T> race_quotient(const Race& race, int64_t row, int64_t column) {
  using Number = Compute<T>;
  const Number weight =
      load(static_cast<const T*>(race.weights) + row * race.weight_strides[0] + column * race.weight_strides[1]);
  if (!(weight > 0 && weight < highest<Number>())) {
    if (weight != 0) report_error(race.bad_weight);
    return -1;
  }
  constexpr int kWidth = kVectorWidth<Number>;
  const uint64_t place = row * race.draw_strides[0] + column * race.draw_strides[1];
  const auto group = random_bits<BitsFor<Number>>(race.random, place / kWidth);
  auto bits = group[0];
#pragma unroll
  for (int i = 1; i < kWidth; ++i) bits = place % kWidth == i ? group[i] : bits;
  const auto rounded = [](Number value) { return cast<Number>(cast<T>(value)); };
  return rounded(weight / rounded(Exponential::one<T>(bits, Number(1), Number(0))));
}

template <class Number>
MYDEV_INLINE void declare_winner(const Race& race, int64_t row, Indexed<Number> best) {
  if (best.value < 0) report_error(race.zero_sum);
  race.winners[row] = best.index;
}

template <class T>
__global__ void __launch_bounds__(kRaceThreads) race_heats(const __grid_constant__ Race race) {
  using Best = ArgExtreme<Compute<T>, true>;
  const int64_t group = int64_t{blockIdx.x} * (kRaceThreads / race.lanes) + threadIdx.x / race.lanes;
  const int64_t row = group / race.heats, first = group % race.heats * race.lanes + threadIdx.x % race.lanes;
  auto best = Best::identity();
#pragma unroll 1
  for (int64_t column = first; column < race.columns && row < race.rows; column += race.heats * race.lanes) {
    const Compute<T> quotient = race_quotient<T>(race, row, column);
    if (race.quotients) static_cast<T*>(race.quotients)[row * race.columns + column] = cast<T>(quotient);
    best = Best::combine(best, {quotient, column});
  }
  best = block_reduce<Best>(best, race.lanes);
  if (row >= race.rows || threadIdx.x % race.lanes != 0) return;
  if (race.leaders) {
    static_cast<typename Best::State*>(race.leaders)[group] = best;
  } else {
    declare_winner(race, row, best);
  }
}

// A block for each row, and a thread for each of its heats.
template <class Number>
__global__ void __launch_bounds__(kRaceThreads) race_final(const __grid_constant__ Race race) {
  using Best = ArgExtreme<Number, true>;
  const auto* const leaders = static_cast<const typename Best::State*>(race.leaders) + blockIdx.x * race.heats;
  const auto best = block_reduce<Best>(threadIdx.x < race.heats ? leaders[threadIdx.x] : Best::identity());
  if (threadIdx.x == 0) declare_winner(race, blockIdx.x, best);
}

}  // namespace mydev::device
