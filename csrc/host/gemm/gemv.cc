#include "csrc/host/gemm/gemv.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "csrc/host/gemm/packing.h"
#include "csrc/host/pointwise/kernels.h"

namespace mydev::host {
namespace {

constexpr int64_t kWeightsPerThread = 1 << 15;

// The spare line keeps rows whose length is a power of two from sharing their places in the cache.
int64_t WideStride(int64_t depth) { return RoundUp(depth, kFloatsPerLine) + kFloatsPerLine; }

// Widens its part of a into `room`, if that is not float32. The result's place is left to the caller.
SerialGemm Piece(const InstructionSet& isa, const Gemm& gemm, int64_t batch, Range depth, Range columns, float* room) {
  const DType dtype = gemm.a.data.dtype;
  const bool widens = dtype != DType::kFloat32;
  const int64_t x_stride = widens ? WideStride(depth.size()) : gemm.a.row_stride;
  for (int64_t r = 0; widens && r < gemm.rows; ++r) {
    isa.For(dtype).pointwise->widen(gemm.a.At(batch, r, depth.begin).data, room + r * x_stride, depth.size());
  }
  return {.x = widens ? room : static_cast<const float*>(gemm.a.At(batch, 0, depth.begin).data),
          .x_stride = x_stride,
          .rows = static_cast<int>(gemm.rows),
          .weights = gemm.b.At(batch, depth.begin, columns.begin),
          .weight_stride = gemm.b.column_stride == 1 ? gemm.b.row_stride : gemm.b.column_stride,
          .depth = depth.size(),
          .columns = columns.size()};
}

void NarrowRows(const InstructionSet& isa, const SerialGemm& from, MutablePointer to, int64_t to_stride) {
  for (int64_t r = 0; r < from.rows; ++r) {
    isa.For(to.dtype).pointwise->narrow(from.out + r * from.out_stride, (to + r * to_stride).data, from.columns);
  }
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
  const int64_t sum_size = gemm.rows * sum_stride;
  const bool narrows = gemm.c.dtype != DType::kFloat32;
  const bool has_spare = by_rows && CeilDiv(gemm.depth, slices) + kSliceUnit > kMaxBlockDepth;
  // Each slice has sums. Each thread has spare sums, and room for a. The tasks of a single slice may belong to several
  // matrices, so there each thread has its own sums too.
  const int64_t own_sums = narrows && slices == 1 ? sum_size : 0;
  const int64_t spare_size = has_spare ? sum_size : 0;
  const int64_t room = gemm.a.data.dtype == DType::kFloat32 ? 0 : gemm.rows * WideStride(gemm.depth);
  const int64_t shared_size = slices > 1 ? slices * sum_size : 0;
  const int64_t own_size = own_sums + spare_size + room;
  MYDEV_ASSIGN_OR_RETURN(float* sums, Scratch(shared_size + parts * own_size));

  processor.run(parts, [&](int part) {
    float* const own = sums + shared_size + part * own_size;
    const Range tasks = Share(gemm.batch * slices * strips, part, parts);
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t batch = task / strips / slices;
      const int64_t slice = task / strips % slices;
      const Range columns = Share(gemm.columns, task % strips, strips, kFloatsPerLine);
      const MutablePointer c = gemm.c + (batch * gemm.c_batch_stride + columns.begin);
      SerialGemm piece = Piece(*processor.isa, gemm, batch, Share(gemm.depth, slice, slices, kSliceUnit), columns,
                               own + own_sums + spare_size);
      const bool staged = narrows || slice > 0;
      piece.out = !staged ? static_cast<float*>(c.data) : slices > 1 ? sums + slice * sum_size + columns.begin : own;
      piece.out_stride = staged ? sum_stride : gemm.c_row_stride;
      by_rows ? SumInPieces(processor, piece, own + own_sums, sum_stride) : DotInPieces(processor, piece);
      if (slice == 0 && gemm.column_bias != nullptr) AddRows(processor, piece, gemm.column_bias + columns.begin, 0);
      if (narrows && slices == 1) NarrowRows(*processor.isa, piece, c, gemm.c_row_stride);
    }
  });
  if (slices == 1) return absl::OkStatus();
  const SerialGemm total = {.rows = static_cast<int>(gemm.rows),
                            .columns = gemm.columns,
                            .out = narrows ? sums : static_cast<float*>(gemm.c.data),
                            .out_stride = narrows ? sum_stride : gemm.c_row_stride};
  for (int64_t slice = 1; slice < slices; ++slice) AddRows(processor, total, sums + slice * sum_size, sum_stride);
  if (narrows) NarrowRows(*processor.isa, total, gemm.c, gemm.c_row_stride);
  return absl::OkStatus();
}

}  // namespace mydev::host
