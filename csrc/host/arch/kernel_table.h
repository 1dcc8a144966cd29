// Compiles every family's loops for a vector type.
#pragma once

#include "csrc/host/attention/loops.h"
#include "csrc/host/bfloat16.h"
#include "csrc/host/conv/loops.h"
#include "csrc/host/float16.h"
#include "csrc/host/gemm/loops.h"
#include "csrc/host/instruction_set.h"
#include "csrc/host/norm/loops.h"
#include "csrc/host/optim/loops.h"
#include "csrc/host/pointwise/loops.h"
#include "csrc/host/quant/loops.h"
#include "csrc/host/spatial/loops.h"

namespace mydev::host {

template <class V, class T>
consteval Kernels KernelsOf(DType dtype) {
  return {dtype,
          &kAttentionKernels<V, T>,
          &kConvKernels<V, T>,
          &kGemmKernels<V, T>,
          &kNormKernels<V, T>,
          &kPointwiseKernels<V, T>,
          &kSpatialKernels<V, T>};
}

// A row for each element type, float32 first.
template <class V>
inline constexpr Kernels kKernelTables[] = {
    KernelsOf<V, float>(DType::kFloat32),
    KernelsOf<V, BFloat16>(DType::kBFloat16),
    KernelsOf<V, Float16>(DType::kFloat16),
};

template <class V>
consteval InstructionSet InstructionSetOf() {
  static_assert(kMaxPanelWidth % kPanelWidth<V> == 0 && kFloatsPerLine % V::kLanes == 0);
  return {V::kLanes, kPanelWidth<V>, kKernelTables<V>, &kOptimKernels<V>, kQuantKernels<V>};
}

}  // namespace mydev::host
