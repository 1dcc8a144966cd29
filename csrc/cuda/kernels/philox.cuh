// Philox4x32-10 (Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3"), with cuRAND's layout of the counter.
// Name subsequences after elements, never after threads of a grid, so that results do not depend on the card.
#pragma once

#include "csrc/cuda/kernels/math.cuh"
#include "csrc/cuda/kernels/memory.cuh"
#include "csrc/cuda/kernels/philox_params.h"

namespace mydev::device {

using RandomWords = Vector<uint32_t, 4>;

// Block number `block` of a subsequence: four draws.
MYDEV_INLINE RandomWords philox(uint64_t seed, uint64_t subsequence, uint64_t block) {
  RandomWords words{{uint32_t(block), uint32_t(block >> 32), uint32_t(subsequence), uint32_t(subsequence >> 32)}};
  uint32_t low_key = uint32_t(seed);
  uint32_t high_key = uint32_t(seed >> 32);
#pragma unroll
  for (int i = 0; i < 10; ++i, low_key += 0x9E3779B9u, high_key += 0xBB67AE85u) {
    const uint64_t a = uint64_t{words[0]} * 0xD2511F53u;
    const uint64_t b = uint64_t{words[2]} * 0xCD9E8D57u;
    words = {
        {uint32_t(b >> 32) ^ words[1] ^ low_key, uint32_t(b), uint32_t(a >> 32) ^ words[3] ^ high_key, uint32_t(a)}};
  }
  return words;
}

// The same, counting blocks from the state's offset.
MYDEV_INLINE RandomWords philox(const PhiloxState& state, uint64_t subsequence, uint64_t block = 0) {
  const uint64_t seed = state.replayed ? state.replayed[0] : state.seed;
  const uint64_t offset = state.offset + (state.replayed ? state.replayed[1] : 0);
  return philox(seed, subsequence, offset / 4 + block);
}

MYDEV_INLINE uint64_t join_words(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

// In [0, 1).
MYDEV_INLINE float to_uniform(uint32_t bits) { return (bits >> 8) * 0x1p-24f; }
MYDEV_INLINE double to_uniform(uint64_t bits) { return (bits >> 11) * 0x1p-53; }

// In (0, 1), for logarithms. Floats are finer near zero, which lengthens the tails of what is made from them.
MYDEV_INLINE float to_open_uniform(uint32_t bits) { return ::fminf(bits * 0x1p-32f + 0x1p-33f, 1 - 0x1p-24f); }
MYDEV_INLINE double to_open_uniform(uint64_t bits) { return ((bits >> 11) | 1) * 0x1p-53; }

// Two independent standard normals, by Box and Muller.
template <class Bits>
MYDEV_INLINE auto to_normals(Bits first, Bits second) {
  using T = decltype(to_uniform(first));
  const T radius = sqrt(-2 * log(to_open_uniform(first)));
  T sine, cosine;
  ::sincospi(2 * to_uniform(second), &sine, &cosine);
  return Vector<T, 2>{{radius * cosine, radius * sine}};
}

// The bits that one float or double is made from.
template <class T>
using BitsFor = Conditional<sizeof(T) == 8, uint64_t, uint32_t>;

// One subsequence, for samplers that do not know how many numbers they will need.
class RandomStream {
 public:
  MYDEV_INLINE RandomStream(const PhiloxState& state, uint64_t subsequence)
      : state_(state), subsequence_(subsequence) {}

  // Each takes one block.
  template <class T>
  MYDEV_INLINE Vector<T, 2> open_uniforms() {
    const auto bits = next<BitsFor<T>>();
    return {{to_open_uniform(bits[0]), to_open_uniform(bits[1])}};
  }
  template <class T>
  MYDEV_INLINE T uniform() {
    return to_uniform(next<BitsFor<T>>()[0]);
  }
  template <class T>
  MYDEV_INLINE T normal() {
    const auto bits = next<BitsFor<T>>();
    return to_normals(bits[0], bits[1])[0];
  }

 private:
  template <class Bits>
  MYDEV_INLINE Vector<Bits, 2> next() {
    const RandomWords words = philox(state_, subsequence_, block_++);
    return {{Bits(join_words(words[0], words[1])), Bits(join_words(words[2], words[3]))}};
  }

  const PhiloxState& state_;
  uint64_t subsequence_;
  uint32_t block_ = 0;
};

// Inductor's ops: a seed for each tensor, and the index of an element in it.
MYDEV_INLINE float rand(uint64_t seed, uint64_t index) { return to_uniform(philox(seed, index, 0)[0]); }

MYDEV_INLINE float randn(uint64_t seed, uint64_t index) {
  const RandomWords words = philox(seed, index, 0);
  return to_normals(words[0], words[1])[0];
}

MYDEV_INLINE int64_t randint64(uint64_t seed, uint64_t index, int64_t low, int64_t high) {
  const RandomWords words = philox(seed, index, 0);
  return low + __umul64hi(join_words(words[0], words[1]), uint64_t(high) - uint64_t(low));
}

}  // namespace mydev::device
