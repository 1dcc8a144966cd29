#include "csrc/cuda/norm/softmax.h"

#include <algorithm>
#include <optional>

#include "csrc/cuda/pointwise/copy.h"
#include "csrc/cuda/pointwise/elementwise.h"
#include "csrc/cuda/pointwise/elementwise_params.h"
#include "csrc/cuda/pointwise/layout.h"
#include "csrc/cuda/reduce/reduce_loop.h"
#include "csrc/cuda/reduce/rows.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

constexpr std::string_view kSoftmaxFile = "softmax.cuh";
constexpr int64_t kTeamBlockThreads = 256;  // As in teams.cuh.
constexpr int64_t kLongestShortRow = 16;
// The elements that a member of a team keeps in registers.
constexpr int kFewSteps = 8;
constexpr int kMostSteps = 32;
// Positions are 32-bit, and a block looks a little ahead.
constexpr int64_t kMostElementsForTeams = int64_t{1} << 30U;

int64_t RowLength(const Tensor& tensor, int dim) { return tensor.rank() == 0 ? 1 : tensor.size(dim); }

bool GoesByRows(const Tensor& tensor, int dim) {
  if (tensor.rank() == 0) return true;
  return Product(tensor.sizes().subspan(dim + 1)) == 1 &&
         SuitsOneBlockEach(tensor.numel() / tensor.size(dim), tensor.size(dim));
}

RowLaunch RowsAlong(const Tensor& tensor, int dim, int operands) {
  return PlanRows(tensor, tensor.numel() / RowLength(tensor, dim), RowLength(tensor, dim), operands);
}

absl::StatusOr<Tensor> OneForEachRow(const Tensor& tensor, int dim, Stream stream) {
  return Empty(ReducedSizes(tensor.sizes(), OneDim(dim)), ComputeType(tensor.dtype()), stream);
}

struct TeamLaunch {
  device::SoftmaxTeams plan;
  std::string_view team;
  int steps;

  template <class... Sources>
  absl::Status Run(std::string_view name, SoftmaxKind kind, DType dtype, const Tensor& out, Stream stream,
                   Sources... sources) const {
    MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("softmax_teams.cuh", name, dtype, out.dtype(), team, steps));
    const LaunchShape shape = {{CeilDiv(plan.rows, kTeamBlockThreads / plan.team_size)}, {kTeamBlockThreads}};
    return WriteContiguous(out, out.dtype(), stream, [&](const Tensor& target) {
      return kernel.Launch(stream, shape, plan, kind, sources..., target.data());
    });
  }
};

std::optional<TeamLaunch> PlanTeams(const Tensor& tensor, int dim) {
  if (tensor.rank() == 0 || !tensor.IsContiguous() || tensor.numel() > kMostElementsForTeams) return std::nullopt;
  const int64_t length = tensor.size(dim), inner = Product(tensor.sizes().subspan(dim + 1));
  const auto launch = [&](std::string_view team, int64_t size, int steps) {
    const device::SoftmaxTeams plan = {static_cast<int32_t>(tensor.numel() / length), static_cast<int32_t>(length),
                                       MakeDivider<int32_t>(inner), static_cast<int32_t>(size)};
    return length <= size * steps ? std::optional(TeamLaunch{plan, team, steps}) : std::nullopt;
  };
  if (inner == 1) {
    if (length > kLongestShortRow || length * tensor.element_size() % kVectorBytes == 0) return std::nullopt;
    return launch("RowTeam", PowerOfTwoAtLeast(length), 1);
  }
  // A block's rows must be enough to fill a sector.
  const int64_t largest = kTeamBlockThreads * tensor.element_size() / device::kSectorBytes;
  const int64_t size = std::min(PowerOfTwoAtLeast(CeilDiv(length, kFewSteps)), largest);
  return launch("ColumnTeam", size, length <= size * kFewSteps ? kFewSteps : kMostSteps);
}

}  // namespace

absl::Status Softmax(SoftmaxKind kind, const Tensor& input, int dim, const Tensor& out, Stream stream) {
  if (input.numel() == 0) return absl::OkStatus();
  if (const std::optional<TeamLaunch> teams = PlanTeams(input, dim)) {
    return teams->Run("softmax_teams", kind, input.dtype(), out, stream, input.data());
  }
  if (GoesByRows(input, dim)) {
    MYDEV_ASSIGN_OR_RETURN(const Tensor rows, Contiguous(input, stream));
    MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel(kSoftmaxFile, "softmax_rows", input.dtype(), out.dtype()));
    const RowLaunch launch = RowsAlong(rows, dim, 1);
    return WriteContiguous(out, out.dtype(), stream, [&](const Tensor& target) {
      return kernel.Launch(stream, launch.shape, launch.plan, kind, rows.data(), target.data());
    });
  }
  MYDEV_ASSIGN_OR_RETURN(const Tensor max, OneForEachRow(input, dim, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor factor, OneForEachRow(input, dim, stream));
  MYDEV_RETURN_IF_ERROR(
      Reduce({kSoftmaxFile, Instantiate("SoftmaxStatsOp", max.dtype()), 2 * max.element_size(), ParamsOf(kind)},
             {input}, OneDim(dim), {max, factor}, stream));
  return Map({kSoftmaxFile, "softmax_element"}, max.dtype(), out,
             {input, max, factor, Operand::Struct("SoftmaxKind", kind)}, stream);
}

absl::Status SoftmaxBackward(SoftmaxKind kind, const Tensor& grad, const Tensor& output, int dim,
                             const Tensor& grad_input, Stream stream) {
  if (grad.numel() == 0) return absl::OkStatus();
  const bool are_alike = grad.dtype() == output.dtype() && grad.IsContiguous();
  if (const std::optional<TeamLaunch> teams = are_alike ? PlanTeams(output, dim) : std::nullopt) {
    return teams->Run("softmax_grad_teams", kind, output.dtype(), grad_input, stream, grad.data(), output.data());
  }
  if (GoesByRows(grad, dim)) {
    MYDEV_ASSIGN_OR_RETURN(const Tensor grad_rows, Contiguous(grad, output.dtype(), stream));
    MYDEV_ASSIGN_OR_RETURN(const Tensor output_rows, Contiguous(output, stream));
    MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                           GetKernel(kSoftmaxFile, "softmax_grad_rows", output.dtype(), grad_input.dtype()));
    const RowLaunch launch = RowsAlong(grad_rows, dim, 2);
    return WriteContiguous(grad_input, grad_input.dtype(), stream, [&](const Tensor& target) {
      return kernel.Launch(stream, launch.shape, launch.plan, kind, grad_rows.data(), output_rows.data(),
                           target.data());
    });
  }
  MYDEV_ASSIGN_OR_RETURN(const Tensor sum, OneForEachRow(output, dim, stream));
  MYDEV_RETURN_IF_ERROR(
      Reduce({kSoftmaxFile, Instantiate("SoftmaxGradSumOp", sum.dtype()), sum.element_size(), ParamsOf(kind)},
             {grad, output}, OneDim(dim), {sum}, stream));
  return Map({kSoftmaxFile, "softmax_grad_element"}, sum.dtype(), grad_input,
             {grad, output, sum, Operand::Struct("SoftmaxKind", kind)}, stream);
}

}  // namespace mydev::cuda
