// Temperature, top-k and top-p with no sort: a block finds its row's cut by radix selection.
//
// An element's rank is its sort key followed by its position, which is its order in a stable ascending sort.
#pragma once

#include "csrc/cuda/kernels/collectives.cuh"
#include "csrc/cuda/random/categorical_params.h"
#include "csrc/cuda/sort/sort_key.cuh"

namespace mydev::device {

constexpr int kSelectBits = 10;  // A bin for each thread.
constexpr int kShortlist = 2048;
constexpr uint32_t kKeyOfZero = 0x80000000, kKeyOfNan = ~0u;

MYDEV_INLINE uint32_t key_of_score(float score) {
  return sort_key(KeyOrder{kKeyOfZero, 0x7f800000, false}, __float_as_uint(score));
}

MYDEV_INLINE float score_of_key(uint32_t key) {
  return __uint_as_float(key >= kKeyOfZero ? key - kKeyOfZero : (kKeyOfZero - key) | kKeyOfZero);
}

// The least number of `bits` bits at which the weights, summed from the lowest number up, exceed limit_of(their total).
// `for_each(add)` calls add(number, weight) for this thread's items. Integer weights make the order of the sums moot.
template <class ForEach, class LimitOf>
MYDEV_INLINE uint64_t weighted_select(int bits, ForEach for_each, LimitOf limit_of) {
  // In halves, since shared memory has no quick 64-bit atomics.
  __shared__ uint32_t low_sums[kTruncateThreads], high_sums[kTruncateThreads];
  __shared__ uint64_t chosen, chosen_limit;
  uint64_t prefix = 0, limit = 0;
#pragma unroll 1
  for (int left = bits; left > 0; left -= kSelectBits) {
    const int width = ::min(left, kSelectBits), shift = left - width;
    low_sums[threadIdx.x] = high_sums[threadIdx.x] = 0;
    __syncthreads();
    for_each([&](uint64_t number, uint64_t weight) {
      if (number >> shift >> width != prefix || weight == 0) return;
      const unsigned bin = number >> shift & ((1u << width) - 1);
      const uint32_t low = weight, high = (weight >> 32) + (atomicAdd(low_sums + bin, low) > ~low);
      if (high != 0) atomicAdd(high_sums + bin, high);
    });
    __syncthreads();
    const uint64_t sum = uint64_t{high_sums[threadIdx.x]} << 32 | low_sums[threadIdx.x];
    const auto sums = block_scan<Sum<uint64_t>>(sum);
    if (left == bits) limit = limit_of(sums.total);
    if (sums.before <= limit && limit - sums.before < sum) {
      chosen = prefix << width | threadIdx.x;
      chosen_limit = limit - sums.before;
    }
    __syncthreads();
    prefix = chosen;
    limit = chosen_limit;
  }
  return prefix;
}

__global__ void __launch_bounds__(kTruncateThreads)
    truncate_logits(const float* logits, int64_t row_stride, int length, const Truncation rule, float* out) {
  __shared__ uint64_t shortlist[kShortlist];
  __shared__ unsigned listed;
  logits += blockIdx.x * row_stride;
  out += int64_t{blockIdx.x} * length;
  const int position_bits = 32 - __clz(length - 1);
  const auto key_of = [&](uint64_t rank) { return uint32_t(rank >> position_bits); };

  // Calls visit(rank, position, score) for this thread's elements.
  const auto for_each_element = [&](auto visit) {
    constexpr int kInFlight = 4;
#pragma unroll 1
    for (int first = threadIdx.x; first < length; first += kInFlight * kTruncateThreads) {
      float loaded[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) loaded[i] = logits[::min(first + i * kTruncateThreads, length - 1)];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int position = first + i * kTruncateThreads;
        const float score = loaded[i] / rule.temperature;
        if (position < length) visit(uint64_t{key_of_score(score)} << position_bits | position, position, score);
      }
    }
  };
  const auto kth_largest_key = [&](auto for_each) {
    return weighted_select(32, for_each, [&](uint64_t count) { return count - rule.top_k; });
  };

  if (threadIdx.x == 0) listed = 0;
  uint32_t own_largest = 0;
  for_each_element([&](uint64_t rank, int, float) { own_largest = ::max(own_largest, key_of(rank)); });
  const uint32_t largest = block_reduce<Max<uint32_t>>(own_largest);

  // The kth largest of the threads' largest is a floor for the row's, and few elements usually reach it.
  bool has_shortlist = false;
  if (rule.top_k < ::min(length, kTruncateThreads)) {
    const uint32_t floor = kth_largest_key([&](auto add) { add(own_largest, 1); });
    for_each_element([&](uint64_t rank, int, float) {
      if (key_of(rank) < floor) return;
      const unsigned slot = atomicAdd(&listed, 1u);
      if (slot < kShortlist) shortlist[slot] = rank;
    });
    __syncthreads();
    has_shortlist = listed <= kShortlist;
  }
  const auto for_each_candidate = [&](auto visit) {
    if (!has_shortlist) return for_each_element([&](uint64_t rank, int, float) { visit(rank); });
#pragma unroll 1
    for (unsigned slot = threadIdx.x; slot < listed; slot += kTruncateThreads) visit(shortlist[slot]);
  };

  uint64_t cut = 0;
  if (rule.top_k < length) {
    const uint64_t kth =
        kth_largest_key([&](auto add) { for_each_candidate([&](uint64_t rank) { add(key_of(rank), 1); }); });
    if (kth != kKeyOfNan) cut = kth << position_bits;  // Nothing is less than NaN.
  }
  // Otherwise the probabilities are NaN, which drop nothing.
  const float peak = score_of_key(largest);
  if (rule.dropped_share >= 0 && ::isfinite(peak)) {
    const float unit = uint64_t{1} << (62 - position_bits);
    const auto weigh = [&](auto add) {
      for_each_candidate([&](uint64_t rank) {
        if (rank >= cut) add(rank, uint64_t(::expf(score_of_key(key_of(rank)) - peak) * unit));
      });
    };
    cut = weighted_select(32 + position_bits, weigh,
                          [&](uint64_t total) { return ::min(uint64_t(rule.dropped_share * total), total - 1); });
  }
  for_each_element(
      [&](uint64_t rank, int position, float score) { out[position] = rank < cut ? lowest<float>() : score; });
}

}  // namespace mydev::device
