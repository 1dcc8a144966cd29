// How attention is cut into blocks.
#pragma once

#include <cstdint>
#include <optional>

#include "csrc/cuda/attention/attention.h"

namespace mydev::cuda {

enum class AttentionPass { kForward, kQueryGradient, kKeyGradients };

int64_t SharedBytes(const AttentionTiling& tiling, DType dtype, AttentionPass pass);

// For the narrowest kernel that holds a head. Nothing if its tiles do not fit in shared memory.
std::optional<AttentionTiling> SmallTiles(DType dtype, int64_t width, AttentionPass pass, const DeviceProperties& card);

// The best for a pass that is not split.
std::optional<AttentionTiling> TileAttention(const AttentionProblem& problem, AttentionPass pass,
                                             const DeviceProperties& card);

// The rows of the forward pass's table.
using PlanAttention = std::optional<AttentionTiling>(const AttentionProblem&, const DeviceProperties&);
PlanAttention PlanDecoding, PlanSplitKeys, PlanFlash;

}  // namespace mydev::cuda
