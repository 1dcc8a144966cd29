// The frame of the kernels that torch.compile generates (python/torch_mydev/compile/cuda).
#pragma once

#include "csrc/cuda/kernels/atomic.cuh"
#include "csrc/cuda/kernels/errors.cuh"
#include "csrc/cuda/kernels/math.cuh"
#include "csrc/cuda/kernels/memory.cuh"
#include "csrc/cuda/kernels/teams.cuh"

namespace mydev::device {

constexpr int kGeneratedThreads = kTeamBlockThreads;

// Calls body<kWidth>(first element) for this thread's share of block number `block`. Where vectors will not do, the
// thread takes as many single elements, spaced so that accesses still coalesce.
template <int kWidth, bool kAligned, class Index, class Body>
MYDEV_INLINE void for_each_group(uint32_t block, Index count, bool divisible, Body body) {
  constexpr int kPerBlock = kGeneratedThreads * kWidth;
  const Index first = Index(block) * kPerBlock;
  const int here = count - first < kPerBlock ? count - first : kPerBlock;
  const int thread = threadIdx.x;
  if constexpr (kAligned) {
    if (divisible && (count % kWidth == 0 || here == kPerBlock)) {
      if (thread * kWidth < here) body.template operator()<kWidth>(first + thread * kWidth);
      return;
    }
  }
#pragma unroll 1
  for (int i = thread; i < here; i += kGeneratedThreads) body.template operator()<1>(first + i);
}

// Calls body<kWidth>(), or body<1>() where vectors will not do.
template <int kWidth, bool kAligned, class Body>
MYDEV_INLINE void with_width(bool divisible, Body body) {
  if constexpr (kAligned) {
    if (divisible) return body.template operator()<kWidth>();
  }
  body.template operator()<1>();
}

// Calls body(position) along a row. Within a batch there is no test, so the compiler issues all of its loads first.
// Positions are unsigned, so that the last step cannot overflow.
template <int kBatch, class Position, class Body>
MYDEV_INLINE void for_each_step(Position next, Position end, Position spacing, Body body) {
  if constexpr (kBatch > 1) {
#pragma unroll 1
    for (; next + (kBatch - 1) * spacing < end; next += kBatch * spacing) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) body(next + i * spacing);
    }
  }
#pragma unroll 1
  for (; next < end; next += spacing) body(next);
}

// What a thread has combined of each of its rows.
template <class Combiner, int kRows>
struct Totals {
  typename Combiner::State states[kRows];

  MYDEV_INLINE Totals() {
#pragma unroll
    for (auto& state : states) state = Combiner::identity();
  }
  MYDEV_INLINE auto& operator[](int row) { return states[row]; }

  // A group's lanes are either the rows, or all of the one row.
  template <class T, int kWidth>
  MYDEV_INLINE void add(const T (&lanes)[kWidth]) {
    Combiner::template add<kWidth / kRows, kRows>(states, kWidth / kRows,
                                                  [&](int i, int row) { return lanes[i + row]; });
  }

  template <class Team>
  MYDEV_INLINE void reduce(const Team& team) {
#pragma unroll
    for (auto& state : states) state = team.template reduce<Combiner>(state);
  }
};

template <class T, class From>
MYDEV_INLINE void store(T* target, From value) {
  *target = cast<T>(value);
}

// An index that is too negative stays as it is, for the error to show.
MYDEV_INLINE int64_t wrapped(int64_t index, int64_t size) { return index < 0 && index >= -size ? index + size : index; }

MYDEV_INLINE bool check(bool condition, const ErrorSink& sink) {
  if (!condition) report_error(sink);
  return condition;
}

template <class T>
MYDEV_INLINE T mantissa_of(T x) {
  int32_t exponent;
  return frexp(x, exponent);
}

template <class T>
MYDEV_INLINE int32_t exponent_of(T x) {
  int32_t exponent;
  frexp(x, exponent);
  return exponent;
}

}  // namespace mydev::device
