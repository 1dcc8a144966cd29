#include "csrc/cuda/random/categorical.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/kernel.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/cuda/random/categorical_params.h"
#include "csrc/cuda/sort/sort.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

using device::kRaceThreads;

constexpr int64_t kColumnsPerLane = 4;
constexpr int64_t kLongestSingleHeat = 4096;
constexpr int64_t kHeatsPerMultiprocessor = 8;
constexpr int64_t kLeaderBytes = 16;
constexpr int64_t kMostLogits = int64_t{1} << 24;

absl::Status RunRace(const Tensor& weights, const device::PhiloxState& random, void* quotients, const Tensor& winners,
                     Stream stream) {
  const int64_t rows = weights.size(0);
  const int64_t columns = weights.size(1);
  // The variates lie as they would in empty_like(weights).
  const bool by_columns = weights.stride(0) > 0 && weights.stride(0) < weights.stride(1);
  device::Race race{
      weights.data(), {weights.stride(0), weights.stride(1)}, {by_columns ? 1 : columns, by_columns ? rows : 1}, rows,
      columns,
      /*heats=*/1};
  race.lanes = static_cast<int32_t>(
      std::min<uint64_t>(std::bit_ceil<uint64_t>(CeilDiv(columns, kColumnsPerLane)), kRaceThreads));
  if (columns > kLongestSingleHeat) {
    const int64_t to_fill = kHeatsPerMultiprocessor * GetEngine().properties(stream.device).multiprocessors;
    race.heats = std::min<int64_t>({CeilDiv(to_fill, rows), columns / (kColumnsPerLane * kRaceThreads), kRaceThreads});
  }
  race.random = random;
  MYDEV_ASSIGN_OR_RETURN(race.bad_weight, GetErrorSink(stream, absl::StatusCode::kInvalidArgument, kBadWeight));
  MYDEV_ASSIGN_OR_RETURN(race.zero_sum, GetErrorSink(stream, absl::StatusCode::kInvalidArgument, kZeroWeights));
  MYDEV_ASSIGN_OR_RETURN(const BufferPtr leaders,
                         AllocateBuffer(race.heats > 1 ? rows * race.heats * kLeaderBytes : 0, stream));
  race.quotients = quotients;
  race.leaders = leaders->data();
  race.winners = static_cast<int64_t*>(winners.data());

  MYDEV_ASSIGN_OR_RETURN(const Kernel heats, GetKernel("race.cuh", "race_heats", weights.dtype()));
  MYDEV_RETURN_IF_ERROR(
      heats.Launch(stream, {{CeilDiv(rows * race.heats, kRaceThreads / race.lanes)}, {kRaceThreads}}, race));
  if (race.heats == 1) return absl::OkStatus();
  MYDEV_ASSIGN_OR_RETURN(const Kernel last, GetKernel("race.cuh", "race_final", ComputeType(weights.dtype())));
  return last.Launch(stream, {{rows}, {kRaceThreads}}, race);
}

}  // namespace

absl::Status SampleWithoutReplacement(const Tensor& weights, const device::PhiloxState& random, const Tensor& out,
                                      Stream stream) {
  if (out.numel() == 0) return absl::OkStatus();
  if (out.size(1) == 1) {
    return WriteContiguous(out, DType::kInt64, stream,
                           [&](const Tensor& winners) { return RunRace(weights, random, nullptr, winners, stream); });
  }
  MYDEV_ASSIGN_OR_RETURN(const Tensor quotients, Empty(weights.sizes(), weights.dtype(), stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor winners, Empty({out.size(0)}, DType::kInt64, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor largest, Empty(out.sizes(), weights.dtype(), stream));
  MYDEV_RETURN_IF_ERROR(RunRace(weights, random, quotients.data(), winners, stream));
  return Sort(quotients, /*descending=*/true, largest, out, stream);
}

absl::Status TruncateLogits(const Tensor& logits, double temperature, int64_t top_k, double top_p, const Tensor& out,
                            Stream stream) {
  if (out.numel() == 0) return absl::OkStatus();
  const int64_t length = logits.size(1);
  MYDEV_REQUIRE(length <= kMostLogits, kInvalidArgument, "number of categories cannot exceed 2^24, but 'logits' has ",
                length);
  // Up to the last sum that rounds to the float32 of 1 - top_p, with which the plain ops compare.
  const auto share = static_cast<float>(1 - top_p);
  const double dropped = top_p < 1 ? (double{share} + std::nextafter(share, 2.0F)) / 2 : -1;
  const device::Truncation rule{static_cast<float>(temperature), static_cast<int32_t>(std::min(top_k, length)),
                                dropped};
  MYDEV_ASSIGN_OR_RETURN(const Tensor rows, logits.stride(1) == 1 ? logits : Contiguous(logits, stream));
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("truncate_logits.cuh", "truncate_logits"));
  return kernel.Launch(stream, {{rows.size(0)}, {device::kTruncateThreads}}, rows.data(), rows.stride(0),
                       static_cast<int32_t>(length), rule, out.data());
}

}  // namespace mydev::cuda
