#include <algorithm>
#include <bit>
#include <numeric>

#include "csrc/host/kernels/gemm.h"

namespace mydev::host {
namespace {

constexpr int64_t kWeightsPerThread = 1 << 15;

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

}  // namespace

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
  MYDEV_ASSIGN_OR_RETURN(float* sums, Scratch((slices - 1) * product.rows * sum_stride));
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
      (by_rows ? processor.kernels->sum_scaled_rows : processor.kernels->dot_rows)(piece);
      if (slice == 0 && product.column_bias != nullptr)
        AddRows(processor, piece, product.column_bias + columns.begin, 0);
    }
  });
  const StreamedProduct whole = Piece(product, b, 0, {0, product.depth}, {0, product.columns});
  for (int64_t slice = 1; slice < slices; ++slice) AddRows(processor, whole, sums_of(slice), sum_stride);
  return absl::OkStatus();
}

}  // namespace mydev::host
