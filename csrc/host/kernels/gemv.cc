#include <algorithm>
#include <bit>
#include <numeric>

#include "csrc/host/kernels/gemm.h"

namespace mydev::host {
namespace {

constexpr int64_t kWeightsPerThread = 1 << 15;
constexpr int64_t kMinStreamedDepth = 32;
constexpr int64_t kMaxDotRows = 24;
// A dot product ends in a sum across lanes, which a shorter one does not repay.
constexpr int64_t kMinDotVectors = 16;

StreamedProduct Piece(const Product& product, const Matrices& b, int64_t batch, Range depth, Range columns) {
  return {.x = product.a.At(batch, 0, depth.begin),
          .x_stride = product.a.row_stride,
          .rows = static_cast<int>(product.rows),
          .weights = b.At(batch, depth.begin, columns.begin),
          .weight_stride = b.column_stride == 1 ? b.row_stride : b.column_stride,
          .depth = depth.size(),
          .columns = columns.size(),
          .out = product.c + batch * product.c_batch_stride + columns.begin,
          .out_stride = product.c_row_stride};
}

void AddRows(const Processor& processor, const StreamedProduct& to, const float* from, int64_t from_stride) {
  for (int64_t r = 0; r < to.rows; ++r) {
    float* out = to.out + r * to.out_stride;
    processor.kernels->arithmetic(Arithmetic::kAdd, out, from + r * from_stride, 1, out, to.columns);
  }
}

// Both forms cut the depth, since the rounding error of a chain of additions grows with its length.
void DotInPieces(const Processor& processor, const StreamedProduct& whole) {
  const int64_t pieces = CeilDiv(whole.depth, kMaxBlockDepth * processor.kernels->lanes);
  for (int64_t i = 0; i < pieces; ++i) {
    const Range depth = Share(whole.depth, i, pieces, kFloatsPerLine);
    StreamedProduct piece = whole;
    piece.x += depth.begin;
    piece.weights += depth.begin;
    piece.depth = depth.size();
    piece.accumulate = i > 0;
    processor.kernels->dot_rows(piece);
  }
}

// `spare` has room for the result, with rows `spare_stride` apart.
void SumInPieces(const Processor& processor, const StreamedProduct& whole, float* spare, int64_t spare_stride) {
  const int64_t step = BlockDepth(whole.depth);
  for (int64_t k = 0; k < whole.depth; k += step) {
    StreamedProduct piece = whole;
    piece.x += k;
    piece.weights += k * whole.weight_stride;
    piece.depth = std::min(step, whole.depth - k);
    if (k > 0) {
      piece.out = spare;
      piece.out_stride = spare_stride;
    }
    processor.kernels->sum_scaled_rows(piece);
    if (k > 0) AddRows(processor, whole, spare, spare_stride);
  }
}

}  // namespace

bool HasFewRows(const VectorKernels& kernels, const Product& product, const Matrices& b) {
  if (product.rows <= kStreamedRows) return product.depth >= kMinStreamedDepth;
  if (b.column_stride == 1 || product.rows > kMaxDotRows || product.depth < kMinDotVectors * kernels.lanes)
    return false;
  // Dot products load more than the register tile does. They win where its vectors would be one, or an eighth empty.
  return product.rows <= kernels.lanes || 8 * product.rows < 7 * RoundUp(product.rows, kernels.lanes);
}

absl::Status MultiplyFewRows(const Processor& processor, const Product& product, const Matrices& b) {
  const bool by_rows = b.column_stride == 1;
  const int parts = processor.PartsFor(product.batch * product.columns * product.depth, kWeightsPerThread);
  // Threads stream whole rows of b where they can, so the depth is cut into slices whose sums are added afterwards.
  constexpr int64_t kMinSliceDepth = 192;
  constexpr int64_t kMaxSlices = 16;
  constexpr int64_t kSliceUnit = 24;  // A multiple of the number of rows that are read side by side.
  const int64_t slices =
      by_rows && product.batch == 1
          ? std::bit_floor<uint64_t>(std::clamp<int64_t>(product.depth / kMinSliceDepth, 1, kMaxSlices))
          : 1;
  const int64_t strips = parts / std::gcd(parts, product.batch * slices);
  const int64_t sum_stride = RoundUp(product.columns, kFloatsPerLine);
  const int64_t spares = by_rows && CeilDiv(product.depth, slices) + kSliceUnit > kMaxBlockDepth ? parts : 0;
  MYDEV_ASSIGN_OR_RETURN(float* sums, Scratch((slices - 1 + spares) * product.rows * sum_stride));
  const auto sums_of = [&](int64_t slice) { return sums + (slice - 1) * product.rows * sum_stride; };

  processor.run(parts, [&](int part) {
    const Range tasks = Share(product.batch * slices * strips, part, parts);
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t slice = task / strips % slices;
      const Range columns = Share(product.columns, task % strips, strips, kFloatsPerLine);
      StreamedProduct piece =
          Piece(product, b, task / strips / slices, Share(product.depth, slice, slices, kSliceUnit), columns);
      if (slice > 0) {
        piece.out = sums_of(slice) + columns.begin;
        piece.out_stride = sum_stride;
      }
      by_rows ? SumInPieces(processor, piece, spares > 0 ? sums_of(slices + part) : nullptr, sum_stride)
              : DotInPieces(processor, piece);
      if (slice == 0 && product.column_bias != nullptr)
        AddRows(processor, piece, product.column_bias + columns.begin, 0);
    }
  });
  const StreamedProduct whole = Piece(product, b, 0, {0, product.depth}, {0, product.columns});
  for (int64_t slice = 1; slice < slices; ++slice) AddRows(processor, whole, sums_of(slice), sum_stride);
  return absl::OkStatus();
}

}  // namespace mydev::host
