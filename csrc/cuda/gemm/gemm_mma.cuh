// The main loop on tensor cores. Operands must be aligned.
#pragma once

#include "csrc/cuda/gemm/mma.cuh"

namespace mydev::device {

// Four warps, each with a quarter of the tile. kStages pairs of tiles form a ring in shared memory: while one is used,
// the others are on their way.
template <class T, int kTileRows, int kTileColumns, int kStages>
class MmaLoop {
  static_assert(has_tensor_cores<T>, "needs sm_80");

 public:
  using Element = T;
  using Sum = Accumulator<T>;
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileColumns;
  static constexpr int kMinBlocks = kRows * kColumns > 64 * 64 ? 2 : 3;

  template <class SourceA, class SourceB>
  MYDEV_INLINE void run(const typename SourceA::Params& operand_a, const typename SourceB::Params& operand_b,
                        const BlockWork& work, void* shared) {
    Stream<SourceA, kLeft, kRows> a{{operand_a, work, work.first_row}, static_cast<T*>(shared)};
    Stream<SourceB, kRight, kColumns> b{{operand_b, work, work.first_column}, a.ring + kStages * kRows * kDepth};
    // Past the end of the depth this copies zeros, so the loop needs no special last turns.
    const auto start_copy = [&](int stage) {
      a.copy(stage);
      b.copy(stage);
      commit_copies();
    };
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) start_copy(stage);
    int stage = 0;
    int free_stage = kStages - 1;
#pragma unroll 1
    for (int depth = work.depth_begin; depth < work.depth_end; depth += kDepth) {
      await_copies<kStages - 2>();
#pragma unroll
      for (int step = 0; step < kDepth; step += kDepth / 2) {
        Fragment left[kRows / 32], right[kColumns / 32];
        a.load(left, stage, warp_row(), step);
        b.load(right, stage, warp_column(), step);
        // Issued while the first fragments are in flight.
        if (step == 0) start_copy(free_stage);
        multiply(left, right);
      }
      free_stage = stage;
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }
    await_copies<0>();
  }

  // As in SimtLoop.
  MYDEV_INLINE void stage(int half, Sum* staging, int pitch) const {
    const int lane = threadIdx.x % 32;
    Sum* first = staging + (warp_row() / 2 + lane / 4) * pitch + warp_column() + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < kRows / 64; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns / 16; ++j) {
        const Sum* sums = sums_[2 * i + half][j];
        store_vector(first + 16 * i * pitch + 8 * j, Vector<Sum, 2>{sums[0], sums[1]});
        store_vector(first + (16 * i + 8) * pitch + 8 * j, Vector<Sum, 2>{sums[2], sums[3]});
      }
    }
  }

 private:
  static constexpr int kDepth = kTileDepthBytes / sizeof(T);

  MYDEV_INLINE static int warp_row() { return threadIdx.x / 64 * (kRows / 2); }
  MYDEV_INLINE static int warp_column() { return threadIdx.x / 32 % 2 * (kColumns / 2); }

  // Tiles lie in shared memory the way they lie in global memory; ldmatrix transposes them if need be.
  template <class Source, Side kSide, int kLines>
  struct Stream {
    static constexpr int kTileElements = kLines * kDepth;
    static constexpr bool kRowsAreLines = Source::kLies == kAlongDepth;
    using Share = TileShare<kLines, kDepth, kVectorWidth<T>, kGemmThreads>;
    using Tile = SwizzledTile<T, kRowsAreLines ? kDepth : kLines>;
    typename Source::template Reader<Share> reader;
    T* ring;

    MYDEV_INLINE void copy(int stage) {
      const Tile tile{ring + stage * kTileElements};
#pragma unroll
      for (int i = 0; i < Share::kVectors; ++i) {
        const int line = reader.share.line(i);
        const int depth = reader.share.depth(i);
        T* const target = kRowsAreLines ? tile.at(line, depth) : tile.at(depth, line);
        if constexpr (requires { Source::kHasWholeVectors; }) {
          const Run<T> run = reader.locate(i);
          copy_async(target, run.first, run.count != 0);
        } else if constexpr (requires { reader.locate(i); }) {
          copy_async(target, reader.locate(i));
        } else {
          store_vector(target, reader.compute(i));
        }
      }
      reader.advance();
    }

    MYDEV_INLINE void load(Fragment (&fragments)[kLines / 32], int stage, int line, int depth) const {
#pragma unroll
      for (int i = 0; i < kLines / 32; ++i) {
        fragments[i] = load_fragment<kSide, Source::kLies>(Tile{ring + stage * kTileElements}, line + 16 * i, depth);
      }
    }
  };

  MYDEV_INLINE void multiply(const Fragment (&left)[kRows / 32], const Fragment (&right)[kColumns / 32]) {
#pragma unroll
    for (int i = 0; i < kRows / 32; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns / 16; ++j) mma<T>(sums_[i][j], left[i], right[j / 2], j % 2);
    }
  }

  Sum sums_[kRows / 32][kColumns / 16][4] = {};
};

}  // namespace mydev::device
