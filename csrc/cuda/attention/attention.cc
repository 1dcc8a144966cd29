#include "csrc/cuda/attention/attention.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "csrc/cuda/attention/attention_params.h"
#include "csrc/cuda/gemm/gemm.h"
#include "csrc/cuda/pointwise/layout.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

constexpr int64_t kMaxWidth = 256;
constexpr int64_t kLeastKeysPerSplit = 256;

// Heads are padded with zeros to one of four widths.
int PaddedWidth(int64_t width) { return static_cast<int>(std::bit_ceil(std::max<uint64_t>(width, 32))); }

int SharedBytes(DType dtype, int64_t width, bool backward) {
  return device::AttentionSharedBytes(PaddedWidth(width), ElementSize(dtype), backward);
}

device::HeadTensor Describe(const Tensor& tensor) {
  const auto stride = [&](int dim) { return tensor.size(dim) > 1 ? tensor.stride(dim) : 0; };
  return {tensor.data(),
          stride(0),
          stride(1),
          stride(2),
          tensor.stride(3),
          static_cast<int32_t>(tensor.size(3)),
          HasAlignedVectors(tensor, 3, VectorWidth(tensor.dtype()))};
}

// A problem that kernels can read. It keeps alive the copies that this took.
struct Launcher {
  static absl::StatusOr<Launcher> For(AttentionProblem problem, bool backward, Stream stream) {
    const int64_t width = std::max(problem.key.size(3), problem.value.size(3));
    const int64_t group = problem.query.size(1) / problem.key.size(1);
    MYDEV_REQUIRE(HasAttentionKernel(problem.query.dtype(), width, backward, stream.device), kInvalidArgument,
                  "there is no fused kernel for ", Name(problem.query.dtype()), " heads of width ", width,
                  " on this device. Call scaled_dot_product_attention, which then uses plain math.");
    MYDEV_REQUIRE(group * std::max(problem.query.size(2), problem.key.size(2)) < kMaxGemmSize / 2, kInvalidArgument,
                  "the sequences are too long");
    for (Tensor* input : {&problem.query, &problem.key, &problem.value}) {
      MYDEV_ASSIGN_OR_RETURN(*input, WithAlignedVectors(*input, 3, stream));
    }
    if (backward) {
      MYDEV_ASSIGN_OR_RETURN(problem.out, WithAlignedVectors(problem.out, 3, stream));
    }
    const Tensor& query = problem.query;
    const Dims scores = {query.size(0), query.size(1), query.size(2), problem.key.size(2)};
    const device::AttentionParams params = {
        .query = Describe(query),
        .key = Describe(problem.key),
        .value = Describe(problem.value),
        .bias = problem.bias ? Describe(problem.bias->Expand(scores)) : device::HeadTensor{},
        .out = Describe(problem.out),
        .log_sum_exp = Describe(problem.log_sum_exp.Unsqueeze(3)),
        .group = MakeDivider<int32_t>(group),
        .key_heads = static_cast<int32_t>(problem.key.size(1)),
        .rows = static_cast<int32_t>(group * query.size(2)),
        .keys = static_cast<int32_t>(problem.key.size(2)),
        .scale = static_cast<float>(problem.scale),
        .causal = problem.causal,
        .drop_below = static_cast<uint32_t>(std::lround(problem.dropout * 65536)),
        .keep_scale = problem.dropout < 1 ? static_cast<float>(1 / (1 - problem.dropout)) : 0,
        .seed = static_cast<uint64_t*>(problem.seed.data()),
        .offset = static_cast<uint64_t*>(problem.offset.data())};
    const int64_t heads = query.size(0) * params.key_heads;
    return Launcher{params, query.dtype(), PaddedWidth(width), heads, backward, std::move(problem)};
  }

  int64_t Blocks(int64_t own_length) const { return heads * CeilDiv(own_length, device::kOwnRows); }
  LaunchShape Shape(int64_t blocks) const {
    return {{blocks}, {device::kAttentionThreads}, SharedBytes(dtype, width, backward)};
  }

  device::AttentionParams params;
  DType dtype;
  int width;
  int64_t heads;  // Of keys, over the whole batch.
  bool backward;
  AttentionProblem problem;
};

}  // namespace

bool HasAttentionKernel(DType dtype, int64_t width, bool backward, int device) {
  return (dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16) && width <= kMaxWidth &&
         SharedBytes(dtype, width, backward) <= GetEngine().properties(device).max_shared_memory_per_block;
}

absl::Status Attention(const AttentionProblem& problem, const device::PhiloxState& random, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Launcher launcher, Launcher::For(problem, /*backward=*/false, stream));
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("attention.cuh", "attention", launcher.dtype, launcher.width));
  const device::AttentionParams& params = launcher.params;
  // Decoding has too few rows to fill the card, so the keys are shared out too.
  const int64_t blocks = launcher.Blocks(params.rows);
  const int64_t keys = problem.causal ? std::min(problem.key.size(2), problem.query.size(2)) : params.keys;
  const int64_t wanted =
      std::min(2 * GetEngine().properties(stream.device).multiprocessors / blocks, keys / kLeastKeysPerSplit);
  const int64_t keys_per_split = RoundUp(CeilDiv(keys, std::max<int64_t>(wanted, 1)), device::kOwnRows);
  device::AttentionSplits splits = {static_cast<int32_t>(CeilDiv(keys, keys_per_split)),
                                    static_cast<int32_t>(keys_per_split)};
  if (splits.count == 1) return kernel.Launch(stream, launcher.Shape(blocks), params, splits, random);

  const int64_t rows = launcher.heads * params.rows;
  MYDEV_ASSIGN_OR_RETURN(const Tensor partials,
                         Empty({rows * splits.count * (launcher.width + 2)}, DType::kFloat32, stream));
  splits.outs = static_cast<float*>(partials.data());
  splits.softmaxes = reinterpret_cast<device::SplitSoftmax*>(splits.outs + rows * splits.count * launcher.width);
  MYDEV_RETURN_IF_ERROR(kernel.Launch(stream, launcher.Shape(blocks * splits.count), params, splits, random));
  MYDEV_ASSIGN_OR_RETURN(const Kernel merge, GetKernel("attention.cuh", "attention_merge", launcher.dtype));
  return merge.Launch(stream, {{rows}, {launcher.width}}, params, splits);
}

absl::Status AttentionBackward(const Tensor& grad_query, const Tensor& grad_key, const Tensor& grad_value,
                               const Tensor& grad_out, const AttentionProblem& problem, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Launcher launcher, Launcher::For(problem, /*backward=*/true, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor aligned_grad_out, WithAlignedVectors(grad_out, 3, stream));
  const device::AttentionParams& params = launcher.params;
  MYDEV_ASSIGN_OR_RETURN(
      const BufferPtr summaries,
      AllocateBuffer(launcher.Blocks(params.rows) * device::kOwnRows * sizeof(device::RowSummary), stream));
  const device::AttentionGradients gradients = {Describe(aligned_grad_out), Describe(grad_query), Describe(grad_key),
                                                Describe(grad_value),
                                                static_cast<device::RowSummary*>(summaries->data())};
  const auto run = [&](std::string_view own_axis, int64_t length) -> absl::Status {
    MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("attention_backward.cuh", "attention_backward",
                                                          launcher.dtype, launcher.width, own_axis));
    const int64_t parts = CeilDiv(launcher.width, device::kMaxGradientColumns);
    return kernel.Launch(stream, launcher.Shape(launcher.Blocks(length) * parts), params, gradients);
  };
  MYDEV_RETURN_IF_ERROR(run("kRows", params.rows));
  return run("kKeys", params.keys);
}

}  // namespace mydev::cuda
