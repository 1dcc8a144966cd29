// How the GEMM kernels read an operand. Convolutions and packed weights have sources of their own, with the same
// members. One that computes its elements has compute(i) in place of locate(i).
#pragma once

#include "csrc/cuda/gemm/gemm_params.h"
#include "csrc/cuda/kernels/complex.cuh"
#include "csrc/cuda/kernels/memory.cuh"

namespace mydev::device {

// The type of the sums. Small integers wrap just as if they had been summed in their own type.
template <class T>
using Accumulator = Conditional<is_integral<T> && sizeof(T) < 4, int32_t, Compute<T>>;

// Up to a vector of elements. The ones past `count` are read as zeros.
template <class T>
struct Run {
  const T* first;
  int count;
};

template <int kWidth, class T>
MYDEV_INLINE Vector<T, kWidth> fetch_run(Run<T> run, int64_t stride, bool aligned) {
  if (aligned && run.count == kWidth) return *reinterpret_cast<const Vector<T, kWidth>*>(run.first);
  Vector<T, kWidth> values;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) values[i] = i < run.count ? run.first[i * stride] : T{};
  return values;
}

// With one test for all the loads, so that they are issued back to back. No run may be shorter than the last.
template <class T, int kWidth, int kCount, class Locate>
MYDEV_INLINE void fetch_runs(Vector<T, kWidth> (&vectors)[kCount], int64_t stride, bool aligned, Locate locate) {
  if (aligned && locate(kCount - 1).count == kWidth) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) vectors[i] = *reinterpret_cast<const Vector<T, kWidth>*>(locate(i).first);
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) vectors[i] = fetch_run<kWidth>(locate(i), stride, aligned);
  }
}

template <class T>
MYDEV_INLINE const T* element(const MatrixOperand& matrix, int batch, int line, int depth) {
  return static_cast<const T*>(matrix.data) + batch * matrix.batch_stride + line * matrix.line_stride +
         depth * matrix.depth_stride;
}

MYDEV_INLINE int run_length(int position, int end, int width) { return ::max(0, ::min(end - position, width)); }

// Which way an operand's vectors lie.
enum Direction { kAlongDepth, kAcrossLines, kEitherWay };

// The part of a GEMM that one block sums.
struct BlockWork {
  int first_row;
  int first_column;
  int row_end;
  int depth_begin;
  int depth_end;
  int batch;
  int output_batch;

  MYDEV_INLINE BlockWork(const GemmParams& params, int tile_rows, int tile_columns) {
    // Blocks that run together cover a band of a few tile rows, so they find each other's operands in L2.
    constexpr uint32_t kBand = 8;
    const uint32_t tiles = params.row_tiles * params.column_tiles;
    const uint32_t tile = blockIdx.x % tiles;
    const uint32_t band_start = tile / (kBand * params.column_tiles) * kBand;
    const uint32_t band_rows = ::min(kBand, params.row_tiles - band_start);
    const uint32_t in_band = tile - band_start * params.column_tiles;
    first_row = (band_start + in_band % band_rows) * tile_rows;
    first_column = in_band / band_rows * tile_columns;
    row_end = params.rows;
    output_batch = blockIdx.x / tiles;
    batch = output_batch % params.batches;
    depth_begin = output_batch / params.batches * params.depth_per_split;
    depth_end = depth_begin + ::min(params.depth_per_split, params.depth - depth_begin);
  }
};

// One thread's share of a tile. Neighbouring threads take neighbouring vectors, so a thread's own vectors all have the
// same place along the direction in which they lie, and are evenly spaced across it.
template <int kLines, int kTileDepth, int kVectorElements, int kThreads>
struct TileShare {
  static constexpr int kDepth = kTileDepth;
  static constexpr int kWidth = kVectorElements;
  static constexpr int kVectors = kLines * kDepth / kWidth / kThreads;

  bool along_depth;

  // Where vector i starts in the tile.
  MYDEV_INLINE int line(int i) const { return along_depth ? across(kDepth, i) : along(kLines); }
  MYDEV_INLINE int depth(int i) const { return along_depth ? along(kDepth) : across(kLines, i); }
  MYDEV_INLINE int spacing() const { return kThreads * kWidth / (along_depth ? kDepth : kLines); }

 private:
  MYDEV_INLINE static int along(int length) { return threadIdx.x % (length / kWidth) * kWidth; }
  MYDEV_INLINE static int across(int length, int i) {
    return threadIdx.x / (length / kWidth) + i * (kThreads * kWidth / length);
  }
};

template <class T, Direction kDirection>
struct MatrixSource {
  using Params = MatrixOperand;
  static constexpr Direction kLies = kDirection;

  // Walks a thread's share of the tiles, down the depth. Past the end it yields zeros.
  template <class Share>
  class Reader {
   public:
    const Share share;

    MYDEV_INLINE Reader(const MatrixOperand& operand, const BlockWork& work, int first_line)
        : share{kDirection == kEitherWay ? operand.along_depth : kDirection == kAlongDepth}, operand_(operand) {
      const int line = first_line + share.line(0);
      const int depth = work.depth_begin + share.depth(0);
      first_ = element<T>(operand, work.batch, line, depth);
      room_along_ = share.along_depth ? work.depth_end - depth : operand.lines - line;
      room_across_ = share.along_depth ? operand.lines - line : work.depth_end - depth;
    }

    MYDEV_INLINE Run<T> locate(int i) const {
      const int distance = i * share.spacing();
      return {first_ + distance * (share.along_depth ? operand_.line_stride : operand_.depth_stride),
              distance < room_across_ ? run_length(0, room_along_, Share::kWidth) : 0};
    }

    MYDEV_INLINE void fetch(Vector<T, Share::kWidth> (&vectors)[Share::kVectors]) const {
      fetch_runs(vectors, share.along_depth ? operand_.depth_stride : operand_.line_stride, operand_.aligned,
                 [&](int i) { return locate(i); });
    }

    MYDEV_INLINE void advance() {
      first_ += Share::kDepth * operand_.depth_stride;
      room_along_ -= share.along_depth ? Share::kDepth : 0;
      room_across_ -= share.along_depth ? 0 : Share::kDepth;
    }

   private:
    const MatrixOperand& operand_;
    const T* first_;
    int room_along_;
    int room_across_;
  };
};

}  // namespace mydev::device
