#pragma once

#include <cstdint>

#include "csrc/host/simd.h"
#include "csrc/host/spatial/kernels.h"

namespace mydev::host {

// As on the CPU, the first of equal maxima wins, and the last NaN.
template <class V, class T, int kStep>
void MaxPoolVector(const T* plane, const Sweep& sweep, int64_t out_y, int64_t out_x, T* out, int64_t* indices) {
  const Window& down = sweep.vertical;
  const Window& across = sweep.horizontal;
  const int64_t count = Min(V::kLanes, sweep.out_width - out_x);
  const Vec<V, int32_t> offsets = LaneNumbers<V>() * kStep;
  Vec<V> best = V::Broadcast(-__builtin_inff());
  Vec<V, int32_t> best_index = Vec<V, int32_t>{} - 1;
  for (int64_t i = 0; i < down.size; ++i) {
    const int64_t y = out_y * down.stride - down.padding + i * down.dilation;
    if (y < 0 || y >= sweep.height) continue;
    for (int64_t j = 0; j < across.size; ++j) {
      const int64_t x = out_x * kStep - across.padding + j * across.dilation;
      const StridedLoad<V, kStep> load(Lanes<V>::Clamp((kStep - 1 - x) / kStep),
                                       Lanes<V>::Clamp((sweep.width - x + kStep - 1) / kStep));
      const Vec<V> value = load(plane + y * sweep.width + x);
      const Vec<V, int32_t> column = offsets + static_cast<int32_t>(x);
      const Vec<V, int32_t> better =
          (column >= 0) & (column < static_cast<int32_t>(sweep.width)) &
          ((value > best) | (value != value) | (best_index < 0));  // NOLINT(misc-redundant-expression)
      best = better ? value : best;
      best_index = better ? column + static_cast<int32_t>(y * sweep.width) : best_index;
    }
  }
  StoreFirst<V>(out, best, count);
  for (int lane = 0; lane < count; ++lane) indices[lane] = best_index[lane];
}

template <class V, class T>
void MaxPool(const void* data, const Sweep& sweep, void* result, int64_t* indices) {
  const auto* plane = static_cast<const T*>(data);
  auto* out = static_cast<T*>(result);
  const auto pool = sweep.horizontal.stride == 1 ? MaxPoolVector<V, T, 1> : MaxPoolVector<V, T, 2>;
  for (int64_t y = 0; y < sweep.out_height; ++y, out += sweep.out_width, indices += sweep.out_width) {
    for (int64_t x = 0; x < sweep.out_width; x += V::kLanes) pool(plane, sweep, y, x, out + x, indices + x);
  }
}

template <class V, class T>
inline constexpr SpatialKernels kSpatialKernels = {
    .max_pool = MaxPool<V, T>,
};

}  // namespace mydev::host
