// The right-hand side of a matrix product, in the form that the register tile reads.
//
// A panel is `panel_width` columns of a block, stored row after row. A block's panels follow one another.
#pragma once

#include <cstdint>

#include "csrc/host/kernels/processor.h"

namespace mydev::host {

struct Block {
  int64_t batch;
  Range depth;
  Range columns;  // Starts at a multiple of the panel width.
};

// Deeper blocks are a little faster, but their longer chains of additions round worse than MKL does.
inline constexpr int64_t kMaxBlockDepth = 384;

// The depth of a product's blocks. It fixes the order of additions, so it depends on nothing else.
int64_t BlockDepth(int64_t depth);

// Two middling tiles at the end are faster than a full one and a thin one.
constexpr int NextTileRows(int64_t left) {
  return left >= 2 * kTileRows ? kTileRows : left <= kTileRows ? left : CeilDiv(left, 2);
}

class PanelSource {
 public:
  virtual ~PanelSource() = default;

  // The block's panels, laid out in `scratch`.
  virtual const float* Panels(const Block& block, float* scratch) const = 0;
  // The memory that Panels() will read.
  virtual Prefetcher Footprint(const Block& block) const = 0;
};

// A batch of matrices in which either rows or columns are contiguous.
struct Matrices {
  const float* data;
  int64_t batch_stride;
  int64_t row_stride;
  int64_t column_stride;

  const float* At(int64_t batch, int64_t row, int64_t column) const {
    return data + batch * batch_stride + row * row_stride + column * column_stride;
  }
  Matrices Transposed() const { return {data, batch_stride, column_stride, row_stride}; }
};

class StridedPanels final : public PanelSource {
 public:
  StridedPanels(const VectorKernels& kernels, const Matrices& matrices) : kernels_(kernels), matrices_(matrices) {}

  const float* Panels(const Block& block, float* scratch) const override;
  Prefetcher Footprint(const Block& block) const override;

 private:
  const VectorKernels& kernels_;
  Matrices matrices_;
};

// As the streamed product, on this thread, from weights that have been laid out in panels `panel_depth` deep.
void MultiplyByPanels(const VectorKernels& kernels, const StreamedProduct& product, int64_t panel_depth);

}  // namespace mydev::host
