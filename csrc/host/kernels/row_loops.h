// Loops over one contiguous row.
#pragma once

#include "csrc/host/kernels/simd.h"

namespace mydev::host::MYDEV_SIMD {

inline void ApplyArithmetic(Arithmetic op, const float* a, const float* b, int64_t b_step, float* out, int64_t size) {
  const auto apply = [=](auto combine) {
    if (b_step == 1)
      return ForEachChunk(size, [=](auto chunk) { chunk.Write(out, combine(chunk.Read(a), chunk.Read(b))); });
    ForEachChunk(size, [=, y = Broadcast(*b)](auto chunk) { chunk.Write(out, combine(chunk.Read(a), y)); });
  };
  switch (op) {
    case Arithmetic::kAdd:
      return apply([](Vec x, Vec y) { return x + y; });
    case Arithmetic::kSubtract:
      return apply([](Vec x, Vec y) { return x - y; });
    case Arithmetic::kMultiply:
      return apply([](Vec x, Vec y) { return x * y; });
    case Arithmetic::kDivide:
      return apply([](Vec x, Vec y) { return x / y; });
    case Arithmetic::kAtLeast:
      return apply([](Vec x, Vec y) { return x < y ? y : x; });
    case Arithmetic::kGate:
      return apply([](Vec x, Vec y) { return y <= 0 ? Vec{} : x; });
  }
}

inline void Blend(float* total, float factor, const float* addend, int64_t size) {
  ForEachChunk(size, [=](auto chunk) {
    chunk.Write(total, MultiplyAdd(chunk.Read(total), Broadcast(factor), chunk.Read(addend)));
  });
}

inline void SoftmaxGradient(const float* weights, float mean, float scale, float* gradient, int64_t size) {
  ForEachChunk(size,
               [=](auto chunk) { chunk.Write(gradient, chunk.Read(weights) * (chunk.Read(gradient) - mean) * scale); });
}

inline bool AllFinite(const float* row, int64_t size) {
  Vec zeros = {};
  ForEachChunk(size, [&](auto chunk) { zeros += chunk.Read(row) * 0.F; });
  return Sum(zeros) == 0;
}

// Sums in pieces, so that rounding errors do not grow with the length of the row.
template <class Term>
[[gnu::always_inline]] inline float MeanOf(const float* row, int64_t size, Term term) {
  constexpr int64_t kPiece = 16 * kLanes;
  double total = 0;
  for (int64_t start = 0; start < size; start += kPiece) {
    Vec sum = {};
    ForEachChunk(Min(kPiece, size - start), [&](auto chunk) { sum += chunk.Pad(term(chunk.Read(row + start)), 0); });
    total += Sum(sum);
  }
  return static_cast<float>(total / static_cast<double>(size));
}

inline Moments MomentsOf(const float* row, int64_t size) {
  // The second pass takes out the rounding of the first: a constant row must normalise to exactly zero.
  const float estimate = MeanOf(row, size, [](Vec x) { return x; });
  const float mean = estimate + MeanOf(row, size, [=](Vec x) { return x - estimate; });
  return {mean, MeanOf(row, size, [=](Vec x) { return (x - mean) * (x - mean); })};
}

inline void Normalize(const float* row, int64_t size, const Normalization& by, float* out) {
  ForEachChunk(size, [=](auto chunk) {
    const Vec scaled = (chunk.Read(row) - by.mean) * by.scale;
    chunk.Write(out, MultiplyAdd(scaled, by.weights ? chunk.Read(by.weights) : Broadcast(1),
                                 by.biases ? chunk.Read(by.biases) : Broadcast(by.bias)));
  });
}

// exp(x) for x <= 0 or NaN, within two units in the last place. Results that would be subnormal are zero.
inline Vec ExpOfNegative(Vec x) {
  // Adding this leaves the nearest integer, plus the exponent's bias, in the low bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  constexpr float kLn2High = 0x1.62e4p-1F;
  constexpr float kLn2Low = 0x1.7f7d1cp-20F;
  const Vec rounded = MultiplyAdd(x, Broadcast(0x1.715476p0F), Broadcast(kRounder));
  const Vec power = rounded - kRounder;
  const Vec rest = MultiplyAdd(power, Broadcast(-kLn2Low), MultiplyAdd(power, Broadcast(-kLn2High), x));
  constexpr float kTaylor[] = {1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2, 1, 1};
  Vec series = Broadcast(1.F / 5040);
  MYDEV_UNROLL for (const float coefficient : kTaylor) series = MultiplyAdd(series, rest, Broadcast(coefficient));
  using Bits = uint32_t __attribute__((vector_size(sizeof(Vec))));
  const Vec two_to_power = reinterpret_cast<Vec>(reinterpret_cast<Bits>(rounded) << 23);
  return x < -87.F ? Vec{} : series * two_to_power;
}

inline float Exponentiate(float* scores, int64_t size, float scale, const float* mask, RunningSoftmax& softmax) {
  constexpr float kMinusInfinity = -__builtin_inff();
  Vec largest = Broadcast(softmax.max);
  ForEachChunk(size, [&](auto chunk) {
    const Vec score = MultiplyAdd(chunk.Read(scores), Broadcast(scale), mask ? chunk.Read(mask) : Vec{});
    chunk.Write(scores, score);
    const Vec padded = chunk.Pad(score, kMinusInfinity);
    largest = padded > largest ? padded : largest;
  });
  const float max = Largest(largest);
  // While everything is masked, the weights are zero and not exp(-inf + inf).
  const float shift = max == kMinusInfinity ? 0 : max;
  Vec sum = {};
  ForEachChunk(size, [&](auto chunk) {
    const Vec weight = chunk.Pad(ExpOfNegative(chunk.Read(scores) - shift), 0);
    chunk.Write(scores, weight);
    sum += weight;
  });
  const float correction = ExpOfNegative(Broadcast(softmax.max - shift))[0];
  softmax = {max, softmax.sum * correction + Sum(sum)};
  return correction;
}

}  // namespace mydev::host::MYDEV_SIMD
