// Gathers the loops for the instruction set that this file is being compiled for.
#pragma once

#include "csrc/host/kernels/row_loops.h"
#include "csrc/host/kernels/stream_loops.h"
#include "csrc/host/kernels/tile_loops.h"
#include "csrc/host/kernels/window_loops.h"

namespace mydev::host::MYDEV_SIMD {

inline constexpr VectorKernels kKernels = {
    .lanes = kLanes,
    .panel_width = kPanelWidth,
    .multiply_tile = MultiplyTile<>,
    .copy_to_panels = CopyToPanels,
    .transpose = Transpose,
    .copy_patches = CopyPatches,
    .dot_rows = DotRows,
    .sum_scaled_rows = SumScaledRows<>,
    .max_pool = MaxPool,
    .arithmetic = ApplyArithmetic,
    .all_finite = AllFinite,
    .moments = MomentsOf,
    .normalize = Normalize,
    .exponentiate = Exponentiate,
    .blend = Blend,
    .softmax_gradient = SoftmaxGradient,
};

}  // namespace mydev::host::MYDEV_SIMD
