// The two products of attention, for a warp's strips of 16 rows. Sums have the tensor cores' layout (see mma.cuh) even
// where ordinary cores compute them, so that all else is shared.
#pragma once

#include "csrc/cuda/attention/attention_params.h"
#include "csrc/cuda/gemm/mma.cuh"

namespace mydev::device {

// A strip's sums are a float[columns / 8][4], with element [j][e] in row lane_row(e). The type has no alias:
// NVRTC before 12.9 crashes on an alias template of an array whose size is a dependent local constant.
MYDEV_INLINE int lane_row(int e) { return threadIdx.x % 32 / 4 + 8 * (e / 2); }
MYDEV_INLINE int lane_column(int j, int e) { return 8 * j + threadIdx.x % 4 * 2 + e % 2; }

// Unlike a swizzled tile it takes any width, and a lane's addresses are all one register plus constants.
template <class T, int kWidth>
struct PaddedTile {
  T* data;

  MYDEV_INLINE T* at(int row, int column) const {
    constexpr int kPitch = TileRowBytes(kWidth, sizeof(T)) / sizeof(T);
    return data + row * kPitch + column;
  }
  MYDEV_INLINE PaddedTile from(int row) const { return {at(row, 0)}; }
};

// Each fragment of the right operand feeds all the strips. Float means tf32.
template <class T>
struct TensorCoreProducts {
  // sums += left x right^T.
  template <int kStrips, int kTiles, int kDepth>
  MYDEV_INLINE static void dot_rows(float (&sums)[kStrips][kTiles][4], PaddedTile<T, kDepth> left,
                                    PaddedTile<T, kDepth> right) {
    left.data = opaque_shared(lane_vector<kLeft, kAlongDepth>(left, 0, 0));
    right.data = opaque_shared(lane_vector<kRight, kAlongDepth>(right, 0, 0));
#pragma unroll
    for (int depth = 0; depth < kDepth; depth += kStep) {
      Fragment a[kStrips];
#pragma unroll
      for (int s = 0; s < kStrips; ++s) a[s] = load_matrices<kAlongDepth>(left.at(kStrip * s, depth));
#pragma unroll
      for (int j = 0; j < kTiles; j += 2) multiply(sums, j, a, load_matrices<kAlongDepth>(right.at(8 * j, depth)));
    }
  }

  // sums += weights x (the columns of `rows` from `column` on). Element [j][e] is in column mixed_column(j) + e % 2.
  template <int kStrips, int kTiles, int kWeightTiles, int kWidth>
  MYDEV_INLINE static void mix_rows(float (&sums)[kStrips][kTiles][4], const float (&weights)[kStrips][kWeightTiles][4],
                                    PaddedTile<T, kWidth> rows, int column) {
    rows.data = opaque_shared(is_same<T, float> ? rows.at(lane_column(0, 0), column + lane_row(0))
                                                : lane_vector<kRight, kAcrossLines>(rows, column, 0));
#pragma unroll
    for (int i = 0; i < kWeightTiles; i += kStep / 8) {
      Fragment a[kStrips];
#pragma unroll
      for (int s = 0; s < kStrips; ++s) a[s] = as_left_operand(weights[s] + i);
#pragma unroll
      for (int j = 0; j < kTiles; j += 2) multiply(sums, j, a, as_right_operand(rows, 8 * i, 8 * j));
    }
  }

  MYDEV_INLINE static int mixed_column(int j) { return lane_column(j, 0); }

 private:
  static constexpr int kStep = 2 * kVectorWidth<T>;

  template <int kStrips, int kTiles>
  MYDEV_INLINE static void multiply(float (&sums)[kStrips][kTiles][4], int j, const Fragment (&a)[kStrips],
                                    const Fragment& b) {
#pragma unroll
    for (int i = 0; i < 2 * kStrips; ++i) mma<T>(sums[i / 2][j + i % 2], a[i / 2], b, i % 2);
  }

  // Two tiles of sums side by side have the layout of a left operand. In tf32 one has, if the depth is taken in another
  // order: the even places, then the odd.
  MYDEV_INLINE static Fragment as_left_operand(const float (*tiles)[4]) {
    Fragment a;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (is_same<T, float>) {
        a.words[i] = to_tf32(tiles[0][i % 2 * 2 + i / 2]);
      } else {
        a.words[i] = pack_pair<T>(tiles[i / 2][i % 2 * 2], tiles[i / 2][i % 2 * 2 + 1]);
      }
    }
    return a;
  }

  template <int kWidth>
  MYDEV_INLINE static Fragment as_right_operand(PaddedTile<T, kWidth> rows, int row, int column) {
    if constexpr (is_same<T, float>) {
      Fragment b;
#pragma unroll
      for (int i = 0; i < 4; ++i) b.words[i] = to_tf32(*rows.at(row + i % 2, column + i / 2 * 8));
      return b;
    } else {
      return load_matrices<kAcrossLines>(rows.at(row, column));
    }
  }
};

// The same in full float precision, for one strip.
template <class T>
struct SimtProducts {
  template <int kTiles, int kDepth>
  MYDEV_INLINE static void dot_rows(float (&sums)[1][kTiles][4], PaddedTile<T, kDepth> left,
                                    PaddedTile<T, kDepth> right) {
#pragma unroll 1
    for (int depth = 0; depth < kDepth; depth += 4) {
      const Four a[2] = {four(left, lane_row(0), depth), four(left, lane_row(2), depth)};
#pragma unroll
      for (int j = 0; j < kTiles; ++j) {
        const Four b[2] = {four(right, lane_column(j, 0), depth), four(right, lane_column(j, 1), depth)};
#pragma unroll
        for (int i = 0; i < 16; ++i) sums[0][j][i % 4] += a[i % 4 / 2][i / 4] * b[i % 2][i / 4];
      }
    }
  }

  template <int kTiles, int kWeightTiles, int kWidth>
  MYDEV_INLINE static void mix_rows(float (&sums)[1][kTiles][4], const float (&weights)[1][kWeightTiles][4],
                                    PaddedTile<T, kWidth> rows, int column) {
    // A row's weights are spread over four lanes, which take turns to hand theirs round.
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner) {
#pragma unroll
      for (int i = 0; i < 2 * kWeightTiles; ++i) {
        const float a[2] = {__shfl_sync(~0u, weights[0][i / 2][i % 2], owner, 4),
                            __shfl_sync(~0u, weights[0][i / 2][i % 2 + 2], owner, 4)};
#pragma unroll
        for (int j = 0; j < kTiles; j += 2) {
          const Four b = four(rows, 8 * (i / 2) + 2 * owner + i % 2, column + mixed_column(j));
#pragma unroll
          for (int e = 0; e < 8; ++e) sums[0][j + e / 4][e % 4] += a[e % 4 / 2] * b[e / 4 * 2 + e % 2];
        }
      }
    }
  }

  // A lane's two pairs of columns are neighbours, so that one load brings both.
  MYDEV_INLINE static int mixed_column(int j) { return 16 * (j / 2) + threadIdx.x % 4 * 4 + j % 2 * 2; }

 private:
  using Four = Vector<float, 4>;

  template <int kWidth>
  MYDEV_INLINE static Four four(PaddedTile<T, kWidth> tile, int row, int column) {
    return load_vector<float, 4>(tile.at(row, column));
  }
};

template <class T, bool kTensorCores>
using AttentionProducts = Conditional<kTensorCores, TensorCoreProducts<T>, SimtProducts<T>>;

}  // namespace mydev::device
