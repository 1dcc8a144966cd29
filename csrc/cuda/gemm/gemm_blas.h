// cuBLASLt's row in the table of GEMMs.
#pragma once

#include <optional>

#include "csrc/cuda/gemm/gemm.h"

namespace mydev::cuda {

std::optional<GemmTiling> PlanBlas(const GemmProblem& problem, const DeviceProperties& card);

// Only the library knows whether it has an algorithm. If not: kUnavailable, with every input intact for the next plan.
absl::Status RunBlas(const GemmProblem& problem, const GemmTiling& tiling, Stream stream);

}  // namespace mydev::cuda
