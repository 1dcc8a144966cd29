// The right-hand side of a matrix product, in the form that the micro-kernel reads.
//
// A panel is `panel_width` columns of a block, stored row after row. A block's panels follow one another.
#pragma once

#include <cstdint>

#include "csrc/host/gemm/gemm.h"
#include "csrc/host/gemm/kernels.h"
#include "csrc/host/processor.h"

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

// How many floats a block may have.
int64_t BlockFloats();

// Packing a panel takes about as long as multiplying this many rows by it.
inline constexpr int64_t kPackingCostInRows = 12;

// Threads divide the rows, and the panels of all batches taken in order.
struct Partition {
  int64_t rows;
  int64_t panels;
  int row_parts;
  int panel_parts;

  int parts() const { return row_parts * panel_parts; }
  Range Rows(int part) const { return Share(rows, part % row_parts, row_parts); }
  Range Panels(int part) const { return Share(panels, part / row_parts, panel_parts); }
};

Partition PartitionOf(const Processor& processor, const Gemm& gemm);

// Bounds what a thread reads of a again for each block.
inline constexpr int64_t kMaxBandRows = 1536;

void ForEachBand(Range rows, int64_t most, auto work) {
  const int64_t bands = CeilDiv(rows.size(), most);
  for (int64_t band = 0; band < bands; ++band) {
    const Range share = Share(rows.size(), band, bands, kTileRows);
    work(Range{rows.begin + share.begin, rows.begin + share.end});
  }
}

// Several nearly full tiles at the end are faster than full ones and a thin one.
constexpr int NextTileRows(int64_t left) {
  return left >= 4 * int64_t{kTileRows} ? kTileRows : CeilDiv(left, CeilDiv(left, kTileRows));
}

class Packer {
 public:
  virtual ~Packer() = default;

  virtual void Pack(const Block& block, float* panels) const = 0;
  // The memory that Pack() will read.
  virtual Prefetcher Footprint(const Block& block) const = 0;
};

class StridedPacker final : public Packer {
 public:
  StridedPacker(const InstructionSet& isa, const Matrices& matrices) : isa_(isa), matrices_(matrices) {}

  void Pack(const Block& block, float* panels) const override;
  Prefetcher Footprint(const Block& block) const override;

 private:
  const InstructionSet& isa_;
  Matrices matrices_;
};

// For weights that have been packed into panels `panel_depth` deep.
void MultiplyByPanels(const InstructionSet& isa, const SerialGemm& gemm, int64_t panel_depth);

}  // namespace mydev::host
