// What both passes of attention do with one key head: moving tiles, masking scores, and drawing dropout.
#pragma once

#include "csrc/cuda/attention/attention_params.h"
#include "csrc/cuda/attention/attention_products.cuh"
#include "csrc/cuda/kernels/philox.cuh"

namespace mydev::device {

// For a rare branch of the main loop. What it derives from the result is not worked out beforehand and held in
// registers.
MYDEV_INLINE int from_here(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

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

// `kept` has a bit for each sum, from AttentionHead::kept_weights().
template <int kTiles>
MYDEV_INLINE void drop(float (&sums)[kTiles][4], uint32_t kept) {
  for_each_sum(sums, [&](float& sum, int j, int e) { sum = kept >> (4 * j + e) & 1 ? sum : 0; });
}

enum HeadAxis { kRows, kKeys };

// Visits each of a strip's scores as (score, row, key). Its own 16 lie along kOwn.
template <HeadAxis kOwn, int kTiles, class Visit>
MYDEV_INLINE void for_each_score(float (&scores)[kTiles][4], int first_row, int first_key, Visit visit) {
  for_each_sum(scores, [&](float& score, int j, int e) {
    visit(score, first_row + (kOwn == kRows ? lane_row(e) : lane_column(j, e)),
          first_key + (kOwn == kKeys ? lane_row(e) : lane_column(j, e)));
  });
}

// A variant of attention says where a key head's rows and keys lie, which of them see each other, and what becomes of
// their scores. This one is scaled_dot_product_attention's; others replace some of its members.
template <class T, class VariantParams = AttentionParams>
class DenseHead {
 public:
  using Params = VariantParams;
  static constexpr bool kHasIdleBlocks = false;   // Whether a head may be shorter than the grid allows for.
  static constexpr bool kModifiesScores = false;  // If so, it has backpropagate().

  // `index` counts key heads over the whole batch.
  MYDEV_INLINE DenseHead(const Params& params, int index)
      : params_(params), batch_(index), head_(params.key_heads.split(batch_)) {}

  MYDEV_INLINE int length(HeadAxis axis) const { return axis == kRows ? params_.rows : params_.keys; }

  // A row's offset is the sum of these two. Unsigned factors make shorter 64-bit products.
  MYDEV_INLINE int64_t head_offset(const HeadTensor& tensor, HeadAxis axis) const {
    const unsigned head = axis == kRows ? head_ * params_.group.divisor : head_;
    return unsigned(batch_) * tensor.batch_stride + head * tensor.head_stride;
  }
  MYDEV_INLINE int64_t row_offset(const HeadTensor& tensor, HeadAxis axis, int row) const {
    const unsigned head = axis == kRows ? params_.group.split(row) : 0;
    return head * tensor.head_stride + unsigned(row) * tensor.row_stride;
  }

  // Whether rows lie row_stride apart.
  MYDEV_INLINE bool is_strided(HeadAxis axis) const { return axis == kKeys; }

  // What a block's own rows or keys, from `first` and before `last`, see of the other axis. It begins at a multiple of
  // kMaxStreamed.
  MYDEV_INLINE int begin(HeadAxis own, int first) const { return own == kRows ? 0 : row_begin(first); }
  MYDEV_INLINE int end(HeadAxis own, int last) const {
    if (own == kKeys) return params_.rows;
    return params_.causal ? ::min(params_.keys, params_.group.divide(::min(last, params_.rows) - 1) + 1) : params_.keys;
  }

  // The first tile from `position` on, in steps of `step`, that `count` from `first` see anything of; or `stop` or
  // more.
  MYDEV_INLINE int next(HeadAxis /*own*/, int /*first*/, int /*count*/, int position, int /*step*/,
                        int /*stop*/) const {
    return position;
  }

  MYDEV_INLINE float grad_log_sum_exp(int /*row*/) const { return 0; }

  // Scales, biases and masks a strip's dot products.
  template <HeadAxis kOwn, int kTiles>
  MYDEV_INLINE void finish_scores(float (&scores)[kTiles][4], int first_row, int first_key) const {
    scale(scores);
    const int last_key = first_key + (kOwn == kKeys ? 16 : 8 * kTiles) - 1;
    if (params_.bias.data != nullptr) add_bias<kOwn>(scores, from_here(first_row), from_here(first_key));
    if (last_key < params_.keys && row_begin(last_key) <= first_row) return;
    for_each_score<kOwn>(scores, from_here(first_row), from_here(first_key), [&](float& score, int row, int key) {
      if (key >= params_.keys || row < row_begin(key)) score = lowest<float>();
    });
  }

 protected:
  // In a dense tensor, whatever the variant.
  template <class Element>
  MYDEV_INLINE const Element* dense_row(const HeadTensor& tensor, int row) const {
    return static_cast<const Element*>(tensor.data) + head_offset(tensor, kRows) + row_offset(tensor, kRows, row);
  }

  // Never fused with what follows, so that every pass rounds a score in the same way.
  template <int kTiles>
  MYDEV_INLINE void scale(float (&scores)[kTiles][4]) const {
    for_each_sum(scores, [&](float& score, int, int) { score = __fmul_rn(score, params_.scale); });
  }

  const Params& params_;
  int batch_;
  int head_;

 private:
  // Row by row, along which a pointer steps.
  template <HeadAxis kOwn, int kTiles>
  MYDEV_INLINE void add_bias(float (&scores)[kTiles][4], int first_row, int first_key) const {
    constexpr bool kOwnsRows = kOwn == kRows;
    const int64_t stride = params_.bias.column_stride;
    const int key = first_key + (kOwnsRows ? lane_column(0, 0) : lane_row(0));
    const int room = params_.keys - key;
#pragma unroll
    for (int i = 0; i < (kOwnsRows ? 2 : 2 * kTiles); ++i) {
      const int row = first_row + (kOwnsRows ? lane_row(2 * i) : lane_column(i / 2, i));
      const T* bias = dense_row<T>(params_.bias, ::min(row, params_.rows - 1)) + key * stride;
      if constexpr (!kOwnsRows) {
        scores[i / 2][i % 2] += room > 0 ? load(bias) : 0;
        scores[i / 2][i % 2 + 2] += room > 8 ? load(bias + 8 * stride) : 0;
      } else if (params_.bias.aligned && first_key + 8 * kTiles <= params_.keys) {
#pragma unroll
        for (int j = 0; j < kTiles; ++j) {
          const auto pair = load_vector<float, 2>(bias + 8 * j);
          scores[j][2 * i] += pair[0];
          scores[j][2 * i + 1] += pair[1];
        }
      } else {
#pragma unroll
        for (int j = 0; j < kTiles; ++j, bias += 8 * stride) {
          scores[j][2 * i] += 8 * j < room ? load(bias) : 0;
          scores[j][2 * i + 1] += 8 * j + 1 < room ? load(bias + stride) : 0;
          if (j % 2 == 1) __syncwarp();  // Bounds the loads in flight, and so their registers.
        }
      }
    }
  }

  MYDEV_INLINE int row_begin(int key) const { return params_.causal ? key * params_.group.divisor : 0; }
};

// kWidth is the padded width of a head.
template <class T, int kWidth, class Variant>
class AttentionHead : public Variant {
 public:
  using Tile = PaddedTile<T, kWidth>;
  using Variant::length;

  MYDEV_INLINE AttentionHead(const typename Variant::Params& params, int index) : Variant(params, index) {}

  template <class Element = T>
  MYDEV_INLINE Element* row_of(const HeadTensor& tensor, HeadAxis axis, int row) const {
    return static_cast<Element*>(tensor.data) + Variant::head_offset(tensor, axis) +
           Variant::row_offset(tensor, axis, row);
  }

  // A tensor to copy from, and where this lane's columns of the head start in it.
  struct Source {
    const HeadTensor& tensor;
    HeadAxis axis;
    const T* origin;
  };

  MYDEV_INLINE Source source(const HeadTensor& tensor, HeadAxis axis) const {
    const T* origin = static_cast<const T*>(tensor.data) + Variant::head_offset(tensor, axis);
    return {tensor, axis, opaque_global(origin + threadIdx.x % kLanes * kVector)};
  }

  // Starts to copy kCount rows from `first` on, by kThreads. What the tensor lacks becomes zeros.
  template <int kCount, int kThreads = kAttentionThreads>
  MYDEV_INLINE void copy(Tile tile, const Source& source, int first) const {
    constexpr int kVectorsInRow = kWidth / kVector;
    constexpr int kSpacing = kThreads / kLanes;
    const auto& [tensor, axis, origin] = source;
    const int thread = threadIdx.x % kThreads;
    if (tensor.width % kVector != 0) {
#pragma unroll 1
      for (unsigned i = from_here(thread); i < kCount * kVectorsInRow; i += kThreads) {
        const int line = i / kVectorsInRow, column = i % kVectorsInRow * kVector;
        const int count = first + line < length(axis) ? run_length(column, tensor.width, kVector) : 0;
        copy_async(tile.at(line, column), Run<T>{row_of(tensor, axis, first + line) + column, count});
      }
      return;
    }
    // Half rows that are four lines apart meet all banks.
    const int line = kLanes == 8 ? thread / 8 : thread / 32 * 8 + thread / 4 % 2 * 4 + thread / 8 % 4;
    const int column = thread % kLanes * kVector;
    if (kSpacing > kCount && line >= kCount) return;
    tile.data = opaque_shared(tile.at(line, column));
    const T* row;
#pragma unroll
    for (int i = 0; i < kCount; i += kSpacing) {
      row = i > 0 && Variant::is_strided(axis) ? row + kSpacing * tensor.row_stride
                                               : origin + Variant::row_offset(tensor, axis, first + line + i);
      const bool exists = i < length(axis) - first - line;
#pragma unroll
      for (int j = 0; j < kWidth; j += kLanes * kVector) {
        if (j + kLanes * kVector > kWidth && column + j >= kWidth) break;
        copy_async(tile.at(i, j), row + j, exists && column + j < tensor.width);
      }
    }
  }

  // Writes a strip's result of mix_rows. It passes through the strip's own `tile`, to leave in whole vectors.
  template <class Products, int kTiles>
  MYDEV_INLINE void write(const HeadTensor& tensor, HeadAxis axis, int first, int first_column,
                          float (&sums)[kTiles][4], Tile tile) const {
    constexpr int kVectorsInRow = 8 * kTiles / kVector;
    __syncwarp();
    for_each_sum(sums, [&](float sum, int j, int e) {
      if (e % 2 == 1) {
        store_vector(tile.at(lane_row(e), Products::mixed_column(j)), Vector<float, 2>{sums[j][e - 1], sum});
      }
    });
    __syncwarp();
#pragma unroll 1
    for (int i = threadIdx.x % 32; i < 16 * kVectorsInRow && first + i / kVectorsInRow < length(axis); i += 32) {
      const int column = first_column + i % kVectorsInRow * kVector;
      const T* source = tile.at(i / kVectorsInRow, column - first_column);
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

  // Bit 4 * j + e says whether dropout keeps the weight [j][e]. One Philox block gives the eight weights that a lane
  // has of a 16 x 16 square when it owns rows. When it owns keys, the lanes draw the same and then trade.
  template <HeadAxis kOwn, int kTiles>
  MYDEV_INLINE uint32_t kept_weights(uint64_t seed, uint64_t offset, int first_row, int first_key) const {
    const int lane = threadIdx.x % 32;
    const int64_t index = from_here(batch_) * params_.key_heads.divisor + head_;
    first_row = from_here(first_row);
    first_key = from_here(first_key);
    uint32_t kept = 0;
#pragma unroll 1
    for (int square = 0; square < kTiles / 2; ++square) {
      const uint64_t rows = index * (params_.rows / 16 + 1) + first_row / 16 + (kOwn == kKeys ? square : 0);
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
  using Variant::batch_;
  using Variant::head_;
  using Variant::params_;

  static constexpr int kVector = kVectorWidth<T>;
  // So few share a row in a copy that a lane finds few rows, and its vectors in each lie at constant distances.
  static constexpr int kLanes = kWidth / kVector % 8 == 0 ? 8 : 4;
};

}  // namespace mydev::device
