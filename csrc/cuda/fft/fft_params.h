#pragma once

#include "csrc/cuda/kernels/layout_params.h"

namespace mydev::device {

constexpr int kFftThreads = 256;
constexpr int kMostFftLines = 64;  // In a block.
constexpr int kMostFftStages = 8;  // Seven threes are the most that fit in a block.

enum class FftPoints : uint8_t {
  kComplex,
  kReal,
  kHermitian,  // The spectrum of a real signal, of which the second half need not be stored.
  kChirp,      // Not in memory: the filter of Bluestein's convolution.
};

// What a pass reads or writes. The signals' first points are at the offsets of `starts`.
struct FftSide {
  Strided<int64_t> starts;
  int64_t step;    // Between the points of a signal.
  int64_t stored;  // Later points are read as zeros, and are not written.
  FftPoints points;
  bool conjugate;     // What is in memory is the conjugate of what the transform sees.
  bool chirp;         // Point i is multiplied by exp(-i pi i^2 / signal_length).
  bool across_lines;  // Neighbouring threads take the same point of neighbouring lines.
};

// One pass of Stockham's forward transform of `length` points. A line is the `radix` points that one butterfly joins.
struct FftPass {
  Shape<int64_t> lines;
  Strided<int64_t> butterflies;  // The number of each line within its signal.
  FftSide source;
  FftSide target;
  const void* filter;  // If set, results are multiplied by it.
  double scale;

  int64_t signal_length;  // Less than `length` under Bluestein's algorithm.
  int64_t length;
  int64_t joined;  // The product of the earlier passes' radices.
  Divider<int32_t> radix;
  Divider<int32_t> block_lines;

  // A block transforms its lines in the same way, with small radices.
  struct Stage {
    int32_t radix;
    Divider<int32_t> joined;
    Divider<int32_t> butterflies;
  };
  int32_t stage_count;
  Stage stages[kMostFftStages];
};

}  // namespace mydev::device
