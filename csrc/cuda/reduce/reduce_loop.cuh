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

// One input of a thread. Groups go by vectors only if the first input is not broadcast within them.
template <class T, class Index, int kWidth, int kBatch, bool kIsFirst>
struct GroupReader {
  using Stored = Conditional<is_same<T, bool>, uint8_t, T>;
  using Words = Vector<uint32_t, sizeof(T) * kWidth / 4>;

  const Strided<Index>& operand;
  Index stride;  // Within a group.
  Index column_offset = 0;
  Index offsets[kBatch];
  // As they are in memory: to unpack one would be to wait for it.
  Words vectors[kBatch];
  Stored singles[kBatch];

  MYDEV_INLINE const Stored* source(int slot) const { return static_cast<const Stored*>(operand.data) + offsets[slot]; }
  MYDEV_INLINE bool is_broadcast() const { return !kIsFirst && stride == 0; }
  MYDEV_INLINE static Compute<T> converted(Stored stored) { return cast<Compute<T>>(cast<T>(stored)); }

  MYDEV_INLINE void fetch_vector(int slot, bool exists) {
    if (exists && is_broadcast()) singles[slot] = *source(slot);
    if (exists && !is_broadcast()) vectors[slot] = *reinterpret_cast<const Words*>(source(slot));
  }
  MYDEV_INLINE Compute<T> of_vector(int slot, int item) const {
    Stored stored;
    if constexpr (sizeof(T) < 4) {
      const uint32_t bits = vectors[slot][item * sizeof(T) / 4] >> (item * sizeof(T) % 4 * 8);
      memcpy(&stored, &bits, sizeof stored);
    } else {
      memcpy(&stored, &vectors[slot][item * sizeof(T) / 4], sizeof stored);
    }
    return is_broadcast() ? converted(singles[slot]) : converted(stored);
  }

  // The first `count` items. The others repeat the first.
  MYDEV_INLINE Vector<Compute<T>, kWidth> read_items(Index item_step, int count) const {
    Vector<Compute<T>, kWidth> items;
    items[0] = converted(*source(0));
#pragma unroll
    for (int i = 1; i < kWidth; ++i) {
      items[i] = stride != 0 && i < count ? converted(source(0)[i * item_step * stride]) : items[0];
    }
    return items;
  }
};

// With kAddsInBatches, an op's single input goes to its combiner's add() and not through map().
template <class Op, class... Readers>
static constexpr bool adds_in_batches = sizeof...(Readers) == 1 && requires { Op::kAddsInBatches; };

// Points the readers at kCount positions among the reduced elements.
template <class Index, int kCount, class... Readers>
MYDEV_INLINE void locate(const ReducePlan<Index>& plan, Vector<Index, kCount> positions, Readers&... readers) {
#pragma unroll
  for (int slot = 0; slot < kCount; ++slot) ((readers.offsets[slot] = readers.column_offset), ...);
  const auto advance = [&](int dim, auto coordinate_of) {
#pragma unroll
    for (int slot = 0; slot < kCount; ++slot) {
      const Index coordinate = coordinate_of(positions[slot]);
      ((readers.offsets[slot] += coordinate * readers.operand.strides[plan.kept.rank + dim]), ...);
    }
  };
#pragma unroll 1
  for (int dim = 0; dim < plan.reduced.rank - 1; ++dim) {
    advance(dim, [&](Index& position) { return plan.reduced.sizes[dim].split(position); });
  }
  advance(plan.reduced.rank - 1, [](Index position) { return position; });
}

// Takes up to kBatch steps, `spacing` apart. All of their loads are in flight before the first is used.
template <int kBatch, class Op, class Index, class Step, class State, int kWidth, class... Readers>
MYDEV_INLINE void accumulate_vectors(const ReducePlan<Index>& plan, const Op& op, Step step, Step spacing,
                                     State (&states)[kWidth], Readers... readers) {
  Vector<Index, kBatch> positions;
  int count = 0;
#pragma unroll
  for (int slot = 0; slot < kBatch; ++slot) {
    const bool exists = slot == 0 || step + slot * spacing < plan.steps;
    positions[slot] = exists ? (step + slot * spacing) * (plan.inner_is_kept ? 1 : kWidth) : 0;
    count += exists;
  }
  locate(plan, positions, readers...);
#pragma unroll
  for (int slot = 0; slot < kBatch; ++slot) (readers.fetch_vector(slot, slot == 0 || slot < count), ...);
  if constexpr (adds_in_batches<Op, Readers...>) {
    Op::Combiner::template add<kBatch, kWidth>(states, count,
                                               [&](int slot, int i) { return (readers.of_vector(slot, i), ...); });
  } else {
#pragma unroll
    for (int slot = 0; slot < kBatch; ++slot) {
      if (slot > 0 && slot >= count) break;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const Index position = positions[slot] + (plan.inner_is_kept ? 0 : i);
        states[i] = Op::Combiner::combine(states[i], op.map(position, readers.of_vector(slot, i)...));
      }
    }
  }
}

template <class Op, class Index, class State, int kWidth, class... Items>
MYDEV_INLINE void accumulate_items(const ReducePlan<Index>& plan, const Op& op, Index position, int count,
                                   State (&states)[kWidth], const Items&... items) {
  if constexpr (adds_in_batches<Op, Items...>) {
    if (plan.inner_is_kept) {
      Op::Combiner::template add<1, kWidth>(states, 1, [&](int, int i) { return (items[i], ...); });
    } else {
      Op::Combiner::template add<kWidth, 1>(states, count, [&](int i, int) { return (items[i], ...); });
    }
  } else {
    const Index position_step = plan.inner_is_kept ? 0 : plan.item_step;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (i >= count) break;
      states[i] = Op::Combiner::combine(states[i], op.map(position + i * position_step, items[i]...));
    }
  }
}

// Adds this thread's share of a column to `states`, one for each item of a group.
template <int kBatch, class Op, class Index, class State, int kWidth, class... Readers>
MYDEV_INLINE void accumulate_column(const ReducePlan<Index>& plan, const Op& op, Index column, int lane,
                                    State (&states)[kWidth], Readers... readers) {
  using Step = Conditional<sizeof(Index) == 4, uint32_t, uint64_t>;
  ItemGroup<Index> group(plan, column);
  plan.kept.for_each_coordinate(plan.inner_is_kept ? group.position : column, [&](int dim, Index coordinate) {
    ((readers.column_offset += coordinate * readers.operand.strides[dim]), ...);
  });
  const Step first = blockIdx.y * plan.depth + lane, spacing = gridDim.y * plan.depth;
  if (plan.by_vectors) {
#pragma unroll 1
    for (Step step = first; step < plan.steps; step += kBatch * spacing) {
      accumulate_vectors<kBatch>(plan, op, step, spacing, states, readers...);
    }
    return;
  }
#pragma unroll 1
  for (Step step = first; step < plan.steps; step += spacing) {
    if (!plan.inner_is_kept) group = ItemGroup<Index>(plan, step);
    const Index position = plan.inner_is_kept ? step : group.position;
    locate(plan, Vector<Index, 1>{position}, readers...);
    int count = 1;
#pragma unroll
    for (int i = 1; i < kWidth; ++i) count += group.has(plan, i);
    accumulate_items(plan, op, position, count, states, readers.read_items(plan.item_step, count)...);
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
    constexpr int kBatch = sizeof...(In) == 1 ? 4 : 2;
    const int inner_dim = plan.inner_is_kept ? 0 : plan.kept.rank;
    accumulate_column<kBatch>(
        plan, op, Index(column), lane, states,
        GroupReader<In, Index, kWidth, kBatch, kIn == 0>{plan.operands[kIn], plan.operands[kIn].strides[inner_dim]}...);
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
