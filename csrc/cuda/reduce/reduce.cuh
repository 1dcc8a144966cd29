// The plain reductions, as ops of reduce_loop.cuh. Elements are converted to T before they are combined.
#pragma once

#include "csrc/cuda/kernels/math.cuh"
#include "csrc/cuda/reduce/reduce_loop.cuh"

namespace mydev::device {

template <class T, class From>
MYDEV_INLINE Compute<T> rounded_to(From value) {
  return cast<Compute<T>>(cast<T>(value));
}

template <class T, class Combining>
struct FoldOp {
  using Combiner = Combining;
  MYDEV_INLINE Compute<T> map(int64_t, auto x) const { return rounded_to<T>(x); }
  MYDEV_INLINE void finish(Compute<T> state, auto* out) const { store_result(out, state); }
};

template <class T>
using ProdOp = FoldOp<T, Prod<Compute<T>>>;
template <class T, bool kLargest>
using ExtremeOp = FoldOp<T, Extreme<Compute<T>, kLargest>>;

template <class T, bool kSkipNan>
struct SumOp : SumParams {
  using Combiner = Sum<Compute<T>>;
  MYDEV_INLINE Compute<T> map(int64_t, auto x) const { return kSkipNan && x != x ? Compute<T>(0) : rounded_to<T>(x); }
  MYDEV_INLINE void finish(Compute<T> sum, T* out) const {
    if constexpr (!is_integral<T>) sum = sum / Real<Compute<T>>(divisor);
    store_result(out, sum);
  }
};

struct CountNonzeroOp : FoldOp<int64_t, Sum<int64_t>> {
  MYDEV_INLINE int64_t map(int64_t, auto x) const { return cast<bool>(x); }
};

// Integers are widened to 64 bits, and other numbers to double.
struct HashOp : FoldOp<uint64_t, XorSum<uint64_t>> {
  template <class T>
  MYDEV_INLINE uint64_t map(int64_t, T x) const {
    return is_floating<T> ? __double_as_longlong(x) : static_cast<uint64_t>(x);
  }
};

template <class T>
struct MinMaxOp {
  using Combiner = Both<Min<T>, Max<T>>;
  MYDEV_INLINE typename Combiner::State map(int64_t, T x) const { return {x, x}; }
  MYDEV_INLINE void finish(typename Combiner::State state, auto* min, auto* max) const {
    store_result(min, state.first);
    store_result(max, state.second);
  }
};

template <class T, bool kLargest>
struct ArgExtremeOp {
  using Combiner = ArgExtreme<T, kLargest>;
  MYDEV_INLINE Indexed<T> map(int64_t position, T x) const { return {x, position}; }
  MYDEV_INLINE void finish(Indexed<T> state, auto* value, int64_t* index) const {
    store_result(value, state.value);
    store_result(index, state.index);
  }
};

template <class T>
struct VarianceOp : VarianceParams {
  using Combiner = Welford<T>;
  static constexpr bool kAddsInBatches = true;
  MYDEV_INLINE void finish(typename Combiner::State state, auto* spread, auto* mean) const {
    const Real<T> variance = state.m2 / Real<T>(divisor);
    store_result(spread, take_root ? ::sqrt(variance) : variance);
    store_result(mean, state.count == 0 ? T(0) / state.count : state.mean);
  }
};

enum class NormKind { kZero, kOne, kTwo, kMax, kMin, kOther };

// Of one input, or of the difference of two. T is real.
template <class T, NormKind kKind>
struct NormOp : NormParams {
  using Combiner = Conditional<kKind == NormKind::kMax, Max<T>, Conditional<kKind == NormKind::kMin, Min<T>, Sum<T>>>;

  template <class X>
  MYDEV_INLINE T map(int64_t, X element) const {
    const auto x = cast<Conditional<is_complex<X>, Complex<T>, T>>(element);
    if constexpr (kKind == NormKind::kZero) return cast<bool>(x);
    if constexpr (kKind == NormKind::kTwo) return squared_magnitude(x);
    if constexpr (kKind == NormKind::kOther) return ::pow(abs(x), T(p));
    return abs(x);
  }
  MYDEV_INLINE T map(int64_t position, auto a, auto b) const { return map(position, a - b); }
  MYDEV_INLINE void finish(T total, auto* out) const {
    if (kKind == NormKind::kMax && total < 0) total = 0;
    if (kKind == NormKind::kTwo && take_root) total = ::sqrt(total);
    if (kKind == NormKind::kOther && take_root) total = ::pow(total, 1 / T(p));
    store_result(out, total);
  }
};

}  // namespace mydev::device
