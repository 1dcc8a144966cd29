// The tiled GEMM: any main loop, over any two sources. Convolutions are this kernel too.
#pragma once

#include "csrc/cuda/gemm/gemm_mma.cuh"
#include "csrc/cuda/gemm/gemm_simt.cuh"
#include "csrc/cuda/gemm/gemm_write.cuh"

namespace mydev::device {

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
  multiply_tile<Loop, SourceA, SourceB>(params, a, b, BlockWork(params, Loop::kRows, Loop::kColumns));
}

}  // namespace mydev::device
