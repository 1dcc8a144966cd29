#pragma once

#include <cstdint>

#include "csrc/host/norm/kernels.h"
#include "csrc/host/simd.h"

namespace mydev::host {

// Sums in pieces, so that rounding errors do not grow with the length of the row.
template <class V, class T, class Term>
MYDEV_INLINE float MeanOf(const T* row, int64_t size, Term term) {
  constexpr int64_t kPiece = 16 * V::kLanes;
  double total = 0;
  for (int64_t start = 0; start < size; start += kPiece) {
    Vec<V> sum = {};
    ForEachChunk<V>(Min(kPiece, size - start), [&](auto chunk) { sum += chunk.Pad(term(chunk.Read(row + start)), 0); });
    total += V::Sum(sum);
  }
  return static_cast<float>(total / static_cast<double>(size));
}

template <class V, class T>
Moments MomentsOf(const void* data, int64_t size) {
  const auto* row = static_cast<const T*>(data);
  // The second pass takes out the rounding of the first: a constant row must normalise to exactly zero.
  const float estimate = MeanOf<V>(row, size, [](Vec<V> x) { return x; });
  const float mean = estimate + MeanOf<V>(row, size, [=](Vec<V> x) { return x - estimate; });
  return {mean, MeanOf<V>(row, size, [=](Vec<V> x) { return (x - mean) * (x - mean); })};
}

template <class V, class T>
void Normalize(const void* data, int64_t size, const Normalization& by, void* result) {
  const auto* row = static_cast<const T*>(data);
  const auto* weights = static_cast<const T*>(by.weights);
  const auto* biases = static_cast<const T*>(by.biases);
  auto* out = static_cast<T*>(result);
  ForEachChunk<V>(size, [=](auto chunk) {
    const Vec<V> scaled = (chunk.Read(row) - by.mean) * by.scale;
    chunk.Write(out, V::MultiplyAdd(scaled, weights ? chunk.Read(weights) : V::Broadcast(1),
                                    biases ? chunk.Read(biases) : V::Broadcast(by.bias)));
  });
}

template <class V, class T>
inline constexpr NormKernels kNormKernels = {
    .moments = MomentsOf<V, T>,
    .normalize = Normalize<V, T>,
};

}  // namespace mydev::host
