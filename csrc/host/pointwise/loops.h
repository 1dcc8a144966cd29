#pragma once

#include <cstdint>

#include "csrc/host/activations.h"
#include "csrc/host/pointwise/kernels.h"
#include "csrc/host/simd.h"

namespace mydev::host {

template <class V, class T>
void ApplyArithmetic(Arithmetic op, const void* left, const void* right, int64_t b_step, void* result, int64_t size) {
  const auto* a = static_cast<const T*>(left);
  const auto* b = static_cast<const T*>(right);
  auto* out = static_cast<T*>(result);
  const auto apply = [=](auto combine) {
    if (b_step == 1)
      return ForEachChunk<V>(size, [=](auto chunk) { chunk.Write(out, combine(chunk.Read(a), chunk.Read(b))); });
    ForEachChunk<V>(size, [=, y = V::Broadcast(*static_cast<const float*>(right))](auto chunk) {
      chunk.Write(out, combine(chunk.Read(a), y));
    });
  };
  switch (op) {
    case Arithmetic::kAdd:
      return apply([](Vec<V> x, Vec<V> y) { return x + y; });
    case Arithmetic::kSubtract:
      return apply([](Vec<V> x, Vec<V> y) { return x - y; });
    case Arithmetic::kMultiply:
      return apply([](Vec<V> x, Vec<V> y) { return x * y; });
    case Arithmetic::kDivide:
      return apply([](Vec<V> x, Vec<V> y) { return x / y; });
    case Arithmetic::kAtLeast:
      return apply([](Vec<V> x, Vec<V> y) { return x < y ? y : x; });
    case Arithmetic::kGate:
      return apply([](Vec<V> x, Vec<V> y) { return y <= 0 ? Vec<V>{} : x; });
  }
}

template <class V, class T>
void Silu(const void* row, void* out, int64_t size) {
  ForEachChunk<V>(size, [=](auto chunk) {
    const Vec<V> x = chunk.Read(static_cast<const T*>(row));
    chunk.Write(static_cast<T*>(out), Gated<V>(x, x));
  });
}

template <class V, class T>
bool AllFinite(const void* row, int64_t size) {
  Vec<V> zeros = {};
  ForEachChunk<V>(size, [&](auto chunk) { zeros += chunk.Read(static_cast<const T*>(row)) * 0.F; });
  return V::Sum(zeros) == 0;
}

template <class V, class T>
void Widen(const void* row, float* out, int64_t size) {
  ForEachChunk<V>(size, [=](auto chunk) { chunk.Write(out, chunk.Read(static_cast<const T*>(row))); });
}

template <class V, class T>
void Narrow(const float* row, void* out, int64_t size) {
  ForEachChunk<V>(size, [=](auto chunk) { chunk.Write(static_cast<T*>(out), chunk.Read(row)); });
}

template <class V, class T>
inline constexpr PointwiseKernels kPointwiseKernels = {
    .arithmetic = ApplyArithmetic<V, T>,
    .silu = Silu<V, T>,
    .all_finite = AllFinite<V, T>,
    .widen = Widen<V, T>,
    .narrow = Narrow<V, T>,
};

}  // namespace mydev::host
