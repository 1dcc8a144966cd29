// The tiled GEMM: any main loop, over any two sources. Convolutions are this kernel too.
#pragma once

#include "csrc/cuda/gemm/gemm_epilogue.cuh"
#include "csrc/cuda/gemm/gemm_mma.cuh"
#include "csrc/cuda/gemm/gemm_simt.cuh"

namespace mydev::device {

// The sums pass through shared memory, half at a time. That makes the stores coalesced whatever the loop's layout, and
// the epilogue a short loop instead of a copy for each register.
template <class Loop>
MYDEV_INLINE void write_tile(const Loop& loop, const GemmParams& params, const BlockWork& work,
                             typename Loop::Sum* staging) {
  using Sum = typename Loop::Sum;
  constexpr int kPitch = Loop::kTile + kStagingPadding;
  constexpr int kLanes = Loop::kTile / kOutputRun;
  // Without vector stores, a thread's columns are spread out so that each store of a warp is contiguous.
  const bool aligned = params.epilogue.aligned;
  const int column = threadIdx.x % kLanes * (aligned ? kOutputRun : 1);
  const int step = aligned ? 1 : kLanes;
  OutputWriter<typename Loop::Element, kOutputRun> writer(params, work.output_batch, work.first_column + column, step);
#pragma unroll 1
  for (int half = 0; half < 2; ++half) {
    // Registers cannot be indexed at run time.
    half == 0 ? loop.stage(0, staging, kPitch) : loop.stage(1, staging, kPitch);
    __syncthreads();
#pragma unroll 1
    for (int staged = threadIdx.x / kLanes; staged < Loop::kTile / 2; staged += kGemmThreads / kLanes) {
      const int row = work.first_row + staged / 16 * 32 + 16 * half + staged % 16;
      if (row >= work.row_end) break;
      const Run<Sum> sums{staging + staged * kPitch + column, kOutputRun};
      writer.write(row, fetch_run<kOutputRun>(sums, kLanes, aligned));
    }
    __syncthreads();
  }
}

template <class Loop, class SourceA, class SourceB>
MYDEV_INLINE void multiply_tile(const GemmParams& params, const typename SourceA::Params& a,
                                const typename SourceB::Params& b, const BlockWork& work) {
  extern __shared__ __align__(128) uint8_t gemm_shared[];
  Loop loop;
  loop.template run<SourceA, SourceB>(a, b, work, gemm_shared);
  write_tile(loop, params, work, reinterpret_cast<typename Loop::Sum*>(gemm_shared));
}

template <class Loop, class SourceA, class SourceB>
__global__ void __launch_bounds__(kGemmThreads, Loop::kMinBlocks)
    gemm(const __grid_constant__ GemmParams params, const __grid_constant__ typename SourceA::Params a,
         const __grid_constant__ typename SourceB::Params b) {
  multiply_tile<Loop, SourceA, SourceB>(params, a, b, BlockWork(params, Loop::kTile, Loop::kTile));
}

}  // namespace mydev::device
