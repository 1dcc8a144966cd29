// What both passes of attention do with one key head: moving tiles, masking scores, and drawing dropout.
#pragma once

#include "csrc/cuda/attention/attention_params.h"
#include "csrc/cuda/attention/attention_products.cuh"
#include "csrc/cuda/kernels/philox.cuh"

namespace mydev::device {

MYDEV_INLINE int warp_first_row() { return threadIdx.x / 32 * 16; }

// Over the four lanes that share a row.
MYDEV_INLINE float quad_sum(float value) {
  value += __shfl_xor_sync(~0u, value, 1);
  return value + __shfl_xor_sync(~0u, value, 2);
}
MYDEV_INLINE float quad_max(float value) {
  value = ::fmaxf(value, __shfl_xor_sync(~0u, value, 1));
  return ::fmaxf(value, __shfl_xor_sync(~0u, value, 2));
}

// exp(score - reference) / 2^shift. The difference comes first: scaling a mask of -FLT_MAX would overflow.
MYDEV_INLINE float exp_relative(float score, float reference, float shift = 0) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(::fmaf(score - reference, 1.4426950408889634f, -shift)));
  return result;
}

// A fully masked row has a maximum of minus infinity. Measured from zero instead, its weights are zeros, not NaN.
MYDEV_INLINE float finite_reference(float maximum) { return maximum == lowest<float>() ? 0 : maximum; }

// Visits each of a lane's sums as (sum, j, e).
template <int kTiles, class Visit>
MYDEV_INLINE void for_each_sum(float (&sums)[kTiles][4], Visit visit) {
#pragma unroll
  for (int i = 0; i < 4 * kTiles; ++i) visit(sums[i / 4][i % 4], i / 4, i % 4);
}

enum HeadAxis { kRows, kKeys };

// kWidth is the padded width of a head.
template <class T, int kWidth>
class AttentionHead {
 public:
  using Tile = SwizzledTile<T, kWidth>;

  // `index` counts key heads over the whole batch.
  MYDEV_INLINE AttentionHead(const AttentionParams& params, int index)
      : params_(params), index_(index), batch_(index / params.key_heads), head_(index % params.key_heads) {}

  MYDEV_INLINE int length(HeadAxis axis) const { return axis == kRows ? params_.rows : params_.keys; }

  template <class Element = T>
  MYDEV_INLINE Element* row_of(const HeadTensor& tensor, HeadAxis axis, int row) const {
    const int head = axis == kRows ? head_ * params_.group.divisor + params_.group.split(row) : head_;
    return static_cast<Element*>(tensor.data) + batch_ * tensor.batch_stride + head * tensor.head_stride +
           row * tensor.row_stride;
  }

  // The end of the keys that the rows before `row_end` see, and the first row that sees `key`.
  MYDEV_INLINE int key_end(int row_end) const {
    return params_.causal ? ::min(params_.keys, params_.group.divide(::min(row_end, params_.rows) - 1) + 1)
                          : params_.keys;
  }
  MYDEV_INLINE int row_begin(int key) const { return params_.causal ? key * params_.group.divisor : 0; }

  // Starts to copy kCount rows from `first` on. What the tensor lacks becomes zeros.
  template <int kCount, int kUnroll = 4>
  MYDEV_INLINE void copy(Tile tile, const HeadTensor& tensor, HeadAxis axis, int first) const {
    using Share = TileShare<kCount, kWidth, kVectorWidth<T>, kAttentionThreads>;
    const Share share{true};
    const int column = share.depth(0);
    const int count = run_length(column, tensor.width, kVectorWidth<T>);
#pragma unroll kUnroll
    for (int i = 0; i < Share::kVectors; ++i) {
      const int row = first + share.line(i);
      copy_async(tile.at(share.line(i), column),
                 Run<T>{row_of(tensor, axis, row) + column, row < length(axis) ? count : 0});
    }
  }

  // Writes a warp's result of mix_rows. It passes through the warp's own rows of `tile`, to leave in whole vectors.
  template <int kTiles>
  MYDEV_INLINE void write(const HeadTensor& tensor, HeadAxis axis, int first, int first_column,
                          float (&sums)[kTiles][4], Tile tile) const {
    constexpr int kVector = kVectorWidth<T>;
    constexpr int kVectorsInRow = 8 * kTiles / kVector;
    __syncwarp();
    for_each_sum(sums, [&](float sum, int j, int e) {
      if (e % 2 == 1) {
        store_vector(tile.at(warp_first_row() + lane_row(e), AttentionProducts<T>::mixed_column(j)),
                     Vector<float, 2>{sums[j][e - 1], sum});
      }
    });
    __syncwarp();
#pragma unroll 1
    for (int i = threadIdx.x % 32; i < 16 * kVectorsInRow && first + i / kVectorsInRow < length(axis); i += 32) {
      const int column = first_column + i % kVectorsInRow * kVector;
      const T* source = tile.at(warp_first_row() + i / kVectorsInRow, column - first_column);
      T* target = row_of(tensor, axis, first + i / kVectorsInRow) + column * tensor.column_stride;
      const int count = run_length(column, tensor.width, kVector);
      if (tensor.aligned && count == kVector) {
        store_vector(target, load_vector<T, kVector>(source));
      } else {
#pragma unroll 1
        for (int j = 0; j < count; ++j) target[j * tensor.column_stride] = source[j];
      }
    }
  }

  // Scales, biases and masks a warp's dot products. Its own 16 lie along kOwn.
  template <HeadAxis kOwn, int kTiles>
  MYDEV_INLINE void finish_scores(float (&scores)[kTiles][4], int first_row, int first_key) const {
    const auto row = [&](int j, int e) { return first_row + (kOwn == kRows ? lane_row(e) : lane_column(j, e)); };
    const auto key = [&](int j, int e) { return first_key + (kOwn == kKeys ? lane_row(e) : lane_column(j, e)); };
    // Never fused with what follows, so that every pass rounds a score in the same way.
    for_each_sum(scores, [&](float& score, int, int) { score = __fmul_rn(score, params_.scale); });
    if (params_.bias.data != nullptr) {
      for_each_sum(scores, [&](float& score, int j, int e) {
        const T* bias = row_of(params_.bias, kRows, ::min(row(j, e), params_.rows - 1));
        score += load(bias + ::min(key(j, e), params_.keys - 1) * params_.bias.column_stride);
      });
    }
    const int last_key = first_key + (kOwn == kKeys ? 16 : 8 * kTiles) - 1;
    if (last_key < params_.keys && row_begin(last_key) <= first_row) return;
    for_each_sum(scores, [&](float& score, int j, int e) {
      if (key(j, e) >= params_.keys || row(j, e) < row_begin(key(j, e))) score = lowest<float>();
    });
  }

  // Bit 4 * j + e says whether dropout keeps the weight [j][e]. One Philox block gives the eight weights that a lane
  // has of a 16 x 16 square when it owns rows. When it owns keys, the lanes draw the same and then trade.
  template <HeadAxis kOwn, int kTiles>
  MYDEV_INLINE uint32_t kept_weights(uint64_t seed, uint64_t offset, int first_row, int first_key) const {
    const int lane = threadIdx.x % 32;
    uint32_t kept = 0;
#pragma unroll 1
    for (int square = 0; square < kTiles / 2; ++square) {
      const uint64_t rows = int64_t{index_} * (params_.rows / 16 + 1) + first_row / 16 + (kOwn == kKeys ? square : 0);
      const uint64_t place = rows * (params_.keys / 16 + 1) + first_key / 16 + (kOwn == kRows ? square : 0);
      const RandomWords words = philox(seed, place * 32 + lane, offset / 4);
      uint32_t bits = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i) bits |= uint32_t{(words[i / 2] >> (i % 2 * 16) & 0xffff) >= params_.drop_below} << i;
      if constexpr (kOwn == kKeys) {
        const uint32_t drawn = bits;
        bits = 0;
#pragma unroll
        for (int odd = 0; odd < 2; ++odd) {
          const uint32_t theirs = __shfl_sync(~0u, drawn, 4 * (lane % 4 * 2 + odd) + lane / 8) >> (lane / 4 % 2);
          // The halves of the rows and of the keys change places: bits 2 and 4.
          bits |= ((theirs & 0x41) | (theirs & 0x04) << 2 | (theirs & 0x10) >> 2) << odd;
        }
      }
      kept |= bits << (8 * square);
    }
    return kept;
  }

 private:
  const AttentionParams& params_;
  int index_;
  int batch_;
  int head_;
};

}  // namespace mydev::device
