// Convolution as a GEMM, with im2col done while packing: the weights [out channels, channels * taps] times the image's
// patches.
#pragma once

#include <cstdint>

#include "csrc/host/gemm/packing.h"
#include "csrc/host/spatial/kernels.h"

namespace mydev::host {

// The outputs whose tap number `tap` falls inside an axis of this size, not on its padding.
Range Inside(const Window& window, int64_t tap, int64_t size);

// Images whose planes are contiguous.
struct Images {
  TypedPointer data;
  int64_t batch_stride;
  int64_t channels;
};

// Which index runs fastest down the rows of a matrix of patches.
enum class PatchOrder : uint8_t { kTapsInner, kChannelsInner };

// The matrix [channels * taps, output pixels] of each image, cut from it one block at a time.
class Im2col final : public Packer {
 public:
  Im2col(const InstructionSet& isa, const Images& images, const Sweep& sweep, PatchOrder order)
      : isa_(isa), images_(images), sweep_(sweep), order_(order) {}

  void Pack(const Block& block, float* panels) const override;
  Prefetcher Footprint(const Block& block) const override;

  // Writes rows `depth` of the matrix, for at most kMaxPanelWidth pixels.
  void Copy(int64_t batch, Range depth, Range pixels, float* out, int64_t out_stride) const;

 private:
  int64_t taps() const { return sweep_.vertical.size * sweep_.horizontal.size; }
  int64_t plane_size() const { return sweep_.height * sweep_.width; }

  const InstructionSet& isa_;
  Images images_;
  Sweep sweep_;
  PatchOrder order_;
};

// The single matrix [batch * output pixels, channels * taps], for the gradient of the weights.
class TransposedIm2col final : public Packer {
 public:
  TransposedIm2col(const InstructionSet& isa, const Images& images, const Sweep& sweep)
      : isa_(isa), patches_(isa, images, sweep, PatchOrder::kTapsInner), pixels_(sweep.out_height * sweep.out_width) {}

  void Pack(const Block& block, float* panels) const override;
  Prefetcher Footprint(const Block& block) const override;

 private:
  const InstructionSet& isa_;
  Im2col patches_;
  int64_t pixels_;
};

}  // namespace mydev::host
