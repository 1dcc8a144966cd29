// The one scan loop, and its ops. An op has a Combiner, a map() like a reduction's, and a store() for a piece of
// states.
#pragma once

#include "csrc/cuda/kernels/collectives.cuh"
#include "csrc/cuda/kernels/errors.cuh"
#include "csrc/cuda/kernels/pieces.cuh"
#include "csrc/cuda/reduce/scan_params.h"

namespace mydev::device {

template <class Op, class T, int kWidth, int kStateBytes>
__global__ void __launch_bounds__(kScanThreads)
    scan(const __grid_constant__ ScanPlan plan, const __grid_constant__ Op op, const T* input) {
  using Combiner = typename Op::Combiner;
  using State = typename Combiner::State;
  static_assert(sizeof(State) <= kStateBytes, "DeviceOp::state_bytes is too small");

  const int team_size = plan.depth * plan.width;
  const int64_t team = int64_t{blockIdx.x} * (blockDim.x / team_size) + threadIdx.x / team_size;
  const int lane = (threadIdx.x & (team_size - 1)) / plan.width;
  const int64_t outer = team / plan.teams_across;
  const int64_t column = (team - outer * plan.teams_across) * plan.width + (threadIdx.x & (plan.width - 1));
  const bool exists = team < plan.teams && column < plan.inner;
  const int64_t start = outer * plan.length * plan.inner + column;
  State* const totals = static_cast<State*>(plan.totals) + (outer * plan.inner + column) * gridDim.y;

  State carry = Combiner::identity();
  if (blockIdx.y > 0 && !plan.totals_only) {
#pragma unroll 1
    for (int i = lane; exists && i < blockIdx.y; i += plan.depth) carry = Combiner::combine(carry, totals[i]);
    carry = block_scan<Combiner, kScanThreads>(carry, team_size, plan.width).total;
  }

  const int64_t begin = blockIdx.y * plan.segment_length;
  const int64_t end = ::min(plan.length, begin + plan.segment_length);
#pragma unroll 1
  for (int64_t tile = begin; tile < end; tile += plan.depth * kWidth) {
    const RunPiece<kWidth> piece(tile + lane * kWidth, exists ? end : 0);
    const auto values = piece.template read<Compute<T>>(input + start, plan.inner);
    State states[kWidth];
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      states[i] = piece.has(i) ? op.map(piece.first + i, values[i]) : Combiner::identity();
      if (i > 0) states[i] = piece.has(i) ? Combiner::combine(states[i - 1], states[i]) : states[i - 1];
    }
    const auto scanned = block_scan<Combiner, kScanThreads>(states[kWidth - 1], team_size, plan.width);
    const State before = Combiner::combine(carry, scanned.before);
    carry = Combiner::combine(carry, scanned.total);
    if (plan.totals_only) continue;
#pragma unroll
    for (State& state : states) state = Combiner::combine(before, state);
    op.store(piece, start, plan.inner, states, values);
  }
  if (plan.totals_only && exists && lane == 0) totals[blockIdx.y] = carry;
}

// Elements are converted to T first.
template <class T, class Combining>
struct CumulativeOp : ScanOutputs {
  using Combiner = Combining;
  using State = typename Combiner::State;

  MYDEV_INLINE State map(int64_t, auto x) const { return cast<State>(cast<T>(x)); }
  template <int kWidth>
  MYDEV_INLINE void store(const RunPiece<kWidth>& piece, int64_t start, int64_t stride, const State (&states)[kWidth],
                          const auto&) const {
    Vector<State, kWidth> results;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) results[i] = states[i];
    piece.write(static_cast<T*>(values) + start, results, stride);
  }
};

template <class T, bool kLargest>
struct CumulativeExtremeOp : ScanOutputs {
  using Combiner = ArgExtreme<Compute<T>, kLargest, /*kLast=*/true>;
  using State = typename Combiner::State;

  MYDEV_INLINE State map(int64_t position, Compute<T> x) const { return {x, position}; }
  template <int kWidth>
  MYDEV_INLINE void store(const RunPiece<kWidth>& piece, int64_t start, int64_t stride, const State (&states)[kWidth],
                          const auto&) const {
    Vector<Compute<T>, kWidth> extremes;
    Vector<int64_t, kWidth> positions;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      extremes[i] = states[i].value;
      positions[i] = states[i].index;
    }
    piece.write(static_cast<T*>(values) + start, extremes, stride);
    piece.write(indices + start, positions, stride);
  }
};

// Calls Action::apply(params, position, place in the list) for each element that is not zero.
template <class Action>
struct SelectionOp : SelectionParams {
  using Combiner = Sum<int64_t>;

  MYDEV_INLINE int64_t map(int64_t, auto x) const { return cast<bool>(x); }
  template <int kWidth>
  MYDEV_INLINE void store(const RunPiece<kWidth>& piece, int64_t, int64_t, const int64_t (&counts)[kWidth],
                          const auto& mask) const {
    if (too_short.log && counts[kWidth - 1] > capacity) report_error(too_short, capacity);
    uint32_t selected = 0;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) selected |= uint32_t{cast<bool>(mask[i])} << i;
#pragma unroll 1
    for (int64_t place = counts[kWidth - 1] - __popc(selected); selected != 0 && place < capacity; ++place) {
      Action::apply(*this, piece.first + __ffs(selected) - 1, place);
      selected &= selected - 1;
    }
  }
};

struct ListCoordinates {
  MYDEV_INLINE static void apply(const SelectionParams& params, int64_t position, int64_t place) {
    int64_t* row = static_cast<int64_t*>(params.list) + place * params.list_strides[0];
    params.shape.for_each_coordinate(position, [&](int dim, int64_t coordinate) {
      row[(params.shape.rank - 1 - dim) * params.list_strides[1]] = coordinate;
    });
  }
};

template <class T, bool kToList>
struct MoveSelected {
  MYDEV_INLINE static void apply(const SelectionParams& params, int64_t position, int64_t place) {
    T* listed = static_cast<T*>(params.list) + place * params.list_strides[0];
    T* element = static_cast<T*>(params.tensor.data) + offset_of(params.shape, params.tensor, position);
    *(kToList ? listed : element) = *(kToList ? element : listed);
  }
};

}  // namespace mydev::device
