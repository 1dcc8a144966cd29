// Picks the vector operations that this file is being compiled for, and builds on them.
//
// Code under MYDEV_SIMD calls no inline function from outside it, not even std::min: the linker could keep this copy,
// with its wide instructions, for the whole library.
#pragma once

#include "csrc/host/kernels/vector_kernels.h"

// Arrays of vectors stay in registers only if the loops over them are unrolled.
#define MYDEV_UNROLL _Pragma("GCC unroll 32")

#ifdef __AVX512F__
#include "csrc/host/kernels/simd_avx512.h"
#else
#include "csrc/host/kernels/simd_avx2.h"
#endif

namespace mydev::host::MYDEV_SIMD {

inline constexpr int kPanelWidth = kTileVectors * kLanes;

inline int64_t Min(int64_t a, int64_t b) { return a < b ? a : b; }
inline int ClampToLanes(int64_t lane) { return lane < 0 ? 0 : static_cast<int>(Min(lane, kLanes)); }
inline Mask FirstLanes(int64_t count) { return Lanes(0, ClampToLanes(count)); }

using IntVec = int32_t __attribute__((vector_size(sizeof(Vec))));

inline IntVec LaneNumbers() {
  IntVec numbers = {};
  MYDEV_UNROLL for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// GCC takes a function that only prefetches to do nothing, and drops calls that it has yet to inline.
[[gnu::always_inline]] inline void PrefetchToL1(const float* address) { __builtin_prefetch(address, 0, 3); }
[[gnu::always_inline]] inline void PrefetchToL2(const float* address) { __builtin_prefetch(address, 0, 2); }

// Masked stores are slow on some processors, so whole vectors avoid them.
inline void StoreFirst(float* to, Vec value, int64_t count) {
  if (count >= kLanes) {
    Store(to, value);
  } else {
    Store(to, value, FirstLanes(count));
  }
}

// One vector of a row. The last may be short.
template <bool kWhole>
struct Chunk {
  int64_t start;
  int size;

  Vec Read(const float* row) const { return kWhole ? Load(row + start) : Load(row + start, FirstLanes(size)); }
  void Write(float* row, Vec value) const { StoreFirst(row + start, value, kWhole ? kLanes : size); }
  // Puts `filler` in the lanes past the end of the row.
  Vec Pad(Vec value, float filler) const { return kWhole ? value : LaneNumbers() < size ? value : Broadcast(filler); }
};

template <class Body>
[[gnu::always_inline]] inline void ForEachChunk(int64_t size, Body body) {
  int64_t start = 0;
  for (; start + kLanes <= size; start += kLanes) body(Chunk<true>{start, kLanes});
  if (start < size) body(Chunk<false>{start, static_cast<int>(size - start)});
}

// Loads from[lane * kStep] for lanes [first, last), and touches nothing outside them.
template <int kStep>
class StridedLoad {
 public:
  StridedLoad(int first, int last)
      : low_(Lanes(ClampToLanes(first * kStep), ClampToLanes((last - 1) * kStep + 1))),
        high_(Lanes(ClampToLanes(first * kStep - kLanes), ClampToLanes((last - 1) * kStep + 1 - kLanes))) {}

  Vec operator()(const float* from) const {
    static_assert(kStep == 1 || kStep == 2);
    return kStep == 1 ? Load(from, low_) : EvenLanes(Load(from, low_), Load(from + kLanes, high_));
  }

 private:
  Mask low_;
  Mask high_;
};

}  // namespace mydev::host::MYDEV_SIMD
