#pragma once

#include <cstdint>

namespace mydev::host {

// Tap t of output i reads input i * stride - padding + t * dilation. Padding and dilation may be negative.
struct Window {
  int64_t size;
  int64_t stride;
  int64_t padding;
  int64_t dilation;

  bool IsIdentity() const { return size == 1 && stride == 1 && padding == 0; }
};

// A window sliding over one plane of an image.
struct Sweep {
  int64_t height;
  int64_t width;
  int64_t out_height;
  int64_t out_width;
  Window vertical;
  Window horizontal;

  // Whether each output reads just the input in its own place.
  bool IsIdentity() const {
    return vertical.IsIdentity() && horizontal.IsIdentity() && out_height == height && out_width == width;
  }
};

struct SpatialKernels {
  // Needs a horizontal stride of 1 or 2, and a plane of under 2^31 elements.
  void (*max_pool)(const void* plane, const Sweep& sweep, void* out, int64_t* indices);
};

}  // namespace mydev::host
