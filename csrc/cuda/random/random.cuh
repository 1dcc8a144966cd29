// Distributions that take a fixed number of draws. One Philox block serves a group of neighbouring elements of a dense
// tensor, and its subsequence is the number of the group.
#pragma once

#include "csrc/cuda/kernels/philox.cuh"

namespace mydev::device {

template <class Bits>
MYDEV_INLINE Vector<Bits, kVectorWidth<Bits>> random_bits(const PhiloxState& state, int64_t group) {
  const RandomWords words = philox(state, group);
  if constexpr (sizeof(Bits) == 4) {
    return words;
  } else {
    return {{join_words(words[0], words[1]), join_words(words[2], words[3])}};
  }
}

template <int kWidth, class T>
MYDEV_INLINE bool is_whole_vector(const T* first, int64_t remaining) {
  return remaining >= kWidth && reinterpret_cast<uint64_t>(first) % alignof(Vector<T, kWidth>) == 0;
}

template <class To, int kWidth, class T>
MYDEV_INLINE Vector<To, kWidth> load_group(const T* first, int64_t remaining) {
  if (is_whole_vector<kWidth>(first, remaining)) return load_vector<To, kWidth>(first);
  Vector<To, kWidth> values;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) values[i] = i < remaining ? load(first + i) : To(0);
  return values;
}

template <class T, class From, int kWidth>
MYDEV_INLINE void store_group(T* first, int64_t remaining, const Vector<From, kWidth>& values) {
  if (is_whole_vector<kWidth>(first, remaining)) return store_vector(first, values);
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    if (i < remaining) first[i] = cast<T>(values[i]);
  }
}

// A distribution turns two words and two parameters into two values, which will be stored as T.
template <class Distribution, class T, class Parameter>
MYDEV_INLINE void fill_random(int64_t group, T* first, int64_t numel, const PhiloxState& state, Parameter a,
                              Parameter b) {
  constexpr int kWidth = kVectorWidth<Parameter>;
  const auto bits = random_bits<BitsFor<Parameter>>(state, group);
  Vector<Parameter, kWidth> values;
#pragma unroll
  for (int i = 0; i < kWidth; i += 2) {
    const auto pair = Distribution::template pair<T>(bits[i], bits[i + 1], a, b);
    values[i] = pair[0];
    values[i + 1] = pair[1];
  }
  store_group(first, numel - group * kWidth, values);
}

// For distributions that need only one word for a value.
template <class Distribution>
struct OneByOne {
  template <class T, class Bits, class P>
  MYDEV_INLINE static Vector<P, 2> pair(Bits first, Bits second, P a, P b) {
    return {{Distribution::template one<T>(first, a, b), Distribution::template one<T>(second, a, b)}};
  }
};

struct Uniform : OneByOne<Uniform> {
  template <class T, class P>
  MYDEV_INLINE static P one(BitsFor<P> bits, P from, P to) {
    // Rounding may reach `to`, which is excluded.
    const P value = cast<P>(cast<T>(from + to_uniform(bits) * (to - from)));
    return value < to ? value : from;
  }
};

// A range of 0 stands for 2^64.
struct Integers : OneByOne<Integers> {
  template <class T>
  MYDEV_INLINE static int64_t one(uint64_t bits, int64_t first, int64_t range) {
    return first + (range == 0 ? bits : __umul64hi(bits, range));
  }
};

struct Bernoulli : OneByOne<Bernoulli> {
  template <class T, class P>
  MYDEV_INLINE static P one(BitsFor<P> bits, P probability, P) {
    return to_open_uniform(bits) < probability;
  }
};

struct Exponential : OneByOne<Exponential> {
  template <class T, class P>
  MYDEV_INLINE static P one(BitsFor<P> bits, P rate, P) {
    return -log(to_open_uniform(bits)) / rate;
  }
};

struct Geometric : OneByOne<Geometric> {
  template <class T, class P>
  MYDEV_INLINE static P one(BitsFor<P> bits, P log_failure, P) {
    return ceil(log(to_open_uniform(bits)) / log_failure);
  }
};

struct Cauchy : OneByOne<Cauchy> {
  template <class T, class P>
  MYDEV_INLINE static P one(BitsFor<P> bits, P median, P sigma) {
    P sine, cosine;
    ::sincospi(to_open_uniform(bits), &sine, &cosine);
    return median + sigma * cosine / sine;
  }
};

struct Normal {
  template <class T, class P>
  MYDEV_INLINE static Vector<P, 2> pair(BitsFor<P> first, BitsFor<P> second, P mean, P deviation) {
    const auto normals = to_normals(first, second);
    return {{mean + deviation * normals[0], mean + deviation * normals[1]}};
  }
};

struct LogNormal {
  template <class T, class P>
  MYDEV_INLINE static Vector<P, 2> pair(BitsFor<P> first, BitsFor<P> second, P mean, P deviation) {
    const auto normals = Normal::pair<T>(first, second, mean, deviation);
    return {{exp(normals[0]), exp(normals[1])}};
  }
};

// The mask is the same in every dtype.
template <class T>
MYDEV_INLINE void dropout(int64_t group, T* out, const T* input, bool* mask, int64_t numel, const PhiloxState& state,
                          float keep, Compute<T> scale) {
  const int64_t remaining = numel - group * 4;
  const RandomWords words = philox(state, group);
  auto values = load_group<Compute<T>, 4>(input, remaining);
  Vector<bool, 4> kept;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    kept[i] = to_uniform(words[i]) < keep;
    values[i] = values[i] * Compute<T>(kept[i]) * scale;
  }
  store_group(out, remaining, values);
  store_group(mask, remaining, kept);
}

template <class T>
MYDEV_INLINE T dropout_backward(T grad, bool kept, T scale) {
  return grad * T(kept) * scale;
}

}  // namespace mydev::device
