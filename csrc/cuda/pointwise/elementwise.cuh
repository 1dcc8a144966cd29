// The one elementwise loop. csrc/cuda/pointwise/elementwise.h describes it from the caller's side.
//
// Each kind of operand has a kernel parameter, and a cursor that follows kWidth neighbouring elements: it advances to
// them, loads, hands each to the function, and stores.
#pragma once

#include "csrc/cuda/kernels/memory.cuh"
#include "csrc/cuda/pointwise/elementwise_params.h"

namespace mydev::device {

template <class Index>
struct StridedCursor {
  const Strided<Index>& operand;
  Index offset = 0;

  MYDEV_INLINE StridedCursor(const Strided<Index>& operand) : operand(operand) {}
  MYDEV_INLINE void advance(int dim, Index coordinate) { offset += coordinate * operand.strides[dim]; }
  MYDEV_INLINE void load(int) {}
  MYDEV_INLINE void store() {}

  template <class T>
  MYDEV_INLINE T* address() const {
    return static_cast<T*>(operand.data) + offset;
  }
};

struct StridedOperand {
  template <class Index>
  using Parameter = Strided<Index>;
};

// Elements of T, promoted to Common.
template <class T, class Common>
struct Read : StridedOperand {
  template <class Index, int kWidth>
  struct Cursor : StridedCursor<Index> {
    Vector<Common, kWidth> values;

    // `moved_dim` is the dimension that has advanced since the last load, or -1 for the first.
    MYDEV_INLINE void load(int moved_dim) {
      if (moved_dim >= 0 && this->operand.strides[moved_dim] == 0) return;
      const T* source = this->template address<T>();
      const Index stride = this->operand.strides[0];
      if (kWidth == 1 || stride == 1) {
        values = load_vector<Common, kWidth>(source);
        return;
      }
      values[0] = load_vector<Common, 1>(source)[0];
#pragma unroll
      for (int i = 1; i < kWidth; ++i) values[i] = values[0];
      if (stride == 0) return;
#pragma unroll
      for (int i = 1; i < kWidth; ++i) values[i] = load_vector<Common, 1>(source + i * stride)[0];
    }
    MYDEV_INLINE Compute<Common> get(int i) const { return cast<Compute<Common>>(values[i]); }
  };
};

template <class T>
struct Write : StridedOperand {
  template <class Index, int kWidth>
  struct Cursor : StridedCursor<Index> {
    Vector<Compute<T>, kWidth> values;

    MYDEV_INLINE Compute<T>& get(int i) { return values[i]; }
    MYDEV_INLINE T* target() const { return this->template address<T>(); }
    MYDEV_INLINE void store() { store_vector(target(), values); }
  };
};

template <class T>
struct AddressOf : StridedOperand {
  template <class Index, int kWidth>
  struct Cursor : StridedCursor<Index> {
    MYDEV_INLINE T* get(int i) const { return this->template address<T>() + i * this->operand.strides[0]; }
  };
};

struct OffsetOf : StridedOperand {
  template <class Index, int kWidth>
  struct Cursor : StridedCursor<Index> {
    MYDEV_INLINE int64_t get(int i) const { return this->offset + i * this->operand.strides[0]; }
  };
};

template <class T>
struct Constant {
  template <class Index>
  using Parameter = T;

  template <class Index, int kWidth>
  struct Cursor {
    const T& value;

    MYDEV_INLINE void advance(int, Index) {}
    MYDEV_INLINE void load(int) {}
    MYDEV_INLINE void store() {}
    MYDEV_INLINE const T& get(int) const { return value; }
  };
};

// Repeats step along one more dimension, which the shape does not count. What is broadcast along it is loaded once.
template <class Function, int kWidth, class Index, class... Cursors>
MYDEV_INLINE void map_elements(const Shape<Index>& shape, Index position, int repeats, Cursors... cursors) {
  shape.for_each_coordinate(position, [&](int dim, Index coordinate) { (cursors.advance(dim, coordinate), ...); });
#pragma unroll 1
  for (int moved_dim = -1;; moved_dim = shape.rank) {
    (cursors.load(moved_dim), ...);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) Function::call(cursors.get(i)...);
    (cursors.store(), ...);
    if (--repeats == 0) return;
    (cursors.advance(shape.rank, 1), ...);
  }
}

// The first `vector_count` * kWidth elements go by vectors, one for each thread, and the rest singly. Both ways are
// in one kernel so that no shape, stride or alignment needs another.
template <class Function, class Index, int kWidth, class... Operands>
__global__ void __launch_bounds__(256)
    elementwise(const __grid_constant__ Shape<Index> shape, const Index vector_count, const Repeats<Index> repeats,
                const __grid_constant__ typename Operands::template Parameter<Index>... operands) {
  using Unsigned = Conditional<sizeof(Index) == 4, uint32_t, uint64_t>;
  const Unsigned thread = Unsigned{blockIdx.x} * blockDim.x + threadIdx.x;
  const auto repeats_at = [&](Index position) { return repeats.count - (position >= repeats.uncut); };
  if constexpr (kWidth > 1) {
    if (thread < vector_count) {
      map_elements<Function, kWidth>(shape, Index(thread * kWidth), repeats_at(thread * kWidth),
                                     typename Operands::template Cursor<Index, kWidth>{operands}...);
    }
  }
#pragma unroll 1
  for (Unsigned i = vector_count * kWidth + thread; i < shape.numel; i += Unsigned{gridDim.x} * blockDim.x) {
    map_elements<Function, 1>(shape, Index(i), repeats_at(i),
                              typename Operands::template Cursor<Index, 1>{operands}...);
  }
}

template <class T, class Value>
MYDEV_INLINE void assign(T& target, Value value) {
  target = cast<T>(value);
}

template <class T>
MYDEV_INLINE T identity(T value) {
  return value;
}

}  // namespace mydev::device

// An overloaded or templated function cannot be a template argument, so these wrap one in the type `Function`.
#define MYDEV_MAP_FUNCTION(...)                                                                                   \
  struct Function {                                                                                               \
    MYDEV_INLINE static void call(auto& result, auto&&... operands) { assign(result, __VA_ARGS__(operands...)); } \
  }

#define MYDEV_FOR_EACH_FUNCTION(...)                                                \
  struct Function {                                                                 \
    MYDEV_INLINE static void call(auto&&... operands) { __VA_ARGS__(operands...); } \
  }
