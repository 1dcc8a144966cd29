#include "csrc/cuda/sparse/sparse_product.h"

#include <algorithm>
#include <bit>

#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/kernel.h"
#include "csrc/cuda/pointwise/elementwise.h"
#include "csrc/cuda/pointwise/layout.h"
#include "csrc/cuda/sparse/sparse_product_params.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

constexpr std::string_view kSparseFile = "sparse_product.cuh";
constexpr int64_t kTermsPerLane = 4;
constexpr int64_t kShortestLongRow = int64_t{4} * device::kSparseSegment;
constexpr int64_t kIndexedBytes = 16;

absl::StatusOr<device::ErrorSink> BadStartSink(Stream stream) {
  return GetErrorSink(stream, absl::StatusCode::kOutOfRange,
                      "a sparse index is out of bounds, or the compressed indices do not rise from 0 to nnz, near row "
                      "or column $0. Make the tensor with check_invariants=True to find out which");
}

absl::StatusOr<device::ErrorSink> BadIndexSink(Stream stream) {
  return GetErrorSink(stream, absl::StatusCode::kOutOfRange,
                      "sparse index $0 is out of bounds for a dimension of size $1. Correct the indices or the size");
}

absl::StatusOr<device::SparseRows> Describe(const CompressedRows& matrix, Stream stream) {
  device::SparseRows rows{matrix.starts.data(), matrix.columns.data(),
                          matrix.values.data(), matrix.starts.sizes().back() - 1,
                          matrix.width,         matrix.columns.sizes().back()};
  MYDEV_ASSIGN_OR_RETURN(rows.bad_start, BadStartSink(stream));
  MYDEV_ASSIGN_OR_RETURN(rows.bad_column, BadIndexSink(stream));
  return rows;
}

// Of a power of two that is at most `wanted`, and a warp.
int LogLanes(int64_t wanted) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(std::clamp<int64_t>(wanted, 1, kWarp)))) - 1;
}

LaunchShape GroupsOfLanes(int64_t count, int log_lanes) {
  return {{CeilDiv(count, device::kSparseThreads >> log_lanes)}, {device::kSparseThreads}};
}

// `combiner` names a template of combiners.cuh.
absl::Status CombineTerms(std::string_view combiner, int64_t state_bytes, const CompressedRows& matrix,
                          const Tensor& dense, const Tensor& out, void* chosen, Stream stream) {
  if (out.numel() == 0) return absl::OkStatus();
  MYDEV_ASSIGN_OR_RETURN(const device::SparseRows rows, Describe(matrix, stream));
  const int64_t features = out.size(1);
  const bool may_have_long_rows = std::min(rows.entries, rows.width) >= kShortestLongRow;
  const int64_t segments = may_have_long_rows ? rows.entries / device::kSparseSegment : 0;
  MYDEV_ASSIGN_OR_RETURN(const BufferPtr states, AllocateBuffer(segments * features * state_bytes, stream));
  const auto launch = [&](std::string_view name, int64_t lines, int64_t usual_entries) -> absl::Status {
    MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel(kSparseFile, name, Instantiate(combiner, out.dtype()),
                                                          dense.dtype(), matrix.columns.dtype()));
    // What the features leave of a warp shares a line's entries.
    const int log_lanes = LogLanes(std::min(kWarp / features, usual_entries));
    return kernel.Launch(
        stream, GroupsOfLanes(lines * features, log_lanes),
        device::SparseProduct{rows, dense.data(), features, log_lanes, states->data(), out.data(), chosen});
  };
  if (segments > 0) MYDEV_RETURN_IF_ERROR(launch("combine_segments", segments, device::kSparseSegment));
  return launch("sparse_times_dense", rows.height, rows.entries / rows.height);
}

}  // namespace

absl::Status CheckStarts(const Tensor& starts, int64_t entries, Stream stream) {
  const int last = starts.rank() - 1;
  const int64_t height = starts.size(last) - 1;
  const Tensor begins = starts.Narrow(last, 0, height);
  Dims row_number(starts.rank(), 0);
  row_number[last] = 1;
  MYDEV_ASSIGN_OR_RETURN(const device::ErrorSink sink, BadStartSink(stream));
  return ForEach({kSparseFile, "check_row", /*vectorize=*/false}, DType::kInt64, begins.sizes(),
                 {begins, starts.Narrow(last, 1, height), Operand::Offset(row_number), height, entries,
                  Operand::Struct("ErrorSink", sink)},
                 stream);
}

absl::Status CheckSparseIndices(const Tensor& indices, int64_t size, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const device::ErrorSink sink, BadIndexSink(stream));
  return ForEach({kSparseFile, "check_index", /*vectorize=*/false}, DType::kInt64, indices.sizes(),
                 {indices, size, Operand::Struct("ErrorSink", sink)}, stream);
}

absl::Status SparseTimesDense(const CompressedRows& matrix, const Tensor& dense, const Tensor& out, Stream stream) {
  return CombineTerms("Sum", out.element_size(), matrix, dense, out, nullptr, stream);
}

absl::Status ExtremeTerms(const CompressedRows& matrix, const Tensor& dense, bool largest, const Tensor& out,
                          const Tensor& chosen, Stream stream) {
  return CombineTerms(largest ? "ArgMax" : "ArgMin", kIndexedBytes, matrix, dense, out, chosen.data(), stream);
}

absl::Status SampledProduct(const Tensor& left, const Tensor& right, const CompressedRows& out, Stream stream) {
  MYDEV_RETURN_IF_ERROR(CheckStarts(out.starts, out.columns.sizes().back(), stream));
  MYDEV_ASSIGN_OR_RETURN(const device::SparseRows pattern, Describe(out, stream));
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                         GetKernel(kSparseFile, "sampled_product", left.dtype(), out.columns.dtype()));
  const int64_t count = out.values.numel();
  const int64_t depth = left.sizes().back();
  const int log_lanes = LogLanes(depth / kTermsPerLane);
  return kernel.Launch(stream, GroupsOfLanes(count, log_lanes), pattern, count, left.data(), right.data(), depth,
                       log_lanes, out.values.data());
}

}  // namespace mydev::cuda
