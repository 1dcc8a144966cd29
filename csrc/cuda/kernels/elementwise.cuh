// The one elementwise loop. csrc/cuda/ops/elementwise.h describes it from the caller's side.
//
// Each kind of operand has a kernel parameter, and a cursor that follows kWidth neighbouring elements: it advances to
// them, loads, hands each to the function, and stores.
#pragma once

#include "csrc/cuda/kernels/layout_params.h"
#include "csrc/cuda/kernels/memory.cuh"

namespace mydev::device {

template <class Index>
struct StridedCursor {
  const Strided<Index>& operand;
  Index offset = 0;

  MYDEV_INLINE StridedCursor(const Strided<Index>& operand) : operand(operand) {}
  MYDEV_INLINE void advance(int dim, Index coordinate) { offset += coordinate * operand.strides[dim]; }
  MYDEV_INLINE void load() {}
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

    MYDEV_INLINE void load() {
      const T* source = this->template address<T>();
      if (kWidth == 1 || this->operand.strides[0] != 0) {
        values = load_vector<Common, kWidth>(source);
        return;
      }
      const Common repeated = load_vector<Common, 1>(source)[0];
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values[i] = repeated;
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
    MYDEV_INLINE void store() { store_vector(this->template address<T>(), values); }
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
    MYDEV_INLINE void load() {}
    MYDEV_INLINE void store() {}
    MYDEV_INLINE const T& get(int) const { return value; }
  };
};

template <class Function, int kWidth, class Index, class... Cursors>
MYDEV_INLINE void map_elements(const Shape<Index>& shape, Index position, Cursors... cursors) {
  shape.for_each_coordinate(position, [&](int dim, Index coordinate) { (cursors.advance(dim, coordinate), ...); });
  (cursors.load(), ...);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) Function::call(cursors.get(i)...);
  (cursors.store(), ...);
}

// The first `vector_count` * kWidth elements go by vectors, one for each thread, and the rest singly. Both ways are
// in one kernel so that no shape, stride or alignment needs another.
template <class Function, class Index, int kWidth, class... Operands>
__global__ void __launch_bounds__(256)
    elementwise(const __grid_constant__ Shape<Index> shape, const Index vector_count,
                const __grid_constant__ typename Operands::template Parameter<Index>... operands) {
  using Unsigned = Conditional<sizeof(Index) == 4, uint32_t, uint64_t>;
  const Unsigned thread = Unsigned{blockIdx.x} * blockDim.x + threadIdx.x;
  if constexpr (kWidth > 1) {
    if (thread < vector_count) {
      map_elements<Function, kWidth>(shape, Index(thread * kWidth),
                                     typename Operands::template Cursor<Index, kWidth>{operands}...);
    }
  }
#pragma unroll 1
  for (Unsigned i = vector_count * kWidth + thread; i < shape.numel; i += Unsigned{gridDim.x} * blockDim.x) {
    map_elements<Function, 1>(shape, Index(i), typename Operands::template Cursor<Index, 1>{operands}...);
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
