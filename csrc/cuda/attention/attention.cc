#include "csrc/cuda/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "csrc/cuda/attention/attention_params.h"
#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/gemm/gemm_tiling.h"
#include "csrc/cuda/jit/kernel_cache.h"
#include "csrc/cuda/pointwise/layout.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

constexpr int kHeadWidths[] = {32, 64, 128, 256};
constexpr int64_t kLeastKeysPerSplit = 256;

// The narrowest kernel that holds a head and fits in shared memory.
std::optional<int> PaddedWidth(DType dtype, int64_t width, bool backward, const DeviceProperties& card) {
  if (dtype != DType::kFloat32 && dtype != DType::kFloat16 && dtype != DType::kBFloat16) return std::nullopt;
  for (const int padded : kHeadWidths) {
    const int shared_bytes = device::AttentionSharedBytes(padded, ElementSize(dtype), backward);
    if (padded >= width && shared_bytes <= card.max_shared_memory_per_block) return padded;
  }
  return std::nullopt;
}

int64_t HeadWidth(const AttentionProblem& problem) { return std::max(problem.key.size(3), problem.value.size(3)); }
int64_t GroupSize(const AttentionProblem& problem) { return problem.query.size(1) / problem.key.size(1); }

int64_t Sequences(const AttentionProblem& problem) {
  return problem.packed ? problem.packed->count : problem.query.size(0);
}
int64_t Queries(const AttentionProblem& problem) {
  return problem.packed ? problem.packed->max_queries : problem.query.size(2);
}
int64_t Keys(const AttentionProblem& problem) {
  return problem.packed ? problem.packed->max_keys : problem.key.size(2);
}

int64_t VisibleKeys(const AttentionProblem& problem) {
  return problem.causal ? std::min(Keys(problem), Queries(problem)) : Keys(problem);
}

// The padded width, or why no kernel takes the problem.
absl::StatusOr<int> RequireKernel(const AttentionProblem& problem, bool backward, const DeviceProperties& card) {
  const std::optional<int> width = PaddedWidth(problem.query.dtype(), HeadWidth(problem), backward, card);
  MYDEV_REQUIRE(width, kInvalidArgument, "there is no fused kernel for ", Name(problem.query.dtype()),
                " heads of width ", HeadWidth(problem),
                " on this device. Call scaled_dot_product_attention, which then uses plain math.");
  MYDEV_REQUIRE(GroupSize(problem) * std::max(Queries(problem), Keys(problem)) < kMaxGemmSize / 2, kInvalidArgument,
                "the sequences are too long");
  return *width;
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
      common, Describe(flex.blocks), MakeDivider<int32_t>(std::min(flex.block_queries, Queries(problem))),
      MakeDivider<int32_t>(std::min(flex.block_keys, Keys(problem))),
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
  static absl::StatusOr<Launcher> For(AttentionProblem problem, int width, bool backward, Stream stream) {
    const int64_t group = GroupSize(problem);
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
        .rows = static_cast<int32_t>(group * Queries(problem)),
        .keys = static_cast<int32_t>(Keys(problem)),
        .scale = static_cast<float>(problem.scale),
        .causal = problem.causal,
        .drop_below = static_cast<uint32_t>(std::lround(problem.dropout * 65536)),
        .keep_scale = problem.dropout < 1 ? static_cast<float>(1 / (1 - problem.dropout)) : 0,
        .seed = DataOf<uint64_t>(problem.seed),
        .offset = DataOf<uint64_t>(problem.offset)};
    const int64_t heads = Sequences(problem) * params.key_heads;
    return Launcher{params, query.dtype(), width, heads, backward, std::move(problem)};
  }

  int64_t Blocks(int64_t own_length) const { return heads * CeilDiv(own_length, device::kOwnRows); }
  LaunchShape Shape(int64_t blocks) const {
    return {{blocks}, {device::kAttentionThreads}, device::AttentionSharedBytes(width, ElementSize(dtype), backward)};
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
  int width;
  int64_t heads;  // Of keys, over the whole batch.
  bool backward;
  AttentionProblem problem;
};

std::optional<AttentionTiling> PlanFlash(const AttentionProblem& problem, const DeviceProperties& card) {
  const std::optional<int> width = PaddedWidth(problem.query.dtype(), HeadWidth(problem), /*backward=*/false, card);
  if (!width) return std::nullopt;
  return AttentionTiling{*width, 1, RoundUp(VisibleKeys(problem), device::kOwnRows)};
}

// Decoding has too few rows to fill the card, so the keys are shared out too.
std::optional<AttentionTiling> PlanFlashDecoding(const AttentionProblem& problem, const DeviceProperties& card) {
  const int64_t rows = GroupSize(problem) * Queries(problem);
  const int64_t blocks = Sequences(problem) * problem.key.size(1) * CeilDiv(rows, device::kOwnRows);
  const int64_t keys = VisibleKeys(problem);
  const int64_t wanted = std::min(2 * card.multiprocessors / blocks, keys / kLeastKeysPerSplit);
  const std::optional<AttentionTiling> whole = PlanFlash(problem, card);
  if (!whole || wanted < 2 || (problem.packed && !problem.packed->may_split)) return std::nullopt;
  const int64_t keys_per_split = RoundUp(CeilDiv(keys, wanted), device::kOwnRows);
  return AttentionTiling{whole->width, CeilDiv(keys, keys_per_split), keys_per_split};
}

absl::Status RunFlash(const AttentionProblem& problem, const AttentionTiling& tiling, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Launcher launcher, Launcher::For(problem, tiling.width, /*backward=*/false, stream));
  const device::AttentionParams& params = launcher.params;
  const LaunchShape shape = launcher.Shape(launcher.Blocks(params.rows) * tiling.splits);
  device::AttentionSplits splits = {static_cast<int32_t>(tiling.splits), static_cast<int32_t>(tiling.keys_per_split)};
  const auto attend = [&] {
    return launcher.Launch("attention", Cat(",", launcher.width), shape, stream, splits, problem.random);
  };
  if (splits.count == 1) return attend();

  const int64_t rows = launcher.heads * params.rows;
  MYDEV_ASSIGN_OR_RETURN(const Tensor partials,
                         Empty({rows * splits.count * (launcher.width + 2)}, DType::kFloat32, stream));
  splits.outs = static_cast<float*>(partials.data());
  splits.softmaxes = reinterpret_cast<device::SplitSoftmax*>(splits.outs + rows * splits.count * launcher.width);
  MYDEV_RETURN_IF_ERROR(attend());
  return launcher.Launch("attention_merge", "", {{rows}, {launcher.width}}, stream, splits);
}

constexpr Candidate<AttentionProblem, AttentionTiling> kAttentionCandidates[] = {
    {"flash decoding", PlanFlashDecoding, RunFlash},
    {"flash", PlanFlash, RunFlash},
};

}  // namespace

bool HasAttentionKernel(DType dtype, int64_t width, bool backward, int device) {
  return PaddedWidth(dtype, width, backward, GetEngine().properties(device)).has_value();
}

Plans<AttentionProblem, AttentionTiling> Candidates(const AttentionProblem& problem, const DeviceProperties& card) {
  return PlansFrom(kAttentionCandidates, problem, card);
}

absl::Status Attention(AttentionProblem problem, const device::PhiloxState& random, Stream stream) {
  const DeviceProperties& card = GetEngine().properties(stream.device);
  MYDEV_RETURN_IF_ERROR(RequireKernel(problem, /*backward=*/false, card).status());
  problem.random = random;
  return Candidates(problem, card).front().Run(stream);
}

absl::Status AttentionBackward(const Tensor& grad_query, const Tensor& grad_key, const Tensor& grad_value,
                               const Tensor& grad_out, const AttentionProblem& problem, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const int width,
                         RequireKernel(problem, /*backward=*/true, GetEngine().properties(stream.device)));
  MYDEV_ASSIGN_OR_RETURN(const Launcher launcher, Launcher::For(problem, width, /*backward=*/true, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor aligned_grad_out, WithAlignedVectors(grad_out, 3, stream));
  const device::AttentionParams& params = launcher.params;
  MYDEV_ASSIGN_OR_RETURN(
      const BufferPtr summaries,
      AllocateBuffer(launcher.Blocks(params.rows) * device::kOwnRows * sizeof(device::RowSummary), stream));
  const device::AttentionGradients gradients = {Describe(aligned_grad_out), Describe(grad_query), Describe(grad_key),
                                                Describe(grad_value),
                                                static_cast<device::RowSummary*>(summaries->data())};
  const auto run = [&](std::string_view own_axis, int64_t length) -> absl::Status {
    const int64_t parts = CeilDiv(launcher.width, device::kMaxGradientColumns);
    return launcher.Launch("attention_backward", Cat(",", launcher.width, ",", own_axis),
                           launcher.Shape(launcher.Blocks(length) * parts), stream, gradients);
  };
  MYDEV_RETURN_IF_ERROR(run("kRows", params.rows));
  return run("kKeys", params.keys);
}

}  // namespace mydev::cuda
