// The main loop on ordinary cores, for every element type.
#pragma once

#include "csrc/cuda/gemm/gemm_operand.cuh"

namespace mydev::device {

// Four warps, each with a quarter of the tile and its lanes 4 by 8. A thread keeps 4 x 4 patches of the sums in
// registers, 16 rows and 32 columns apart. The next tiles travel through registers while the current ones are used.
template <class T, int kTileRows, int kTileColumns>
class SimtLoop {
 public:
  using Element = T;
  using Sum = Accumulator<T>;
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileColumns;
  static constexpr bool kIsSmall = kRows * kColumns == 64 * 64;
  static constexpr int kMinBlocks = sizeof(Sum) > 4 ? 1 : kIsSmall ? 4 : 2;

  template <class SourceA, class SourceB>
  MYDEV_INLINE void run(const typename SourceA::Params& operand_a, const typename SourceB::Params& operand_b,
                        const BlockWork& work, void* shared) {
    Stream<SourceA, kRows> a{{operand_a, work, work.first_row}};
    Stream<SourceB, kColumns> b{{operand_b, work, work.first_column}};
    Sum* current = static_cast<Sum*>(shared);
    Sum* next = current + (kRows + kColumns) * kDepth;
    const bool has_rows = work.first_row + warp_row() < work.row_end;
    // The first turn only loads.
    for (int depth = work.depth_begin - kDepth; depth < work.depth_end; depth += kDepth) {
      a.fetch();
      b.fetch();
      if (has_rows && depth >= work.depth_begin) multiply(current, current + kRows * kDepth);
      a.store(next);
      b.store(next + kRows * kDepth);
      __syncthreads();
      Sum* const used = current;
      current = next;
      next = used;
    }
  }

  // Writes the rows 32 * n + 16 * half + (0 to 15) to the rows 16 * n + (0 to 15) of `staging`.
  MYDEV_INLINE void stage(int half, Sum* staging, int pitch) const {
#pragma unroll
    for (int i = 0; i < kLaneRows / 2; ++i) {
      Sum* row = staging + (warp_row() / 2 + i / 4 * 16 + lane_row() + i % 4) * pitch + column();
#pragma unroll
      for (int patch = 0; patch < kColumnPatches; ++patch) {
        store_vector(row + 32 * patch, sums_[i / 4 * 8 + 4 * half + i % 4][patch]);
      }
    }
  }

 private:
  static constexpr int kWidth = kVectorWidth<Sum>;
  static constexpr int kDepth = kTileDepthBytes / sizeof(Sum);
  static constexpr int kLaneRows = kRows / 8;
  static constexpr int kColumnPatches = kColumns / 64;

  MYDEV_INLINE static int warp_row() { return threadIdx.x / 64 * (kRows / 2); }
  MYDEV_INLINE static int lane_row() { return threadIdx.x % 32 / 8 * 4; }
  MYDEV_INLINE static int column() { return threadIdx.x / 32 % 2 * (kColumns / 2) + threadIdx.x % 8 * 4; }

  // Tiles are stored depth by depth. The XOR spreads the transposing stores over all banks and keeps patches whole.
  MYDEV_INLINE static int position(int lines, int line, int depth) {
    return depth * lines + (line ^ (depth / kWidth * 8));
  }

  template <class Source, int kLines>
  struct Stream {
    using Share = TileShare<kLines, kDepth, kWidth, kGemmThreads>;
    typename Source::template Reader<Share> reader;
    Vector<T, kWidth> fetched[Share::kVectors];

    MYDEV_INLINE void fetch() {
      reader.fetch(fetched);
      reader.advance();
    }

    MYDEV_INLINE void store(Sum* tile) const {
#pragma unroll
      for (int i = 0; i < Share::kVectors; ++i) {
        Sum* first = tile + position(kLines, reader.share.line(i), reader.share.depth(i));
        if (reader.share.along_depth) {
#pragma unroll
          for (int j = 0; j < kWidth; ++j) first[j * kLines] = cast<Sum>(fetched[i][j]);
        } else {
          store_vector(first, fetched[i]);
        }
      }
    }
  };

  MYDEV_INLINE void multiply(const Sum* tile_a, const Sum* tile_b) {
#pragma unroll kUnrolledGroups
    for (int group = 0; group < kDepth; group += kWidth) {
      const Sum* rows[2] = {tile_a + position(kRows, warp_row() + lane_row(), group),
                            tile_a + position(kRows, warp_row() + lane_row() + 16, group)};
      const Sum* columns = tile_b + position(kColumns, column(), group);
#pragma unroll
      for (int step = 0; step < kWidth; ++step) {
        Vector<Sum, 4> a[kLaneRows / 4];
#pragma unroll
        for (int patch = 0; patch < kLaneRows / 4; ++patch)
          a[patch] = load_vector<Sum, 4>(rows[patch % 2] + step * kRows + patch / 2 * 32);
#pragma unroll
        for (int patch = 0; patch < kColumnPatches; ++patch) {
          const Vector<Sum, 4> b = load_vector<Sum, 4>(columns + step * kColumns + 32 * patch);
#pragma unroll
          for (int i = 0; i < kLaneRows; ++i) {
#pragma unroll
            for (int j = 0; j < 4; ++j) sums_[i][patch][j] += a[i / 4][i % 4] * b[j];
          }
        }
      }
    }
  }

  // A large tile's loop is long enough as it is, and only float earns the compile time.
  static constexpr int kUnrolledGroups = is_same<T, float> && kIsSmall ? 4 : 1;

  Vector<Sum, 4> sums_[kLaneRows][kColumnPatches] = {};
};

}  // namespace mydev::device
