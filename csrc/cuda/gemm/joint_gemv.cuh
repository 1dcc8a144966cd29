// Several GEMVs of one left operand. Each has a row of the grid, which is as long as the widest needs.
#pragma once

#include "csrc/cuda/gemm/gemv.cuh"
#include "csrc/cuda/gemm/joint_gemv_params.h"

namespace mydev::device {

template <class T>
__global__ void __launch_bounds__(32 * kGemvMaxWarps)
    joint_gemv(const __grid_constant__ JointGemvs gemvs, const __grid_constant__ MatrixOperand a) {
  const GemmParams& params = gemvs.params[blockIdx.y];
  if (blockIdx.x >= params.row_tiles * params.column_tiles) return;
  Gemv<T, kAlongDepth> product(params, a);
  product.sum_along_depth(gemvs.weights[blockIdx.y]);
  product.write();
}

}  // namespace mydev::device
