#include "csrc/cuda/reduce/scan.h"

#include <algorithm>

#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/cuda/pointwise/layout.h"
#include "csrc/cuda/reduce/scan_params.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

using device::kScanThreads;

constexpr std::string_view kScanFile = "scan.cuh";
constexpr int kItemsPerThread = 4;
// Segments cost a second reading of the input, so they must be this many tiles long, and this many.
constexpr int64_t kTilesPerSegment = 2;
constexpr int64_t kFewestSegments = 4;

absl::Status Scan(const DeviceOp& op, const Tensor& input, int64_t length, int64_t inner, Stream stream) {
  if (input.numel() == 0) return absl::OkStatus();
  MYDEV_ASSIGN_OR_RETURN(const Tensor source, Contiguous(input, stream));
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                         GetKernel(op.file, "scan", op.type, input.dtype(), kItemsPerThread, op.state_bytes));
  const int64_t columns = input.numel() / length;
  const int64_t width = std::min<int64_t>(kWarp, PowerOfTwoAtLeast(inner));
  const int64_t depth = std::min(kScanThreads / width, PowerOfTwoAtLeast(CeilDiv(length, kItemsPerThread)));
  const int64_t teams = columns / inner * CeilDiv(inner, width);
  const int64_t threads = std::min<int64_t>(kScanThreads, RoundUp(teams * depth * width, kWarp));
  device::ScanPlan plan{
      length, inner, teams, CeilDiv(inner, width), length, static_cast<int32_t>(depth), static_cast<int32_t>(width)};
  LaunchShape shape{{CeilDiv(teams, threads / (depth * width))}, {threads}};

  const int64_t tile = depth * kItemsPerThread;
  const int64_t segments =
      std::min(ResidentBlocks(stream.device, threads) / shape.grid.x, length / (tile * kTilesPerSegment));
  const void* data = source.data();
  const auto launch = [&] { return kernel.LaunchWith(stream, shape, {ParamsOf(plan), op.params, ParamsOf(data)}); };
  if (segments < kFewestSegments) return launch();

  plan.segment_length = RoundUp(CeilDiv(length, segments), tile);
  shape.grid.y = CeilDiv(length, plan.segment_length);
  MYDEV_ASSIGN_OR_RETURN(const BufferPtr totals, AllocateBuffer(columns * shape.grid.y * op.state_bytes, stream));
  plan.totals = totals->data();
  plan.totals_only = true;
  MYDEV_RETURN_IF_ERROR(launch());
  plan.totals_only = false;
  return launch();
}

absl::Status ScanAlong(const DeviceOp& op, const Tensor& input, int dim, Stream stream) {
  if (input.rank() == 0) return Scan(op, input, 1, 1, stream);
  return Scan(op, input, input.size(dim), Product(input.sizes().subspan(dim + 1)), stream);
}

absl::Status Select(std::string_view action, const Tensor& mask, const device::SelectionParams& params, Stream stream) {
  if (params.capacity == 0 && !params.too_short.log) return absl::OkStatus();
  return Scan({kScanFile, Instantiate("SelectionOp", action), sizeof(int64_t), ParamsOf(params)}, mask, mask.numel(), 1,
              stream);
}

absl::Status MoveSelected(const Tensor& tensor, const Tensor& mask, const Tensor& list, bool to_list, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const MergedLayout layout, MergeDims(tensor.sizes(), {tensor.strides()}, DimOrder::kKeep));
  device::ErrorSink too_short{};
  if (!to_list) {
    MYDEV_ASSIGN_OR_RETURN(too_short,
                           GetErrorSink(stream, absl::StatusCode::kInvalidArgument,
                                        "Number of elements of source < number of ones in mask. It has $0."));
  }
  return Select(Instantiate("MoveSelected", BitsType(tensor.element_size()), to_list), mask.Expand(tensor.sizes()),
                {list.data(),
                 list.size(0),
                 {list.stride(0)},
                 too_short,
                 MakeShape<int64_t>(layout.sizes),
                 MakeStrided<int64_t>(tensor.data(), layout.strides[0])},
                stream);
}

}  // namespace

absl::Status Cumulate(ScanKind kind, const Tensor& input, int dim, const Tensor& out, Stream stream) {
  // The gradient of logcumsumexp cancels large terms, which magnifies float's rounding past what the CPU gives.
  const bool widen = kind == ScanKind::kLogSumExp && out.dtype() == DType::kFloat32;
  const DType state = widen ? DType::kFloat64 : ComputeType(out.dtype());
  const std::string combiner = Instantiate(kind == ScanKind::kSum    ? "Sum"
                                           : kind == ScanKind::kProd ? "Prod"
                                                                     : "LogSumExp",
                                           state);
  return WriteContiguous(out, out.dtype(), stream, [&](const Tensor& target) {
    const device::ScanOutputs outputs{target.data(), nullptr};
    return ScanAlong(
        {kScanFile, Instantiate("CumulativeOp", out.dtype(), combiner), ElementSize(state), ParamsOf(outputs)}, input,
        dim, stream);
  });
}

absl::Status CumulateExtreme(Extremum which, const Tensor& input, int dim, const Tensor& values, const Tensor& indices,
                             Stream stream) {
  return WriteContiguous(values, input.dtype(), stream, [&](const Tensor& extremes) {
    return WriteContiguous(indices, DType::kInt64, stream, [&](const Tensor& positions) {
      const device::ScanOutputs outputs{extremes.data(), static_cast<int64_t*>(positions.data())};
      return ScanAlong({kScanFile, Instantiate("CumulativeExtremeOp", input.dtype(), which == Extremum::kMax),
                        kIndexedStateBytes, ParamsOf(outputs)},
                       input, dim, stream);
    });
  });
}

absl::Status ListNonzero(const Tensor& input, const Tensor& coordinates, Stream stream) {
  if (input.rank() == 0) return absl::OkStatus();
  MYDEV_REQUIRE(input.rank() <= device::kMaxRank, kUnimplemented, "the input has ", input.rank(),
                " dimensions, and kernels take at most ", device::kMaxRank, ". Flatten it.");
  const Dims innermost_first(input.sizes().rbegin(), input.sizes().rend());
  return Select("ListCoordinates", input,
                {coordinates.data(),
                 coordinates.size(0),
                 {coordinates.stride(0), coordinates.stride(1)},
                 {},
                 MakeShape<int64_t>(innermost_first),
                 {}},
                stream);
}

absl::Status MaskedSelect(const Tensor& input, const Tensor& mask, const Tensor& list, Stream stream) {
  return MoveSelected(input, mask, list, /*to_list=*/true, stream);
}

absl::Status MaskedScatter(const Tensor& out, const Tensor& mask, const Tensor& list, Stream stream) {
  return MoveSelected(out, mask, list, /*to_list=*/false, stream);
}

}  // namespace mydev::cuda
