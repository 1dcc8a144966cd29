#include "csrc/cuda/gemm/gemm.h"

#include <algorithm>
#include <variant>

#include "csrc/cuda/gemm/gemm_blas.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

bool IsZero(const Scalar& value) {
  return std::visit([](auto number) { return number == decltype(number){}; }, value);
}

Tensor AsBatch(const Tensor& matrices) { return matrices.rank() == 2 ? matrices.Unsqueeze(0) : matrices; }

bool Overlap(const Tensor& a, const Tensor& b) {
  const auto end = [](const Tensor& t) { return static_cast<char*>(t.data()) + t.Extent() * t.element_size(); };
  return a.buffer() == b.buffer() && b.numel() > 0 && a.data() < end(b) && b.data() < end(a);
}

// The transposed problem has the same answer. A GEMV wants its thin side first, a GEMM its columns contiguous.
GemmProblem Transposed(const GemmProblem& problem) {
  GemmOutput output = problem.output;
  output.tensor = output.tensor.Transpose(1, 2);
  if (output.addend) output.addend = output.addend->Transpose(1, 2);
  return {problem.b, problem.a, output, problem.allow_tf32};
}

bool IsColumnMajor(const GemmOutput& output) { return output.tensor.stride(1) < output.tensor.stride(2); }

GemmShape ShapeOf(const Tensor& a, const Tensor& b, bool allow_tf32) {
  return {a.dtype(), allow_tf32, a.size(0), a.size(1), b.size(1), a.size(2)};
}

std::optional<GemmTiling> PlanGemv(const GemmProblem& problem, const DeviceProperties& card) {
  const auto& [a, b, output, allow_tf32] = problem;
  const bool thin = std::min(a.size(1), b.size(1)) <= MaxGemvRows(a.dtype(), allow_tf32, card);
  if (!thin && a.size(2) > 0) return std::nullopt;
  const bool transposed = thin ? b.size(1) < a.size(1) : IsColumnMajor(output);
  const Tensor& wide = transposed ? a : b;
  std::optional<GemmTiling> tiling =
      TileGemv(ShapeOf(transposed ? b : a, wide, allow_tf32), LiesAlongDepth(wide), card);
  if (tiling) tiling->transposed = transposed;
  return tiling;
}

absl::Status RunGemv(const GemmProblem& given, const GemmTiling& tiling, Stream stream) {
  const auto [a, b, output, allow_tf32] = tiling.transposed ? Transposed(given) : given;
  return LaunchGemv(a, b, tiling, output, stream);
}

std::optional<GemmTiling> PlanTiled(const GemmProblem& problem, const DeviceProperties& card) {
  if (problem.a.size(2) == 0) return std::nullopt;
  const auto& [a, b, output, allow_tf32] = problem;
  const bool transposed = IsColumnMajor(output);
  std::optional<GemmTiling> tiling = TileGemm(ShapeOf(transposed ? b : a, transposed ? a : b, allow_tf32), card);
  if (tiling) tiling->transposed = transposed;
  return tiling;
}

absl::Status RunTiled(const GemmProblem& given, const GemmTiling& tiling, Stream stream) {
  auto [a, b, output, allow_tf32] = tiling.transposed ? Transposed(given) : given;
  const bool tensor_cores = tiling.tensor_cores;
  if (tensor_cores) {
    MYDEV_ASSIGN_OR_RETURN(a, ForTensorCores(a, stream));
    MYDEV_ASSIGN_OR_RETURN(b, ForTensorCores(b, stream));
  }
  const device::MatrixOperand left = DescribeForTiles(a, tensor_cores);
  const device::MatrixOperand right = DescribeForTiles(b, tensor_cores);
  return LaunchGemm({a.dtype(), a.size(2), MatrixSource(left, tensor_cores), MatrixSource(right, tensor_cores)}, tiling,
                    output, stream);
}

constexpr Candidate<GemmProblem, GemmTiling> kGemmCandidates[] = {
    {"cublaslt", PlanBlas, RunBlas},
    {"gemv", PlanGemv, RunGemv},
    {"tiled", PlanTiled, RunTiled},
};

}  // namespace

Plans<GemmProblem, GemmTiling> Candidates(const GemmProblem& problem, const DeviceProperties& card) {
  return PlansFrom(kGemmCandidates, problem, card);
}

absl::Status Gemm(const Tensor& out, const Tensor& a, const Tensor& b, const GemmOptions& options, Stream stream) {
  if (out.numel() == 0) return absl::OkStatus();
  MYDEV_REQUIRE(a.dtype() == b.dtype() && (out.dtype() == a.dtype() || out.dtype() == SumType(a.dtype())),
                kInvalidArgument, "cannot multiply ", Name(a.dtype()), " by ", Name(b.dtype()), " into ",
                Name(out.dtype()));
  // As in BLAS, a zero factor means that its operands are not read, NaN or not.
  const int64_t depth = IsZero(options.alpha) ? 0 : a.sizes().back();
  GemmProblem problem = {
      AsBatch(a).Narrow(2, 0, depth),
      AsBatch(b).Transpose(1, 2).Narrow(2, 0, depth),
      {AsBatch(out), 1, std::nullopt, depth == 0 ? int64_t{1} : options.alpha, options.beta, options.activation},
      options.allow_tf32};
  GemmOutput& output = problem.output;
  // Blocks write while others still read. An addend that is the output itself is safe: a thread reads what it writes.
  bool clobbers_input = Overlap(out, a) || Overlap(out, b);
  const bool adds = options.addend && !IsZero(options.beta);
  if (adds && options.addend->dtype() == out.dtype()) {
    const Tensor addend = options.addend->Expand(out.sizes());
    clobbers_input |= Overlap(out, addend) && (addend.data() != out.data() || addend.strides() != out.strides());
    output.addend = AsBatch(addend);
  }
  if (clobbers_input) {
    MYDEV_ASSIGN_OR_RETURN(output.tensor, Empty(output.tensor.sizes(), out.dtype(), stream));
  }
  const auto plans = Candidates(problem, GetEngine().properties(stream.device));
  MYDEV_REQUIRE(!plans.empty(), kUnimplemented, "a GEMM with a dimension of more than ", kMaxGemmSize,
                " has no kernel");
  if (adds && !output.addend) {
    MYDEV_ASSIGN_OR_RETURN(const Tensor converted, Contiguous(*options.addend, out.dtype(), stream));
    output.addend = AsBatch(converted.Expand(out.sizes()));
  }
  absl::Status status;
  for (const auto& plan : plans) {
    status = plan.Run(stream);
    if (!absl::IsUnavailable(status)) break;
  }
  MYDEV_RETURN_IF_ERROR(status);
  return clobbers_input ? Copy(AsBatch(out), output.tensor, stream) : absl::OkStatus();
}

}  // namespace mydev::cuda
