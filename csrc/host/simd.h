// What the loops are written in. They are templates over a vector type V, such as arch/avx2.cc's, and an element type
// T, such as float or bfloat16.h's.
//
// A loop calls only templates over V and functions that are always inlined, and so not even std::min: the linker could
// keep this copy of it, with its wide instructions, for the whole library.
#pragma once

#include <cstdint>
#include <type_traits>

// Arrays of vectors stay in registers only if the loops over them are unrolled.
#define MYDEV_UNROLL _Pragma("GCC unroll 32")
#define MYDEV_INLINE [[gnu::always_inline]] inline

namespace mydev::host {

template <class Lane, int kLanes>
struct VectorOf {
  typedef Lane Type __attribute__((vector_size(kLanes * sizeof(Lane))));  // NOLINT(modernize-use-using)
};

// Vectors take arithmetic operators, comparisons, ?: and [], as GCC's vector extensions define them.
template <class V, class Lane = float>
using Vec = typename VectorOf<Lane, V::kLanes>::Type;

MYDEV_INLINE int64_t Min(int64_t a, int64_t b) { return a < b ? a : b; }

// GCC takes a function that only prefetches to do nothing, and drops calls that it has yet to inline.
MYDEV_INLINE void PrefetchToL1(const void* address) { __builtin_prefetch(address, 0, 3); }
MYDEV_INLINE void PrefetchToL2(const void* address) { __builtin_prefetch(address, 0, 2); }

// Hides the sum from GCC, which would otherwise work out every row's address ahead, and spill them all.
template <class T>
MYDEV_INLINE void StepRow(T*& row, int64_t stride) {
  row += stride;
  asm("" : "+r"(row));
}

template <class V>
inline Vec<V, int32_t> LaneNumbers() {
  Vec<V, int32_t> numbers = {};
  MYDEV_UNROLL for (int lane = 0; lane < V::kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// Those of lanes [first, last) that a vector has.
template <class V>
struct Lanes {
  Lanes(int64_t from, int64_t to) : first(Clamp(from)), last(Clamp(to)), mask(V::MaskOf(first, last)) {}

  static int Clamp(int64_t lane) { return lane < 0 ? 0 : static_cast<int>(Min(lane, V::kLanes)); }

  int first;
  int last;
  typename V::Mask mask;
};

// Another element type overloads these two, and converts to float.
template <class V>
inline Vec<V> Load(const float* from) {
  return V::Load(from);
}
template <class V>
inline void Store(float* to, Vec<V> value) {
  V::Store(to, value);
}

// Touches no memory outside `lanes`, and gives zeros there.
template <class V, class T>
MYDEV_INLINE Vec<V> Load(const T* from, const Lanes<V>& lanes) {
  if constexpr (std::is_same_v<T, float>) {
    return V::Load(from, lanes.mask);
  } else {
    T elements[V::kLanes] = {};
    for (int lane = lanes.first; lane < lanes.last; ++lane) elements[lane] = from[lane];
    return Load<V>(elements);
  }
}

// Masked stores are slow on some processors, so whole vectors avoid them.
template <class V, class T>
inline void StoreFirst(T* to, Vec<V> value, int64_t count) {
  if (count >= V::kLanes) {
    Store<V>(to, value);
  } else if constexpr (std::is_same_v<T, float>) {
    V::Store(to, value, Lanes<V>(0, count).mask);
  } else {
    T elements[V::kLanes];
    Store<V>(elements, value);
    for (int lane = 0; lane < count; ++lane) to[lane] = elements[lane];
  }
}

// One vector of a row. The last may be short.
template <class V, bool kWhole>
struct Chunk {
  int64_t start;
  int size;

  Vec<V> Read(const auto* row) const { return kWhole ? Load<V>(row + start) : Load(row + start, Lanes<V>(0, size)); }
  void Write(auto* row, Vec<V> value) const { StoreFirst<V>(row + start, value, kWhole ? V::kLanes : size); }
  // Puts `filler` in the lanes past the end of the row.
  Vec<V> Pad(Vec<V> value, float filler) const {
    return kWhole ? value : LaneNumbers<V>() < size ? value : V::Broadcast(filler);
  }
};

template <class V, class Body>
MYDEV_INLINE void ForEachChunk(int64_t size, Body body) {
  int64_t start = 0;
  for (; start + V::kLanes <= size; start += V::kLanes) body(Chunk<V, true>{start, V::kLanes});
  if (start < size) body(Chunk<V, false>{start, static_cast<int>(size - start)});
}

// Loads from[lane * kStep] for lanes [first, last), and touches nothing outside them.
template <class V, int kStep>
class StridedLoad {
 public:
  StridedLoad(int first, int last)
      : low_(int64_t{first} * kStep, int64_t{last - 1} * kStep + 1),
        high_(int64_t{first} * kStep - V::kLanes, int64_t{last - 1} * kStep + 1 - V::kLanes) {}

  Vec<V> operator()(const auto* from) const {
    static_assert(kStep == 1 || kStep == 2);
    return kStep == 1 ? Load(from, low_) : V::EvenLanes(Load(from, low_), Load(from + V::kLanes, high_));
  }

 private:
  Lanes<V> low_;
  Lanes<V> high_;
};

}  // namespace mydev::host
