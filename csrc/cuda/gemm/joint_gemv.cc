#include "csrc/cuda/gemm/joint_gemv.h"

#include <algorithm>
#include <optional>

#include "csrc/cuda/gemm/gemm.h"
#include "csrc/cuda/gemm/joint_gemv_params.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

std::optional<GemmTiling> PlanJointGemv(const Tensor& out, const Tensor& input, size_t weights, int device) {
  if (out.numel() == 0 || input.size(0) > device::kGemvRows || weights > device::kMaxJointGemvs) return std::nullopt;
  const std::optional<GemmTiling> tiling = TileGemv({input.dtype(), false, 1, out.size(0), out.size(1), input.size(1)},
                                                    /*along_depth=*/true, GetEngine().properties(device));
  return tiling && tiling->splits == 1 ? tiling : std::nullopt;
}

}  // namespace

absl::Status JointLinear(const Tensor& out, const Tensor& input, absl::Span<const Tensor> weights, bool allow_tf32,
                         Stream stream) {
  const std::optional<GemmTiling> tiling = PlanJointGemv(out, input, weights.size(), stream.device);
  device::JointGemvs gemvs = {};
  int64_t start = 0, blocks = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    const Tensor share = out.Narrow(1, start, weights[i].size(0));
    start += share.size(1);
    if (!tiling) {
      MYDEV_RETURN_IF_ERROR(Gemm(share, input, weights[i].Transpose(0, 1), {.allow_tf32 = allow_tf32}, stream));
      continue;
    }
    gemvs.params[i] = DescribeGemm({input.dtype(), input.size(1)}, *tiling, {share.Unsqueeze(0)});
    gemvs.weights[i] = DescribeMatrix(weights[i].Unsqueeze(0), /*along_depth=*/true);
    blocks = std::max<int64_t>(blocks, gemvs.params[i].column_tiles);
  }
  if (!tiling) return absl::OkStatus();
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("joint_gemv.cuh", "joint_gemv", input.dtype()));
  return kernel.Launch(stream, {{blocks, std::ssize(weights)}, {tiling->threads}}, gemvs,
                       DescribeMatrix(input.Unsqueeze(0), /*along_depth=*/true));
}

}  // namespace mydev::cuda
