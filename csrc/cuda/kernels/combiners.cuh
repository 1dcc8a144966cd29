// Ways to combine many values into one, for eager reductions, scans and generated kernels alike.
//
// A combiner has a State, its identity(), and a combine() that is associative and commutative. T is a compute type.
#pragma once

#include "csrc/cuda/kernels/complex.cuh"

namespace mydev::device {

template <class T>
struct Sum {
  using State = T;
  MYDEV_INLINE static T identity() { return T(0); }
  MYDEV_INLINE static T combine(T a, T b) { return a + b; }
};

template <class T>
struct Prod {
  using State = T;
  MYDEV_INLINE static T identity() { return T(1); }
  MYDEV_INLINE static T combine(T a, T b) { return a * b; }
};

template <class T>
struct XorSum {
  using State = T;
  MYDEV_INLINE static T identity() { return T(0); }
  MYDEV_INLINE static T combine(T a, T b) { return a ^ b; }
};

// NaN wins.
template <class T, bool kLargest>
struct Extreme {
  using State = T;
  MYDEV_INLINE static T identity() { return kLargest ? lowest<T>() : highest<T>(); }
  MYDEV_INLINE static T combine(T a, T b) { return (kLargest ? a > b : a < b) || a != a ? a : b; }
};

template <class T>
using Max = Extreme<T, true>;
template <class T>
using Min = Extreme<T, false>;
using Any = Max<bool>;
using All = Min<bool>;

template <class T>
struct Indexed {
  T value;
  int64_t index;
};

// NaN wins. Of equal values the first wins, or with kLast the last.
template <class T, bool kLargest, bool kLast = false>
struct ArgExtreme {
  using State = Indexed<T>;
  MYDEV_INLINE static State identity() { return {Extreme<T, kLargest>::identity(), kLast ? -1 : highest<int64_t>()}; }
  MYDEV_INLINE static State combine(State a, State b) {
    const bool a_is_nan = a.value != a.value;
    const bool tied = a.value == b.value || (a_is_nan && b.value != b.value);
    const bool a_wins =
        tied ? (a.index > b.index) == kLast : a_is_nan || (kLargest ? a.value > b.value : a.value < b.value);
    return {a_wins ? a.value : b.value, a_wins ? a.index : b.index};
  }
};

template <class T>
using ArgMax = ArgExtreme<T, true>;
template <class T>
using ArgMin = ArgExtreme<T, false>;

// Two combiners side by side.
template <class First, class Second>
struct Both {
  struct State {
    typename First::State first;
    typename Second::State second;
  };
  MYDEV_INLINE static State identity() { return {First::identity(), Second::identity()}; }
  MYDEV_INLINE static State combine(State a, State b) {
    return {First::combine(a.first, b.first), Second::combine(a.second, b.second)};
  }
};

template <class T>
MYDEV_INLINE Real<T> squared_magnitude(T x) {
  if constexpr (is_complex<T>) {
    return x.re * x.re + x.im * x.im;
  } else {
    return x * x;
  }
}

// The mean and the spread in one pass, without the cancellation of a sum of squares.
template <class T>
struct Welford {
  struct State {
    T mean;
    Real<T> m2;  // The sum of squared deviations from the mean.
    Real<T> count;
  };
  MYDEV_INLINE static State identity() { return {T(0), 0, 0}; }
  MYDEV_INLINE static State combine(State a, State b) {
    if (a.count == 0) return b;
    if (b.count == 0) return a;
    const Real<T> count = a.count + b.count;
    const Real<T> share = is_same<Real<T>, float> ? __fdividef(b.count, count) : b.count / count;
    const T delta = b.mean - a.mean;
    return {a.mean + delta * share, a.m2 + b.m2 + squared_magnitude(delta) * (a.count * share), count};
  }

  // Gives each of kSets states, whose counts are equal, `count` more values: value(0, set) and so on, at most kMost.
  // They are summed as deviations from the mean so far, which is as accurate as merging each, and takes one division.
  template <int kMost, int kSets, class Value>
  MYDEV_INLINE static void add(State* states, int count, Value value) {
    if (states[0].count == 0) {
#pragma unroll
      for (int set = 0; set < kSets; ++set) {
        const T first = value(0, set);
        states[set].mean = squared_magnitude(first - first) == 0 ? first : T(0);
      }
    }
    T sums[kSets] = {};
    Real<T> squares[kSets] = {};
#pragma unroll
    for (int i = 0; i < kMost; ++i) {
      if (i > 0 && i >= count) break;
#pragma unroll
      for (int set = 0; set < kSets; ++set) {
        const T deviation = value(i, set) - states[set].mean;
        sums[set] = i == 0 ? deviation : sums[set] + deviation;
        squares[set] += squared_magnitude(deviation);
      }
    }
    const Real<T> total = states[0].count + count;
    const Real<T> share = is_same<Real<T>, float> ? __fdividef(1, total) : 1 / total;
    constexpr Real<T> kLargest = is_same<Real<T>, float> ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;
#pragma unroll
    for (int set = 0; set < kSets; ++set) {
      State& state = states[set];
      const T shift = sums[set] * share;
      // Squares that overflow give infinity, and infinite values NaN. Those that underflow must not make m2 negative.
      const Real<T> explained = ::fmin(squared_magnitude(shift) * total, ::fmin(squares[set], kLargest));
      state.m2 += squares[set] - explained + squared_magnitude(shift - shift);
      state.mean = state.mean + shift;
      state.count = total;
    }
  }
};

// The largest value and the sum of exp(value - largest) in one pass. A NaN shows in the sum.
template <class T>
struct OnlineSoftmax {
  struct State {
    T max;
    T sum;
  };
  // While all values are -inf, subtracting the largest would make NaN.
  MYDEV_INLINE static T exp_below(T value, T max) { return ::exp(value - (max == lowest<T>() ? T(0) : max)); }
  MYDEV_INLINE static State of(T value) { return {value, value == lowest<T>() ? T(0) : value - value + 1}; }
  MYDEV_INLINE static State identity() { return {lowest<T>(), 0}; }
  MYDEV_INLINE static State combine(State a, State b) {
    const T max = ::fmax(a.max, b.max);
    return {max, a.sum * exp_below(a.max, max) + b.sum * exp_below(b.max, max)};
  }
};

// log(exp(a) + exp(b))
template <class T>
struct LogSumExp {
  using State = T;
  MYDEV_INLINE static T identity() { return T(lowest<Real<T>>()); }
  MYDEV_INLINE static T combine(T a, T b) {
    using R = Real<T>;
    if (a != a || b != b) return a != a ? a : b;
    const bool a_is_larger = cast<R>(a) > cast<R>(b);
    const T large = a_is_larger ? a : b;
    const T small = a_is_larger ? b : a;
    if (cast<R>(small) == lowest<R>() || cast<R>(large) == highest<R>()) return large;
    if constexpr (is_complex<T>) {
      const R scale = ::exp(small.re - large.re);
      const R re = 1 + scale * ::cos(small.im - large.im);
      const R im = scale * ::sin(small.im - large.im);
      return large + T(::log(::hypot(re, im)), ::atan2(im, re));
    } else {
      return large + ::log1p(::exp(small - large));
    }
  }
};

}  // namespace mydev::device
