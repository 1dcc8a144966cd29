#pragma once

#include <cstdint>

#include "csrc/host/spatial/kernels.h"

namespace mydev::host {

// Up to one vector of a row of convolution patches. Lanes [first, last) come from the image; the others are zero.
struct PatchRun {
  int64_t source;  // Where lane 0 would be.
  int16_t destination;
  int16_t first;
  int16_t last;
};

inline constexpr int kPlaneRows = 7;

struct ConvKernels {
  // Writes one row, of whole vectors, for each of `planes` planes; `step` is the distance between lanes in the image.
  void (*im2col)(const void* image, int64_t plane_size, int64_t planes, const PatchRun* runs, int64_t run_count,
                 int64_t step, float* out, int64_t out_stride);
  // Up to kPlaneRows rows from `first_row` on, of one float32 plane's convolution with one filter. Needs a horizontal
  // stride of 1 or 2, and rows of at least a vector.
  void (*convolve_plane)(const float* plane, const Sweep& sweep, const float* filter, float bias, int64_t first_row,
                         float* out);
};

}  // namespace mydev::host
