// The elementwise loop for a transposed operand that vectors do not suit. A block turns a tile of it in shared memory,
// so that every access runs along memory.
#pragma once

#include "csrc/cuda/pointwise/elementwise.cuh"

namespace mydev::device {

// A word for each element, whatever its size, so that odd strides meet no bank twice.
MYDEV_INLINE uint32_t* turned_cells() {
  extern __shared__ uint32_t cells_of_tile[];
  return cells_of_tile;
}

// The element that slot number `slot` takes, when lines lie along `kDim`.
template <int kDim>
struct TilePlace {
  int coordinates[2];
  bool exists;

  template <class T, class Index>
  MYDEV_INLINE TilePlace(const TileSide& side, const int (&extent)[2], int slot, const T* corner, Index line_stride) {
    int along = side.slots.split(slot);
    if (side.slots.divisor > side.length) {
      const uint32_t start = reinterpret_cast<uint64_t>(corner) / sizeof(T) + uint32_t(slot) * uint32_t(line_stride);
      along -= start % (kSectorBytes / sizeof(T));
    }
    coordinates[kDim] = along;
    coordinates[1 - kDim] = slot;
    exists = along >= 0 && along < extent[kDim] && slot < extent[1 - kDim];
  }
  MYDEV_INLINE int cell(const TileSide (&sides)[2]) const {
    return coordinates[0] * sides[0].cell_stride + coordinates[1] * sides[1].cell_stride;
  }
};

template <class T, class Common>
struct Turned : StridedOperand {
  template <class Index, int kWidth>
  struct Cursor : StridedCursor<Index> {
    int cell = 0;

    MYDEV_INLINE void stage(const TileSide (&sides)[2], const int (&extent)[2]) const {
      using Bits = Conditional<sizeof(T) == 4, uint32_t, Conditional<sizeof(T) == 2, uint16_t, uint8_t>>;
      constexpr int kInFlight = 4;
      const T* const corner = this->template address<T>();
      const Index line_stride = this->operand.strides[0];
#pragma unroll 1
      for (int first = threadIdx.x; first < extent[0] * sides[1].slots.divisor; first += kInFlight * kTurningThreads) {
        uint32_t bits[kInFlight];
        int cells[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const TilePlace<1> place(sides[1], extent, first + i * kTurningThreads, corner, line_stride);
          cells[i] = place.exists ? place.cell(sides) : -1;
          if (!place.exists) continue;
          const T* source = corner + (place.coordinates[0] * line_stride + place.coordinates[1]);
          bits[i] = *reinterpret_cast<const Bits*>(source);
        }
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          if (cells[i] >= 0) turned_cells()[cells[i]] = bits[i];
        }
      }
    }
    MYDEV_INLINE Compute<Common> get(int) const {
      const uint32_t word = turned_cells()[cell];
      Conditional<is_same<T, bool>, uint8_t, T> stored;
      memcpy(&stored, &word, sizeof stored);
      return cast<Compute<Common>>(cast<Common>(cast<T>(stored)));
    }
  };
};

template <class Cursor>
static constexpr bool is_turned = requires(Cursor cursor) { cursor.cell; };

template <class Function, class Index, class... Cursors>
MYDEV_INLINE void map_place(const TurningPlan<Index>& plan, const TilePlace<0>& place, Cursors... cursors) {
  const auto move = [&]<class Cursor>(Cursor& cursor) {
    if constexpr (is_turned<Cursor>) {
      cursor.cell = place.cell(plan.sides);
    } else {
      cursor.advance(0, place.coordinates[0]);
      cursor.advance(1, place.coordinates[1]);
      cursor.load(-1);
    }
  };
  (move(cursors), ...);
  Function::call(cursors.get(0)...);
  (cursors.store(), ...);
}

template <class Function, class Index, class Result, class... Cursors>
MYDEV_INLINE void map_tile(const TurningPlan<Index>& plan, Result result, Cursors... cursors) {
  int extent[2];
  plan.tiles.for_each_coordinate(blockIdx.x, [&](int dim, Index coordinate) {
    const auto enter = [&](int side) {
      coordinate *= plan.sides[side].length;
      const Index left = plan.sizes[side] - coordinate;
      extent[side] = left < plan.sides[side].length ? left : plan.sides[side].length;
    };
    if (dim == 0) enter(0);
    if (dim == 1) enter(1);
    result.advance(dim, coordinate);
    (cursors.advance(dim, coordinate), ...);
  });
  const auto stage = [&]<class Cursor>(const Cursor& cursor) {
    if constexpr (is_turned<Cursor>) cursor.stage(plan.sides, extent);
  };
  (stage(cursors), ...);
  __syncthreads();
#pragma unroll 1
  for (int slot = threadIdx.x; slot < extent[1] * plan.sides[0].slots.divisor; slot += kTurningThreads) {
    const TilePlace<0> place(plan.sides[0], extent, slot, result.target(), result.operand.strides[1]);
    if (place.exists) map_place<Function>(plan, place, result, cursors...);
  }
}

// The first operand is a result, and one other is Turned.
template <class Function, class Index, class... Operands>
__global__ void __launch_bounds__(kTurningThreads)
    elementwise_turning(const __grid_constant__ TurningPlan<Index> plan,
                        const __grid_constant__ typename Operands::template Parameter<Index>... operands) {
  map_tile<Function>(plan, typename Operands::template Cursor<Index, 1>{operands}...);
}

}  // namespace mydev::device
