#include "csrc/cuda/reduce/rows.h"

#include <algorithm>

#include "csrc/cuda/pointwise/layout.h"
#include "csrc/cuda/reduce/reduce_loop.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

constexpr int64_t kSharedBlockThreads = 128;
// With this many, a row of 1,024 floats stays within a warp and needs no barrier.
constexpr int64_t kRowStepsPerThread = 8;
constexpr int64_t kStaticSharedBytes = 2048;
// Rows share their column vectors if a block can hold this many of them within SharingBlockBytes().
constexpr int64_t kSharingRows = 8;
constexpr int64_t kFewestSharingBlocks = 8;
// A row has one block. Longer rows are better spread over the device, even though that reads them twice.
constexpr int64_t kLongestRow = 262'144;
// The same holds sooner if the rows are too few to fill the device.
constexpr int64_t kLongestOfFewRows = 65'536;
constexpr int64_t kFewRows = 32;
// Narrower rows would leave most of a block idle while it sums.
constexpr int64_t kFewestSummedVectors = 64;
constexpr int64_t kMostSummingBlocksEach = 4;

// Leaves room for another block on the multiprocessor, with its static memory.
int64_t SharingBlockBytes(int device) { return std::min<int64_t>(80 * 1024, RoomForRows(device) / 2); }

RowLaunch MakeLaunch(int64_t rows, int64_t columns, int64_t lanes, int64_t threads, int64_t staged_steps,
                     int operands) {
  return {{rows, columns, static_cast<int32_t>(lanes), static_cast<int32_t>(staged_steps), 0, 0},
          {{CeilDiv(rows, threads / lanes)}, {threads}, staged_steps * threads * operands * kVectorBytes}};
}

RowLaunch WithColumnVectors(RowLaunch launch, int count, DType dtype) {
  const int64_t vector_bytes = RoundUp(launch.plan.columns * ElementSize(dtype), kVectorBytes);
  launch.plan.vectors_offset = static_cast<int32_t>(launch.shape.shared_bytes);
  launch.plan.vector_bytes = static_cast<int32_t>(vector_bytes);
  launch.shape.shared_bytes += count * vector_bytes;
  return launch;
}

}  // namespace

int64_t RoomForRows(int device) {
  return GetEngine().properties(device).max_shared_memory_per_block - kStaticSharedBytes;
}

bool SuitsOneBlockEach(int64_t rows, int64_t columns) {
  return columns <= (rows <= kFewRows ? kLongestOfFewRows : kLongestRow);
}

RowLaunch PlanRows(const Tensor& first, int64_t rows, int64_t columns, int operands, int column_vectors,
                   DType vector_dtype) {
  const int64_t width = kVectorBytes / first.element_size();
  const bool aligned = first.IsAligned(kVectorBytes) && (rows == 1 || columns % width == 0);
  const int64_t vectors = CeilDiv(aligned ? columns : columns + width - 1, width);

  const int64_t room = RoomForRows(first.device());
  const auto lanes_for = [&](int64_t spare_lanes) {
    const int64_t wanted = std::max<int64_t>({CeilDiv(vectors * operands, kRowStepsPerThread), kWarp, spare_lanes});
    return PowerOfTwoAtLeast(std::min({wanted, vectors, int64_t{device::kMaxRowThreads}}));
  };

  if (column_vectors > 0 && rows >= kSharingRows * kFewestSharingBlocks) {
    const int64_t lanes = lanes_for(0);
    const int64_t threads = kSharingRows * std::max<int64_t>(lanes, kWarp);
    const RowLaunch launch = WithColumnVectors(
        MakeLaunch(rows, columns, lanes, threads, CeilDiv(vectors, lanes), operands), column_vectors, vector_dtype);
    if (launch.shape.shared_bytes <= SharingBlockBytes(first.device()) &&
        launch.shape.block.x <= device::kMaxRowThreads)
      return launch;
  }

  // Few rows leave threads to spare, which then shorten each other's way.
  const int64_t some_rows = std::max<int64_t>(rows, 1);
  const int64_t lanes = lanes_for(ResidentBlocks(first.device(), 1) / some_rows / 4);
  const int64_t threads = std::max(lanes, std::min(kSharedBlockThreads, RoundUp(some_rows * lanes, kWarp)));
  return MakeLaunch(rows, columns, lanes, threads,
                    std::min(CeilDiv(vectors, lanes), room / (threads * operands * kVectorBytes)), operands);
}

std::optional<RowLaunch> PlanSummedRows(const Tensor& first, int operands, DType vector_dtype) {
  const int64_t rows = first.size(0);
  const int64_t columns = first.size(1);
  const int64_t width = kVectorBytes / first.element_size();
  const int64_t vectors = columns / width;
  if (!first.IsAligned(kVectorBytes) || columns % width != 0) return std::nullopt;
  if (vectors < kFewestSummedVectors || vectors > device::kMaxRowThreads) return std::nullopt;
  // With fewer rows for each block, its sums would cost about as much as the second pass.
  const int64_t multiprocessors = GetEngine().properties(first.device()).multiprocessors;
  const int64_t affordable_blocks = CeilDiv(rows, device::kMaxSummedRows);
  if (3 * affordable_blocks < 2 * multiprocessors) return std::nullopt;

  const int64_t room = RoomForRows(first.device());
  constexpr int64_t kFewestThreads = int64_t{device::kMaxSummedRows} * kWarp;
  const int64_t threads = vectors <= kFewestThreads ? kFewestThreads : PowerOfTwoAtLeast(vectors);
  for (int64_t lanes = PowerOfTwoAtLeast(threads / device::kMaxSummedRows); threads % lanes == 0; lanes *= 2) {
    RowLaunch launch = WithColumnVectors(MakeLaunch(rows, columns, lanes, threads, CeilDiv(vectors, lanes), operands),
                                         1, vector_dtype);
    if (launch.shape.shared_bytes > SharingBlockBytes(first.device())) continue;
    const int64_t blocks_each = std::min(kMostSummingBlocksEach, room / launch.shape.shared_bytes);
    const int64_t most_blocks =
        std::min({blocks_each * multiprocessors, ResidentBlocks(first.device(), threads), affordable_blocks});
    launch.shape.grid.x = CeilDiv(launch.shape.grid.x, CeilDiv(launch.shape.grid.x, most_blocks));
    return launch;
  }
  return std::nullopt;
}

}  // namespace mydev::cuda
