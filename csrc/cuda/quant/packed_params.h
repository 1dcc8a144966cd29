// Parameters of the kernels that read packed weights. The words are those of gemm_params.h.
#pragma once

#include "csrc/cuda/gemm/gemm_params.h"

namespace mydev::device {

// A lane decodes this many neighbouring weights at a time. Every block holds a whole number of such runs.
constexpr int kPackedRun = 8;
// A warp of the GEMV stages this much of its lines' depth in shared memory, while it decodes the step before.
constexpr int kPackedStep = 32 * kPackedRun;
constexpr int kStagedLineBytes = 304;
constexpr int kStagedWarpBytes = 2 * kGemvColumns * kStagedLineBytes;

struct PackedOperand {
  const uint8_t* data;
  int64_t line_stride;  // In bytes; from one set of interleaved lines to the next.
  const void* scales;   // For int4 tiles, [groups, lines, 2] in the activations' type. For a codebook, floats.
  int32_t lines;
  int32_t group_shift;  // A group is 1 << group_shift of the depth.
  // The rest of packed_gemm.h's Codebook.
  const float* code;
  const uint8_t* scale_indices;
  const float* scale_code;
  const float* scale_offset;
};

}  // namespace mydev::device
