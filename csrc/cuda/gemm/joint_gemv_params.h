#pragma once

#include "csrc/cuda/gemm/gemm_params.h"

namespace mydev::device {

constexpr int kMaxJointGemvs = 4;

struct JointGemvs {
  GemmParams params[kMaxJointGemvs];
  MatrixOperand weights[kMaxJointGemvs];
};

}  // namespace mydev::device
