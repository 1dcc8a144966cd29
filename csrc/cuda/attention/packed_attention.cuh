// The variant of attention for sequences of different lengths, with sliding windows and paged keys.
#pragma once

#include "csrc/cuda/attention/attention.cuh"
#include "csrc/cuda/attention/attention_backward.cuh"
#include "csrc/cuda/kernels/errors.cuh"

namespace mydev::device {

template <class T>
class PackedHead : public DenseHead<T, PackedParams> {
  using Dense = DenseHead<T, PackedParams>;

 public:
  static constexpr bool kHasIdleBlocks = true;

  MYDEV_INLINE PackedHead(const PackedParams& params, int index) : Dense(params, index) {
    const int max_queries = params.group.divide(params.rows);
    int64_t queries = max_queries;
    int64_t room = params.keys;
    bool is_valid = true;
    const auto locate = [&](const int32_t* starts, int total, int& first, int64_t& count) {
      if (starts == nullptr) return;
      first = starts[batch_];
      count = int64_t{starts[batch_ + 1]} - first;
      is_valid &= first >= 0 && count >= 0 && first + count <= total;
    };
    locate(params.query_starts, params.total_queries, first_query_, queries);
    locate(params.key_starts, params.total_keys, first_key_, room);
    const int64_t keys = params.used_keys != nullptr ? params.used_keys[batch_] : room;
    is_valid &= queries <= max_queries && keys >= 0 && keys <= room && keys <= params.keys;
    if (!is_valid) report_error(params.bad_sequence, batch_);
    rows_ = is_valid ? queries * params.group.divisor : 0;
    keys_ = is_valid ? keys : 0;
    shift_ = is_valid ? keys - queries : 0;
  }

  MYDEV_INLINE int length(HeadAxis axis) const { return axis == kRows ? rows_ : keys_; }

  MYDEV_INLINE int64_t head_offset(const HeadTensor& tensor, HeadAxis axis) const {
    if (is_paged(axis)) return head_ * tensor.head_stride;
    return Dense::head_offset(tensor, axis) + (axis == kRows ? first_query_ : first_key_) * tensor.row_stride;
  }
  MYDEV_INLINE int64_t row_offset(const HeadTensor& tensor, HeadAxis axis, int row) const {
    if (!is_paged(axis)) return Dense::row_offset(tensor, axis, row);
    const bool exists = row < keys_;
    const int place = params_.page_size.split(row);
    int page = exists ? params_.pages[int64_t{batch_} * params_.pages_per_sequence + row] : 0;
    if (!check_index(page, params_.page_count, params_.bad_page)) page = 0;
    return page * tensor.batch_stride + place * tensor.row_stride;
  }

  MYDEV_INLINE bool is_strided(HeadAxis axis) const { return axis == kKeys && !is_paged(axis); }

  MYDEV_INLINE int begin(HeadAxis own, int first) const {
    const int place = own == kRows ? own_key(first) - params_.left : first_row_of(first - params_.right);
    return ::max(place, 0) / kMaxStreamed * kMaxStreamed;
  }
  MYDEV_INLINE int end(HeadAxis own, int last) const {
    return own == kRows ? ::min(keys_, own_key(last - 1) + params_.right + 1)
                        : ::min(rows_, first_row_of(last + params_.left));
  }

  template <HeadAxis kOwn, int kTiles>
  MYDEV_INLINE void finish_scores(float (&scores)[kTiles][4], int first_row, int first_key) const {
    Dense::scale(scores);
    const int last_row = first_row + (kOwn == kRows ? 16 : 8 * kTiles) - 1;
    const int last_key = first_key + (kOwn == kKeys ? 16 : 8 * kTiles) - 1;
    if (sees(first_row, last_key) && sees(last_row, first_key)) return;
    for_each_score<kOwn>(scores, from_here(first_row), from_here(first_key), [&](float& score, int row, int key) {
      if (!sees(row, key)) score = lowest<float>();
    });
  }

 protected:
  using Dense::batch_;
  using Dense::head_;
  using Dense::params_;

 private:
  MYDEV_INLINE bool is_paged(HeadAxis axis) const { return axis == kKeys && params_.pages != nullptr; }
  MYDEV_INLINE int own_key(int row) const { return params_.group.divide(row) + shift_; }
  MYDEV_INLINE int first_row_of(int key) const {
    return ::min(::max(key - shift_, 0), keys_ - shift_) * params_.group.divisor;
  }
  MYDEV_INLINE bool sees(int row, int key) const {
    const int distance = key - own_key(row);
    return key < keys_ && distance >= -params_.left && distance <= params_.right;
  }

  int first_query_ = 0;
  int first_key_ = 0;
  int rows_;
  int keys_;
  int shift_;
};

}  // namespace mydev::device
