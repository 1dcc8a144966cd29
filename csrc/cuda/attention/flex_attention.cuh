// The variant of attention for flex_attention. python/torch_mydev/compile/flex/kernel.py writes its Mods:
//
//   static bool sees(const Captures&, int b, int h, int query, int key);
//   static float score(const Captures&, float score, int b, int h, int query, int key);
//   static float gradient(const Captures&, float score, int b, int h, int query, int key, float incoming, bool
//   scatters);
#pragma once

#include "csrc/cuda/attention/attention.cuh"
#include "csrc/cuda/attention/attention_backward.cuh"
#include "csrc/cuda/kernels/generated.cuh"

namespace mydev::device {

// Null for a bad index, which is reported.
template <class T, class... Indices>
MYDEV_INLINE T* find_captured(const Captures& captures, int slot, Indices... indices) {
  const CapturedTensor& tensor = captures.tensors[slot];
  T* element = static_cast<T*>(tensor.data);
  bool exists = true;
  int dim = 0;
  [[maybe_unused]] const auto advance = [&](int64_t index) {
    exists &= wrap_index(index, tensor.sizes[dim], captures.bad_index);
    element += index * tensor.strides[dim++];
  };
  (advance(indices), ...);
  return exists ? element : nullptr;
}

template <class T>
MYDEV_INLINE Compute<T> load_or_zero(const T* element) {
  return element != nullptr ? load(element) : Compute<T>();
}

template <class T, class Mods>
class FlexHead : public DenseHead<T, FlexParams> {
  using Dense = DenseHead<T, FlexParams>;

 public:
  static constexpr bool kModifiesScores = true;

  MYDEV_INLINE FlexHead(const FlexParams& params, int index) : Dense(params, index) {}

  MYDEV_INLINE int next(HeadAxis own, int first, int count, int position, int step, int stop) const {
#pragma unroll 1
    for (; position < stop; position += step) {
      const unsigned found = own == kRows ? states(first, count, position, step) : states(position, step, first, count);
      if (found != 1u << kEmptyBlock) break;
    }
    return position;
  }

  MYDEV_INLINE float grad_log_sum_exp(int row) const {
    const HeadTensor& gradient = params_.grad_log_sum_exp;
    return gradient.data != nullptr ? *Dense::template dense_row<float>(gradient, row) : 0;
  }

  template <HeadAxis kOwn, int kTiles>
  MYDEV_INLINE void finish_scores(float (&scores)[kTiles][4], int first_row, int first_key) const {
    Dense::scale(scores);
    modify<kOwn>(scores, first_row, first_key, lowest<float>(), [&](int j, int e, int head, int query, int key) {
      return Mods::score(params_.captures, scores[j][e], batch_, head, query, key);
    });
  }

  // From the gradients of the finished scores to those of the scaled products.
  template <HeadAxis kOwn, int kTiles>
  MYDEV_INLINE void backpropagate(float (&gradients)[kTiles][4], float (&products)[kTiles][4], int first_row,
                                  int first_key, bool scatters) const {
    Dense::scale(products);
    modify<kOwn>(gradients, first_row, first_key, 0, [&](int j, int e, int head, int query, int key) {
      return Mods::gradient(params_.captures, products[j][e], batch_, head, query, key, gradients[j][e], scatters);
    });
  }

 protected:
  using Dense::batch_;
  using Dense::head_;
  using Dense::params_;

 private:
  MYDEV_INLINE BlockState state(int head, int query_block, int key_block) const {
    const HeadTensor& blocks = params_.blocks;
    return static_cast<const BlockState*>(
        blocks.data)[batch_ * blocks.batch_stride + head * blocks.head_stride + query_block * blocks.row_stride +
                     key_block * blocks.column_stride];
  }

  // A bit for each state among the blocks that a tile overlaps.
  MYDEV_INLINE unsigned states(int first_row, int rows, int first_key, int keys) const {
    const auto query_block = [&](int row) {
      return params_.block_queries.divide(params_.group.divide(::min(row, params_.rows - 1)));
    };
    const auto key_block = [&](int key) { return params_.block_keys.divide(::min(key, params_.keys - 1)); };
    const int heads = params_.blocks.head_stride != 0 ? params_.group.divisor : 1;
    unsigned found = 0;
#pragma unroll 1
    for (int head = 0; head < heads; ++head) {
#pragma unroll 1
      for (int i = query_block(first_row); i <= query_block(first_row + rows - 1); ++i) {
#pragma unroll 1
        for (int j = key_block(first_key); j <= key_block(first_key + keys - 1); ++j) {
          found |= 1u << state(head_ * params_.group.divisor + head, i, j);
        }
      }
    }
    return found;
  }

  // The mods meet no place that is out of range, and score_mod none that is masked.
  template <HeadAxis kOwn, int kTiles, class Modify>
  MYDEV_INLINE void modify(float (&values)[kTiles][4], int first_row, int first_key, float if_masked,
                           Modify modified) const {
    const bool is_full = states(first_row, kOwn == kRows ? 16 : 8 * kTiles, first_key,
                                kOwn == kKeys ? 16 : 8 * kTiles) == 1u << kFullBlock;
    for_each_sum(values, [&](float& value, int j, int e) {
      int query = first_row + (kOwn == kRows ? lane_row(e) : lane_column(j, e));
      const int key = first_key + (kOwn == kKeys ? lane_row(e) : lane_column(j, e));
      bool is_visible = query < params_.rows && key < params_.keys;
      const int head = head_ * params_.group.divisor + params_.group.split(query);
      if (is_visible && !is_full) {
        const BlockState block = state(head, params_.block_queries.divide(query), params_.block_keys.divide(key));
        is_visible =
            block == kFullBlock || (block == kPartialBlock && Mods::sees(params_.captures, batch_, head, query, key));
      }
      value = is_visible ? modified(j, e, head, query, key) : if_masked;
    });
  }
};

}  // namespace mydev::device
