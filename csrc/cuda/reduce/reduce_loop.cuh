// The one reduction loop. csrc/cuda/reduce/reduce_loop.h describes it from the caller's side.
#pragma once

#include "csrc/cuda/kernels/collectives.cuh"
#include "csrc/cuda/kernels/memory.cuh"
#include "csrc/cuda/reduce/reduce_params.h"

namespace mydev::device {

// Operand number kSlot of the plan, with elements of T.
template <int kSlot, class T>
struct Slot {};

template <class... Slots>
struct SlotList {};

// Does nothing for an absent output.
template <class T, class Value>
MYDEV_INLINE void store_result(T* target, Value value) {
  if (target) *target = cast<T>(value);
}

template <class Index>
struct ItemGroup {
  Index position;    // Of its first item, among the kept or the reduced elements.
  Index coordinate;  // Of its first item, in the innermost dimension.

  MYDEV_INLINE ItemGroup(const ReducePlan<Index>& plan, Index number) {
    coordinate = plan.groups.split(number) * plan.group_step;
    position = number * plan.inner_size + coordinate;
  }
  MYDEV_INLINE bool has(const ReducePlan<Index>& plan, int item) const {
    return item * plan.item_step < plan.inner_size - coordinate;
  }
};

template <class T, class Index, int kWidth>
struct GroupReader {
  const Strided<Index>& operand;
  Index column_offset = 0;
  Index offset = 0;
  Vector<Compute<T>, kWidth> values = {};

  MYDEV_INLINE void load(const ReducePlan<Index>& plan, const ItemGroup<Index>& group) {
    const T* source = static_cast<const T*>(operand.data) + offset;
    const Index stride = operand.strides[plan.inner_is_kept ? 0 : plan.kept.rank];
    if (plan.by_vectors && stride != 0) {
      values = load_vector<Compute<T>, kWidth>(source);
      return;
    }
    values[0] = device::load(source);
#pragma unroll
    for (int i = 1; i < kWidth; ++i) {
      values[i] = stride != 0 && group.has(plan, i) ? device::load(source + i * plan.item_step * stride) : values[0];
    }
  }
};

// Adds this thread's share of a column to `states`, one for each item of a group.
template <class Op, class Index, class State, int kWidth, class... Readers>
MYDEV_INLINE void accumulate_column(const ReducePlan<Index>& plan, const Op& op, Index column, int lane,
                                    State (&states)[kWidth], Readers... readers) {
  using Unsigned = Conditional<sizeof(Index) == 4, uint32_t, uint64_t>;
  ItemGroup<Index> group(plan, column);
  plan.kept.for_each_coordinate(plan.inner_is_kept ? group.position : column, [&](int dim, Index coordinate) {
    ((readers.column_offset += coordinate * readers.operand.strides[dim]), ...);
  });
#pragma unroll 1
  for (Unsigned step = blockIdx.y * plan.depth + lane; step < plan.steps; step += gridDim.y * plan.depth) {
    if (!plan.inner_is_kept) group = ItemGroup<Index>(plan, step);
    const Index position = plan.inner_is_kept ? step : group.position;
    const Index position_step = plan.inner_is_kept ? 0 : plan.item_step;
    ((readers.offset = readers.column_offset), ...);
    plan.reduced.for_each_coordinate(position, [&](int dim, Index coordinate) {
      ((readers.offset += coordinate * readers.operand.strides[plan.kept.rank + dim]), ...);
    });
    (readers.load(plan, group), ...);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (!group.has(plan, i)) break;
      states[i] = Op::Combiner::combine(states[i], op.map(position + i * position_step, readers.values[i]...));
    }
  }
}

template <class T, class Index>
MYDEV_INLINE T* output_address(const ReducePlan<Index>& plan, int slot, Index position) {
  const Strided<Index>& operand = plan.operands[slot];
  return operand.data ? static_cast<T*>(operand.data) + offset_of(plan.kept, operand, position) : nullptr;
}

// A pair of values moves in one access. Taken singly, neighbouring threads' pairs would meet in the same banks.
template <class State>
struct alignas(sizeof(State) == 8 || sizeof(State) == 16 ? sizeof(State) : alignof(State)) SharedCell {
  State state;
};

template <int kWidth, class Op, class Index, int... kIn, class... In, int... kOut, class... Out>
MYDEV_INLINE void reduce_block(const ReducePlan<Index>& plan, const Op& op, SlotList<Slot<kIn, In>...>,
                               SlotList<Slot<kOut, Out>...>) {
  using Combiner = typename Op::Combiner;
  using State = typename Combiner::State;
  extern __shared__ Vector<char, 16> reduce_tile[];
  State* const partials = static_cast<State*>(plan.partials);

  // Threads that are neighbours follow the innermost dimension.
  const unsigned width = blockDim.x / plan.depth;
  const int lane = plan.inner_is_kept ? threadIdx.x / width : threadIdx.x & (plan.depth - 1);
  const int64_t first_column = int64_t{blockIdx.x} * width;
  const int64_t column = first_column + (plan.inner_is_kept ? threadIdx.x & (width - 1) : threadIdx.x / plan.depth);

  State states[kWidth];
#pragma unroll
  for (State& state : states) state = Combiner::identity();
  if (column < plan.columns && plan.merging) {
#pragma unroll 1
    for (int step = lane; step < plan.steps; step += plan.depth) {
      states[0] = Combiner::combine(states[0], partials[column * plan.steps + step]);
    }
  } else if (column < plan.columns) {
    accumulate_column(plan, op, Index(column), lane, states, GroupReader<In, Index, kWidth>{plan.operands[kIn]}...);
  }

  const auto emit = [&](Index position, State state) {
    if (gridDim.y > 1) {
      partials[int64_t{position} * gridDim.y + blockIdx.y] = state;
    } else {
      op.finish(state, output_address<Out>(plan, kOut, position)...);
    }
  };
  if (!plan.inner_is_kept) {
#pragma unroll
    for (int i = 1; i < kWidth; ++i) states[0] = Combiner::combine(states[0], states[i]);
    const State state = block_reduce<Combiner>(states[0], plan.depth);
    if (lane == 0 && column < plan.columns) emit(column, state);
    return;
  }

  // A line for each item. The padding puts the items of neighbouring groups in different banks.
  using Cell = SharedCell<State>;
  Cell* const tile = reinterpret_cast<Cell*>(reduce_tile);
  const unsigned pitch = blockDim.x + (alignof(Cell) > 4 ? 128 / alignof(Cell) : 32) / kWidth;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) tile[i * pitch + threadIdx.x] = {states[i]};
  __syncthreads();
#pragma unroll 1
  for (unsigned half = blockDim.x / 2; half >= width; half /= 2) {
#pragma unroll 1
    for (unsigned i = threadIdx.x; threadIdx.x < half && i < kWidth * pitch; i += pitch) {
      tile[i] = {Combiner::combine(tile[i].state, tile[i + half].state)};
    }
    __syncthreads();
  }
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < width * kWidth; i += blockDim.x) {
    const unsigned number = plan.by_vectors ? i / kWidth : i & (width - 1);
    const int item = plan.by_vectors ? i % kWidth : i / width;
    if (first_column + number >= plan.columns) continue;
    const ItemGroup<Index> group(plan, first_column + number);
    if (group.has(plan, item)) emit(group.position + item * plan.item_step, tile[item * pitch + number].state);
  }
}

template <class Op, class Index, int kWidth, int kStateBytes, class Inputs, class Outputs>
__global__ void __launch_bounds__(kReduceThreads)
    reduce(const __grid_constant__ ReducePlan<Index> plan, const __grid_constant__ Op op) {
  static_assert(sizeof(typename Op::Combiner::State) <= kStateBytes, "DeviceOp::state_bytes is too small");
  reduce_block<kWidth>(plan, op, Inputs{}, Outputs{});
}

}  // namespace mydev::device
