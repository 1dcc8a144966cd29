// Convolution as a matrix product: the weights [out channels, channels * taps] times the image's patches.
#pragma once

#include <cstdint>

#include "csrc/host/kernels/panels.h"

namespace mydev::host {

// Images whose planes are contiguous.
struct Images {
  const float* data;
  int64_t batch_stride;
  int64_t channels;
};

// Which index runs fastest down the rows of a matrix of patches.
enum class PatchOrder : uint8_t { kTapsInner, kChannelsInner };

// The matrix [channels * taps, output pixels] of each image, cut from it one block at a time.
class PatchPanels final : public PanelSource {
 public:
  PatchPanels(const VectorKernels& kernels, const Images& images, const Sweep& sweep, PatchOrder order)
      : kernels_(kernels), images_(images), sweep_(sweep), order_(order) {}

  const float* Panels(const Block& block, float* scratch) const override;
  Prefetcher Footprint(const Block& block) const override;

  // Writes rows `depth` of the matrix, for at most kMaxPanelWidth pixels.
  void Copy(int64_t batch, Range depth, Range pixels, float* out, int64_t out_stride) const;

 private:
  int64_t taps() const { return sweep_.vertical.size * sweep_.horizontal.size; }
  int64_t plane_size() const { return sweep_.height * sweep_.width; }

  const VectorKernels& kernels_;
  Images images_;
  Sweep sweep_;
  PatchOrder order_;
};

// The single matrix [batch * output pixels, channels * taps], for the gradient of the weights.
class TransposedPatchPanels final : public PanelSource {
 public:
  TransposedPatchPanels(const VectorKernels& kernels, const Images& images, const Sweep& sweep)
      : kernels_(kernels),
        patches_(kernels, images, sweep, PatchOrder::kTapsInner),
        pixels_(sweep.out_height * sweep.out_width) {}

  const float* Panels(const Block& block, float* scratch) const override;
  Prefetcher Footprint(const Block& block) const override;

 private:
  const VectorKernels& kernels_;
  PatchPanels patches_;
  int64_t pixels_;
};

}  // namespace mydev::host
