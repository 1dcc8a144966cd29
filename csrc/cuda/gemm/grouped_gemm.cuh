// Products whose sizes lie in device memory, as in a mixture of experts. The grid is large enough for any sizes.
#pragma once

#include "csrc/cuda/gemm/gemm.cuh"
#include "csrc/cuda/kernels/collectives.cuh"
#include "csrc/cuda/kernels/errors.cuh"

namespace mydev::device {

struct GroupRange {
  int begin;
  int end;
};

// One more group follows the last, and takes what is left. A bad group is reported, and empty.
MYDEV_INLINE GroupRange group_range(const GemmGroups& groups, int group, int size) {
  if (group > groups.count) return {};
  const int begin = group == 0 ? 0 : groups.ends[group - 1];
  const int end = group < groups.count ? groups.ends[group] : size;
  if (0 <= begin && begin <= end && end <= size) return {begin, end};
  // Otherwise the fault is an earlier group's.
  if (0 <= begin && begin <= size) report_error(groups.bad_end, end, size);
  return {};
}

// Each group starts a new row of tiles. False if they all end before this block's.
MYDEV_INLINE bool place_in_group(BlockWork& work, const GemmGroups& groups, int rows, int tile) {
  int wanted = work.first_row / tile;
#pragma unroll 1
  for (int first = 0; first <= groups.count; first += 32) {
    const GroupRange range = group_range(groups, first + threadIdx.x % 32, rows);
    const int tiles = (range.end - range.begin + tile - 1) / tile;
    const auto scanned = warp_scan<Sum<int>>(tiles);
    if (const uint32_t reaching = __ballot_sync(~0u, wanted < scanned.before + tiles)) {
      const int lane = __ffs(reaching) - 1;
      work.first_row = shuffle_from(range.begin + (wanted - scanned.before) * tile, lane);
      work.row_end = shuffle_from(range.end, lane);
      work.batch = first + lane;
      // The rows that are left get zeros.
      if (work.batch == groups.count) work.batch = work.depth_end = 0;
      return true;
    }
    wanted -= scanned.total;
  }
  return false;
}

template <class Loop, class SourceA, class SourceB>
__global__ void __launch_bounds__(kGemmThreads, Loop::kMinBlocks)
    grouped_gemm(const __grid_constant__ GemmParams params, const __grid_constant__ MatrixOperand a,
                 const __grid_constant__ MatrixOperand b, const __grid_constant__ GemmGroups groups) {
  BlockWork work(params, Loop::kRows, Loop::kColumns);
  if (groups.divide_depth) {
    const GroupRange range = group_range(groups, work.batch, params.depth);
    work.depth_begin = range.begin;
    work.depth_end = range.end;
  } else if (!place_in_group(work, groups, params.rows, Loop::kRows)) {
    return;
  }
  multiply_tile<Loop, SourceA, SourceB>(params, a, b, work);
}

}  // namespace mydev::device
