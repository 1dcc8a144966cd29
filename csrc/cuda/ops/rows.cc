#include "csrc/cuda/ops/rows.h"

#include <algorithm>

#include "csrc/cuda/ops/reduce_loop.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

constexpr int64_t kWarp = 32;
constexpr int64_t kVectorBytes = 16;
constexpr int64_t kSharedBlockThreads = 128;
// With this many, a row of 1,024 floats stays within a warp and needs no barrier.
constexpr int64_t kStepsPerThread = 8;
constexpr int64_t kStaticSharedBytes = 2048;

}  // namespace

RowLaunch PlanRows(const Tensor& first, int64_t rows, int64_t columns, int operands) {
  const int64_t width = kVectorBytes / first.element_size();
  const bool aligned = first.IsAligned(kVectorBytes) && (rows == 1 || columns % width == 0);
  const int64_t vectors = CeilDiv(aligned ? columns : columns + width - 1, width);

  // Few rows leave threads to spare, which then shorten each other's way.
  const int64_t spare_lanes = ResidentBlocks(first.device(), 1) / std::max<int64_t>(rows, 1) / 4;
  const int64_t wanted = std::max({CeilDiv(vectors * operands, kStepsPerThread), kWarp, spare_lanes});
  const int64_t lanes = PowerOfTwoAtLeast(std::min({wanted, vectors, int64_t{device::kMaxRowThreads}}));
  const int64_t threads =
      std::max(lanes, std::min(kSharedBlockThreads, RoundUp(std::max<int64_t>(rows, 1) * lanes, kWarp)));

  const int64_t step_bytes = threads * operands * kVectorBytes;
  const int64_t room = GetEngine().properties(first.device()).max_shared_memory_per_block - kStaticSharedBytes;
  const int64_t staged_steps = std::min(CeilDiv(vectors, lanes), room / step_bytes);
  return {{rows, columns, static_cast<int32_t>(lanes), static_cast<int32_t>(staged_steps)},
          {{CeilDiv(rows, threads / lanes)}, {threads}, staged_steps * step_bytes}};
}

}  // namespace mydev::cuda
