#include "csrc/host/gemm/gemv.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "csrc/host/gemm/packing.h"
#include "csrc/host/pointwise/kernels.h"

namespace mydev::host {
namespace {

constexpr int64_t kWeightsPerThread = 1 << 15;

SerialGemm Piece(const Gemm& gemm, int64_t batch, Range depth, Range columns) {
  return {.x = static_cast<const float*>(gemm.a.At(batch, 0, depth.begin).data),
          .x_stride = gemm.a.row_stride,
          .rows = static_cast<int>(gemm.rows),
          .weights = gemm.b.At(batch, depth.begin, columns.begin),
          .weight_stride = gemm.b.column_stride == 1 ? gemm.b.row_stride : gemm.b.column_stride,
          .depth = depth.size(),
          .columns = columns.size(),
          .out = gemm.c + batch * gemm.c_batch_stride + columns.begin,
          .out_stride = gemm.c_row_stride};
}

void AddRows(const Processor& processor, const SerialGemm& to, const float* from, int64_t from_stride) {
  for (int64_t r = 0; r < to.rows; ++r) {
    float* out = to.out + r * to.out_stride;
    processor.isa->float32().pointwise->arithmetic(Arithmetic::kAdd, out, from + r * from_stride, 1, out, to.columns);
  }
}

// Both forms cut the depth, since the rounding error of a chain of additions grows with its length.
void DotInPieces(const Processor& processor, const SerialGemm& whole) {
  const int64_t pieces = CeilDiv(whole.depth, kMaxBlockDepth * processor.isa->lanes);
  for (int64_t i = 0; i < pieces; ++i) {
    const Range depth = Share(whole.depth, i, pieces, kFloatsPerLine);
    SerialGemm piece = whole;
    piece.x += depth.begin;
    piece.weights = whole.weights + depth.begin;
    piece.depth = depth.size();
    piece.accumulate = i > 0;
    processor.isa->For(whole.weights.dtype).gemm->gemv_dot(piece);
  }
}

// `spare` has room for the result, with rows `spare_stride` apart.
void SumInPieces(const Processor& processor, const SerialGemm& whole, float* spare, int64_t spare_stride) {
  const int64_t step = BlockDepth(whole.depth);
  for (int64_t k = 0; k < whole.depth; k += step) {
    SerialGemm piece = whole;
    piece.x += k;
    piece.weights = whole.weights + k * whole.weight_stride;
    piece.depth = std::min(step, whole.depth - k);
    if (k > 0) {
      piece.out = spare;
      piece.out_stride = spare_stride;
    }
    processor.isa->For(whole.weights.dtype).gemm->gemv_axpy(piece);
    if (k > 0) AddRows(processor, whole, spare, spare_stride);
  }
}

}  // namespace

absl::Status Gemv(const Processor& processor, const Gemm& gemm) {
  const bool by_rows = gemm.b.column_stride == 1;
  const int parts = processor.PartsFor(gemm.batch * gemm.columns * gemm.depth, kWeightsPerThread);
  // Threads stream whole rows of b where they can, so the depth is cut into slices whose sums are added afterwards.
  constexpr int64_t kMinSliceDepth = 192;
  constexpr int64_t kMaxSlices = 16;
  constexpr int64_t kSliceUnit = 24;  // A multiple of the number of rows that are read side by side.
  const int64_t slices = by_rows && gemm.batch == 1
                             ? std::bit_floor<uint64_t>(std::clamp<int64_t>(gemm.depth / kMinSliceDepth, 1, kMaxSlices))
                             : 1;
  const int64_t strips = parts / std::gcd(parts, gemm.batch * slices);
  const int64_t sum_stride = RoundUp(gemm.columns, kFloatsPerLine);
  const int64_t spares = by_rows && CeilDiv(gemm.depth, slices) + kSliceUnit > kMaxBlockDepth ? parts : 0;
  MYDEV_ASSIGN_OR_RETURN(float* sums, Scratch((slices - 1 + spares) * gemm.rows * sum_stride));
  const auto sums_of = [&](int64_t slice) { return sums + (slice - 1) * gemm.rows * sum_stride; };

  processor.run(parts, [&](int part) {
    const Range tasks = Share(gemm.batch * slices * strips, part, parts);
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t slice = task / strips % slices;
      const Range columns = Share(gemm.columns, task % strips, strips, kFloatsPerLine);
      SerialGemm piece = Piece(gemm, task / strips / slices, Share(gemm.depth, slice, slices, kSliceUnit), columns);
      if (slice > 0) {
        piece.out = sums_of(slice) + columns.begin;
        piece.out_stride = sum_stride;
      }
      by_rows ? SumInPieces(processor, piece, spares > 0 ? sums_of(slices + part) : nullptr, sum_stride)
              : DotInPieces(processor, piece);
      if (slice == 0 && gemm.column_bias != nullptr) AddRows(processor, piece, gemm.column_bias + columns.begin, 0);
    }
  });
  const SerialGemm whole = Piece(gemm, 0, {0, gemm.depth}, {0, gemm.columns});
  for (int64_t slice = 1; slice < slices; ++slice) AddRows(processor, whole, sums_of(slice), sum_stride);
  return absl::OkStatus();
}

}  // namespace mydev::host
