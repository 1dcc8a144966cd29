// The two products of attention, for a warp's 16 rows. Sums have the tensor cores' layout (see mma.cuh) even where
// ordinary cores compute them, so that all else is shared.
#pragma once

#include "csrc/cuda/gemm/mma.cuh"

namespace mydev::device {

// A warp's sums of 16 rows are a float[columns / 8][4], with element [j][e] in row lane_row(e). The type has no alias:
// NVRTC before 12.9 crashes on an alias template of an array whose size is a dependent local constant.
MYDEV_INLINE int lane_row(int e) { return threadIdx.x % 32 / 4 + 8 * (e / 2); }
MYDEV_INLINE int lane_column(int j, int e) { return 8 * j + threadIdx.x % 4 * 2 + e % 2; }

template <class T>
struct TensorCoreProducts {
  // sums += (rows `row` to `row` + 15 of left) x right^T.
  template <int kTiles, int kDepth>
  MYDEV_INLINE static void dot_rows(float (&sums)[kTiles][4], SwizzledTile<T, kDepth> left, int row,
                                    SwizzledTile<T, kDepth> right) {
#pragma unroll
    for (int depth = 0; depth < kDepth; depth += 16) {
      const Fragment a = load_fragment<kLeft, kAlongDepth>(left, row, depth);
#pragma unroll
      for (int j = 0; j < kTiles; j += 2)
        multiply(sums[j], sums[j + 1], a, load_fragment<kRight, kAlongDepth>(right, 8 * j, depth));
    }
  }

  // sums += weights x (the columns of `rows` from `column` on). Element [j][e] is in column mixed_column(j) + e % 2.
  template <int kTiles, int kWeightTiles, int kWidth>
  MYDEV_INLINE static void mix_rows(float (&sums)[kTiles][4], const float (&weights)[kWeightTiles][4],
                                    SwizzledTile<T, kWidth> rows, int column) {
#pragma unroll
    for (int i = 0; i < kWeightTiles; i += 2) {
      // Two tiles of sums side by side have the layout of a left operand.
      const Fragment a{pack(weights[i]), pack(weights[i] + 2), pack(weights[i + 1]), pack(weights[i + 1] + 2)};
#pragma unroll
      for (int j = 0; j < kTiles; j += 2) {
        multiply(sums[j], sums[j + 1], a, load_fragment<kRight, kAcrossLines>(rows, column + 8 * j, 8 * i));
      }
    }
  }

  MYDEV_INLINE static int mixed_column(int j) { return lane_column(j, 0); }

 private:
  MYDEV_INLINE static void multiply(float (&first)[4], float (&second)[4], const Fragment& a, const Fragment& b) {
    mma<T>(first, a, b, 0);
    mma<T>(second, a, b, 1);
  }

  MYDEV_INLINE static uint32_t pack(const float* pair) {
    uint32_t word;
    if constexpr (is_same<T, BFloat16>) {
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pair[1]), "f"(pair[0]));
    } else if constexpr (__CUDA_ARCH__ >= 800) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(pair[1]), "f"(pair[0]));
    } else {
      word = cast<T>(pair[0]).bits | uint32_t{cast<T>(pair[1]).bits} << 16;
    }
    return word;
  }
};

// The same in full float precision.
template <class T>
struct SimtProducts {
  template <int kTiles, int kDepth>
  MYDEV_INLINE static void dot_rows(float (&sums)[kTiles][4], SwizzledTile<T, kDepth> left, int row,
                                    SwizzledTile<T, kDepth> right) {
#pragma unroll 1
    for (int depth = 0; depth < kDepth; depth += 4) {
      const Four a[2] = {four(left, row + lane_row(0), depth), four(left, row + lane_row(2), depth)};
#pragma unroll
      for (int j = 0; j < kTiles; ++j) {
        const Four b[2] = {four(right, lane_column(j, 0), depth), four(right, lane_column(j, 1), depth)};
#pragma unroll
        for (int i = 0; i < 16; ++i) sums[j][i % 4] += a[i % 4 / 2][i / 4] * b[i % 2][i / 4];
      }
    }
  }

  template <int kTiles, int kWeightTiles, int kWidth>
  MYDEV_INLINE static void mix_rows(float (&sums)[kTiles][4], const float (&weights)[kWeightTiles][4],
                                    SwizzledTile<T, kWidth> rows, int column) {
    // A row's weights are spread over four lanes, which take turns to hand theirs round.
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner) {
#pragma unroll
      for (int i = 0; i < 2 * kWeightTiles; ++i) {
        const float a[2] = {__shfl_sync(~0u, weights[i / 2][i % 2], owner, 4),
                            __shfl_sync(~0u, weights[i / 2][i % 2 + 2], owner, 4)};
#pragma unroll
        for (int j = 0; j < kTiles; j += 2) {
          const Four b = four(rows, 8 * (i / 2) + 2 * owner + i % 2, column + mixed_column(j));
#pragma unroll
          for (int e = 0; e < 8; ++e) sums[j + e / 4][e % 4] += a[e % 4 / 2] * b[e / 4 * 2 + e % 2];
        }
      }
    }
  }

  // A lane's two pairs of columns are neighbours, so that one load brings both.
  MYDEV_INLINE static int mixed_column(int j) { return 16 * (j / 2) + threadIdx.x % 4 * 4 + j % 2 * 2; }

 private:
  using Four = Vector<float, 4>;

  template <int kWidth>
  MYDEV_INLINE static Four four(SwizzledTile<T, kWidth> tile, int row, int column) {
    return load_vector<float, 4>(tile.at(row, column));
  }
};

template <class T>
using AttentionProducts = Conditional<sizeof(T) == 2 && has_tensor_cores<T>, TensorCoreProducts<T>, SimtProducts<T>>;

}  // namespace mydev::device
