#include <algorithm>
#include <vector>

#include "csrc/cuda/linalg/jacobi_params.h"
#include "csrc/cuda/linalg/matrix.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

constexpr int32_t kMaxJacobiSweeps = 100;

absl::Status ApplyRotations(const Tensor& a, const device::JacobiRound& round, bool conjugate, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("jacobi.cuh", "apply_rotations", a.dtype()));
  const int64_t blocks = a.size(0) * round.meetings * CeilDiv(a.size(1), 32);
  const int64_t warps = CeilDiv(round.rotations.columns, device::kRotatedPerThread);
  return kernel.Launch(stream, {{blocks}, {32 * warps}}, AsMatrices(a), round, conjugate);
}

absl::Status PlayRound(const Tensor& a, const device::JacobiRound& round, const Tensor& unfinished, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("jacobi.cuh", "find_rotations", a.dtype()));
  const int64_t tables = CeilDiv(round.rotations.columns, 2);
  // Later meetings would undo the work of further sweeps.
  const bool alone = round.meetings == 1;
  MYDEV_RETURN_IF_ERROR(kernel.Launch(stream, {{a.size(0) * round.meetings}, {RoundUp(tables * tables, 32)}},
                                      AsMatrices(a), round, alone ? kMaxJacobiSweeps : 1, unfinished.data()));
  MYDEV_RETURN_IF_ERROR(ApplyRotations(a, round, /*conjugate=*/false, stream));
  if (alone || !round.two_sided) return absl::OkStatus();
  return ApplyRotations(a.Narrow(1, 0, a.size(2)).Transpose(1, 2), round, /*conjugate=*/true, stream);
}

}  // namespace

absl::Status RotateByJacobi(const Tensor& a, JacobiGoal goal, const Tensor& info, Stream stream) {
  const int64_t batch = a.size(0), order = a.size(2);
  const int64_t width = std::min<int64_t>(order, device::kPanelWidth), meetings = CeilDiv(order, device::kPanelWidth);
  MYDEV_ASSIGN_OR_RETURN(const Tensor rotations, Empty({batch * meetings, width, width}, a.dtype(), stream));
  MYDEV_ASSIGN_OR_RETURN(const BufferPtr outcomes,
                         AllocateBuffer(batch * meetings * sizeof(device::JacobiOutcome), stream));
  device::JacobiRound round = {AsMatrices(rotations), static_cast<device::JacobiOutcome*>(outcomes->data()),
                               static_cast<int32_t>(meetings), 0, goal == JacobiGoal::kDiagonal};
  std::vector<int32_t> unfinished(batch, 1);
  for (int sweep = 0; sweep < kMaxJacobiSweeps && std::ranges::count(unfinished, 1) > 0; ++sweep) {
    MYDEV_RETURN_IF_ERROR(Fill(info, int64_t{0}, stream));
    for (round.number = 0; round.number < 2 * meetings - 1; ++round.number) {
      MYDEV_RETURN_IF_ERROR(PlayRound(a, round, info, stream));
    }
    MYDEV_RETURN_IF_ERROR(CopyBytes({unfinished.data()}, {info.data(), info.device()}, batch * sizeof(int32_t)));
  }
  return absl::OkStatus();
}

}  // namespace mydev::cuda
