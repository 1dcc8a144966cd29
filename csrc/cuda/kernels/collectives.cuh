// Reductions and scans across the threads of a warp or a block, with the combiners of combiners.cuh.
// Blocks are one-dimensional and whole warps, and all of their threads must make each call.
#pragma once

#include "csrc/cuda/kernels/combiners.cuh"

namespace mydev::device {

// Passes each 32-bit word of `value` through `shuffle`.
template <class T, class Shuffle>
MYDEV_INLINE T shuffle_words(T value, Shuffle shuffle) {
  uint32_t words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (uint32_t& word : words) word = shuffle(word);
  memcpy(&value, words, sizeof(T));
  return value;
}

// `lane` counts within each group of `lanes`, a power of two.
template <class T>
MYDEV_INLINE T shuffle_from(T value, int lane, int lanes = 32) {
  return shuffle_words(value, [&](uint32_t word) { return __shfl_sync(~0u, word, lane, lanes); });
}

// Combines each group of `lanes` neighbours, a power of two. All of a group get the same bits.
template <class Combiner>
MYDEV_INLINE typename Combiner::State warp_reduce(typename Combiner::State state, int lanes = 32) {
#pragma unroll 1
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    state = Combiner::combine(
        state, shuffle_words(state, [&](uint32_t word) { return __shfl_xor_sync(~0u, word, distance); }));
  }
  return shuffle_from(state, 0, lanes);
}

// The same for groups of any size that divides the block: a power of two, or a multiple of 32.
template <class Combiner>
MYDEV_INLINE typename Combiner::State block_reduce(typename Combiner::State state, int lanes = blockDim.x) {
  __shared__ typename Combiner::State of_warp[32];
  state = warp_reduce<Combiner>(state, lanes < 32 ? lanes : 32);
  if (lanes <= 32) return state;
  const unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32, warps = lanes / 32;
  __syncthreads();  // An earlier call may still be reading.
  if (lane == 0) of_warp[warp] = state;
  __syncthreads();
  return warp_reduce<Combiner>(lane < warps ? of_warp[warp - warp % warps + lane] : Combiner::identity());
}

template <class State>
struct Scanned {
  State before;  // All earlier threads of the sequence, without this one.
  State total;
};

// Each group of `lanes` neighbours holds `stride` interleaved sequences. Both are powers of two, at most 32.
template <class Combiner>
MYDEV_INLINE Scanned<typename Combiner::State> warp_scan(typename Combiner::State state, int lanes = 32,
                                                         int stride = 1) {
  const int lane = threadIdx.x & (lanes - 1);
#pragma unroll 1
  for (int distance = stride; distance < lanes; distance *= 2) {
    const auto earlier = shuffle_from(state, lane - distance, lanes);
    if (lane >= distance) state = Combiner::combine(earlier, state);
  }
  const auto before = shuffle_from(state, lane - stride, lanes);
  return {lane >= stride ? before : Combiner::identity(), shuffle_from(state, lane | (lanes - stride), lanes)};
}

// The same for groups as block_reduce takes them. kSlots is at least the block's warps times `stride`.
template <class Combiner, int kSlots = 32>
MYDEV_INLINE Scanned<typename Combiner::State> block_scan(typename Combiner::State state, int lanes = blockDim.x,
                                                          int stride = 1) {
  __shared__ typename Combiner::State of_warp[kSlots];
  const auto in_warp = warp_scan<Combiner>(state, lanes < 32 ? lanes : 32, stride);
  if (lanes <= 32) return in_warp;
  const unsigned warp = threadIdx.x / 32, warps = lanes / 32, sequence = threadIdx.x & (stride - 1);
  __syncthreads();  // An earlier call may still be reading.
  if (threadIdx.x % 32 < stride) of_warp[warp * stride + sequence] = in_warp.total;
  __syncthreads();
  auto before = Combiner::identity(), total = before;
#pragma unroll 1
  for (unsigned other = warp - warp % warps, end = other + warps; other < end; ++other) {
    if (other == warp) before = total;
    total = Combiner::combine(total, of_warp[other * stride + sequence]);
  }
  return {Combiner::combine(before, in_warp.before), total};
}

}  // namespace mydev::device
