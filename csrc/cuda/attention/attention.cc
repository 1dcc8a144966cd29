#include "csrc/cuda/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "csrc/cuda/attention/attention_params.h"
#include "csrc/cuda/attention/attention_tiling.h"
#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/gemm/gemm_tiling.h"
#include "csrc/cuda/jit/kernel_cache.h"
#include "csrc/cuda/pointwise/layout.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

// Or why no kernel takes the problem.
absl::StatusOr<AttentionTiling> RequireTiling(const AttentionProblem& problem, AttentionPass pass, Stream stream) {
  const std::optional<AttentionTiling> tiling = TileAttention(problem, pass, GetEngine().properties(stream.device));
  MYDEV_REQUIRE(tiling, kInvalidArgument, "there is no fused kernel for ", Name(problem.query.dtype()),
                " heads of width ", problem.width(),
                " on this device. Call scaled_dot_product_attention, which then uses plain math.");
  MYDEV_REQUIRE(problem.group() * std::max(problem.queries(), problem.keys()) < kMaxGemmSize / 2, kInvalidArgument,
                "the sequences are too long");
  return *tiling;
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

template <class T>
T* DataOf(const std::optional<Tensor>& tensor) {
  return tensor ? static_cast<T*>(tensor->data()) : nullptr;
}

absl::StatusOr<device::PackedParams> DescribePacked(const device::AttentionParams& common,
                                                    const AttentionProblem& problem, Stream stream) {
  const PackedSequences& packed = *problem.packed;
  MYDEV_ASSIGN_OR_RETURN(const device::ErrorSink bad_sequence,
                         GetErrorSink(stream, absl::StatusCode::kInvalidArgument,
                                      "sequence $0 must lie within query and key, and be no longer than max_q and "
                                      "max_k. Check cu_seq_q, cu_seq_k and seqused_k."));
  MYDEV_ASSIGN_OR_RETURN(const device::ErrorSink bad_page, GetIndexErrorSink(stream));
  const auto narrow = [](int64_t value) { return static_cast<int32_t>(std::min<int64_t>(value, INT32_MAX)); };
  return device::PackedParams{common,
                              DataOf<int32_t>(packed.query_starts),
                              DataOf<int32_t>(packed.key_starts),
                              DataOf<int32_t>(packed.used_keys),
                              DataOf<int32_t>(packed.pages),
                              narrow(packed.pages ? packed.pages->size(1) : 0),
                              narrow(problem.key.size(0)),
                              MakeDivider<int32_t>(packed.pages ? problem.key.size(2) : 1),
                              narrow(problem.query.size(2)),
                              narrow(problem.key.size(2)),
                              narrow(packed.left),
                              narrow(packed.right),
                              bad_sequence,
                              bad_page};
}

absl::StatusOr<device::FlexParams> DescribeFlex(const device::AttentionParams& common, const AttentionProblem& problem,
                                                Stream stream) {
  const FlexMods& flex = *problem.flex;
  MYDEV_REQUIRE(std::max(flex.tensors.size(), flex.numbers.size()) <= device::kMaxCaptures, kInvalidArgument,
                "the mods capture too many values");
  device::FlexParams params = {
      common, Describe(flex.blocks), MakeDivider<int32_t>(std::min(flex.block_queries, problem.queries())),
      MakeDivider<int32_t>(std::min(flex.block_keys, problem.keys())),
      flex.grad_log_sum_exp ? Describe(flex.grad_log_sum_exp->Unsqueeze(3)) : device::HeadTensor{}};
  for (device::CapturedTensor* captured = params.captures.tensors; const Tensor& tensor : flex.tensors) {
    MYDEV_REQUIRE(tensor.rank() <= device::kMaxCapturedRank, kInvalidArgument,
                  "a captured tensor has too many dimensions");
    std::ranges::copy(tensor.sizes(), captured->sizes);
    std::ranges::copy(tensor.strides(), captured->strides);
    captured++->data = tensor.data();
  }
  std::ranges::copy(flex.numbers, params.captures.numbers);
  MYDEV_ASSIGN_OR_RETURN(params.captures.bad_index, GetIndexErrorSink(stream));
  return params;
}

// A problem that kernels can read. It keeps alive the copies that this took.
struct Launcher {
  static absl::StatusOr<Launcher> For(AttentionProblem problem, bool backward, Stream stream) {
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
        .group = MakeDivider<int32_t>(problem.group()),
        .key_heads = MakeDivider<int32_t>(problem.key.size(1)),
        .rows = static_cast<int32_t>(problem.rows()),
        .keys = static_cast<int32_t>(problem.keys()),
        .scale = static_cast<float>(problem.scale),
        .causal = problem.causal,
        .drop_below = static_cast<uint32_t>(std::lround(problem.dropout * 65536)),
        .keep_scale = problem.dropout < 1 ? static_cast<float>(1 / (1 - problem.dropout)) : 0,
        .seed = DataOf<uint64_t>(problem.seed),
        .offset = DataOf<uint64_t>(problem.offset)};
    return Launcher{params, query.dtype(), backward, std::move(problem)};
  }

  // Launches `copies` blocks for each tile of a pass's own rows or keys.
  template <class... Arguments>
  absl::Status LaunchTiles(AttentionPass pass, const AttentionTiling& tiling, int64_t copies, Stream stream,
                           const Arguments&... arguments) {
    const bool owns_keys = pass == AttentionPass::kKeyGradients;
    const int64_t tiles = CeilDiv(owns_keys ? params.keys : params.rows, tiling.own);
    params.tiles = MakeDivider<int32_t>(std::max<int64_t>(tiles, 1));
    std::string others =
        Cat(",", tiling.width, ",", tiling.own, ",", tiling.streamed, tiling.tensor_cores ? ",true" : ",false");
    if (backward) others += owns_keys ? ",kKeys" : ",kRows";
    return Launch(backward ? "attention_backward" : "attention", others,
                  {{problem.key_heads() * tiles * copies}, {32 * tiling.warps}, SharedBytes(tiling, dtype, pass)},
                  stream, arguments...);
  }

  // Launches the problem's variant of a kernel, whose other template arguments are the dtype and then `others`.
  template <class... Arguments>
  absl::Status Launch(std::string_view name, std::string_view others, const LaunchShape& shape, Stream stream,
                      const Arguments&... arguments) const {
    const std::string_view type = KernelType(dtype);
    if (problem.flex) {
      MYDEV_ASSIGN_OR_RETURN(std::string prelude, IncludeLines({"flex_attention.cuh"}));
      prelude += Cat("namespace mydev::device {\n", problem.flex->source, "\n}\n");
      MYDEV_ASSIGN_OR_RETURN(
          const Kernel kernel,
          KernelFromPrelude(prelude, Instantiate(name, Cat(type, others), Instantiate("FlexHead", dtype, "Mods"))));
      MYDEV_ASSIGN_OR_RETURN(const device::FlexParams flex, DescribeFlex(params, problem, stream));
      return kernel.Launch(stream, shape, flex, arguments...);
    }
    if (!problem.packed) {
      MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                             GetKernel(backward ? "attention_backward.cuh" : "attention.cuh", name, Cat(type, others)));
      return kernel.Launch(stream, shape, params, arguments...);
    }
    MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("packed_attention.cuh", name, Cat(type, others),
                                                          Instantiate("PackedHead", dtype)));
    MYDEV_ASSIGN_OR_RETURN(const device::PackedParams packed, DescribePacked(params, problem, stream));
    return kernel.Launch(stream, shape, packed, arguments...);
  }

  device::AttentionParams params;
  DType dtype;
  bool backward;
  AttentionProblem problem;
};

absl::Status RunFlash(const AttentionProblem& problem, const AttentionTiling& tiling, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(Launcher launcher, Launcher::For(problem, /*backward=*/false, stream));
  device::AttentionSplits splits = {{MakeDivider<int32_t>(tiling.splits)}, static_cast<int32_t>(tiling.keys_per_part)};
  const auto attend = [&] {
    return launcher.LaunchTiles(AttentionPass::kForward, tiling, tiling.splits, stream, splits, problem.random);
  };
  if (tiling.splits == 1) return attend();

  const int64_t rows = problem.key_heads() * problem.rows();
  MYDEV_ASSIGN_OR_RETURN(const Tensor partials,
                         Empty({rows * tiling.splits * (tiling.width + 2)}, DType::kFloat32, stream));
  splits.outs = static_cast<float*>(partials.data());
  splits.softmaxes = reinterpret_cast<device::SplitSoftmax*>(splits.outs + rows * tiling.splits * tiling.width);
  MYDEV_RETURN_IF_ERROR(attend());
  return launcher.Launch("attention_merge", "", {{rows}, {32}}, stream, splits, tiling.width);
}

constexpr Candidate<AttentionProblem, AttentionTiling> kAttentionCandidates[] = {
    {"decoding", PlanDecoding, RunFlash},
    {"split keys", PlanSplitKeys, RunFlash},
    {"flash", PlanFlash, RunFlash},
};

}  // namespace

bool HasAttentionKernel(DType dtype, int64_t width, bool backward, int device) {
  const AttentionPass pass = backward ? AttentionPass::kKeyGradients : AttentionPass::kForward;
  return SmallTiles(dtype, width, pass, GetEngine().properties(device)).has_value();
}

Plans<AttentionProblem, AttentionTiling> Candidates(const AttentionProblem& problem, const DeviceProperties& card) {
  return PlansFrom(kAttentionCandidates, problem, card);
}

absl::Status Attention(AttentionProblem problem, const device::PhiloxState& random, Stream stream) {
  MYDEV_RETURN_IF_ERROR(RequireTiling(problem, AttentionPass::kForward, stream).status());
  problem.random = random;
  return Candidates(problem, GetEngine().properties(stream.device)).front().Run(stream);
}

absl::Status AttentionBackward(const Tensor& grad_query, const Tensor& grad_key, const Tensor& grad_value,
                               const Tensor& grad_out, const AttentionProblem& problem, Stream stream) {
  using enum AttentionPass;
  MYDEV_ASSIGN_OR_RETURN(const AttentionTiling rows, RequireTiling(problem, kQueryGradient, stream));
  MYDEV_ASSIGN_OR_RETURN(const AttentionTiling keys, RequireTiling(problem, kKeyGradients, stream));
  MYDEV_ASSIGN_OR_RETURN(Launcher launcher, Launcher::For(problem, /*backward=*/true, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor aligned_grad_out, WithAlignedVectors(grad_out, 3, stream));
  const int64_t padded_rows = RoundUp(problem.rows(), rows.own);
  MYDEV_ASSIGN_OR_RETURN(const BufferPtr summaries,
                         AllocateBuffer(problem.key_heads() * padded_rows * sizeof(device::RowSummary), stream));
  const device::AttentionGradients gradients = {Describe(aligned_grad_out),
                                                Describe(grad_query),
                                                Describe(grad_key),
                                                Describe(grad_value),
                                                static_cast<device::RowSummary*>(summaries->data()),
                                                static_cast<int32_t>(padded_rows)};
  const int parts = device::GradientParts(rows.width);
  MYDEV_RETURN_IF_ERROR(launcher.LaunchTiles(kQueryGradient, rows, parts, stream, gradients));
  return launcher.LaunchTiles(kKeyGradients, keys, parts, stream, gradients);
}

}  // namespace mydev::cuda
