// softmax(query * key^T * scale + mask) * value, without ever holding the whole matrix of scores.
#pragma once

#include <algorithm>
#include <cstdint>

#include "csrc/host/kernels/processor.h"

namespace mydev::host {

// [batch, head, row, contiguous elements].
template <class T>
struct HeadRows {
  T* data;
  int64_t batch_stride;
  int64_t head_stride;
  int64_t row_stride;

  T* At(int64_t batch, int64_t head, int64_t row) const {
    return data + batch * batch_stride + head * head_stride + row * row_stride;
  }
};

inline constexpr int64_t kMaxHeadSize = 512;

// No size is zero.
struct Attention {
  int64_t batch;
  int64_t heads;
  int64_t heads_per_key;
  int64_t queries;
  int64_t keys;
  int64_t head_size;
  float scale;
  bool causal;
  HeadRows<const float> query;
  HeadRows<const float> key;
  HeadRows<const float> value;
  HeadRows<const float> mask;  // Its data may be null.
  HeadRows<float> out;
  HeadRows<float> log_sum_exp;

  int64_t KeysSeenBy(int64_t row) const { return causal ? std::min(keys, row + 1) : keys; }
  // Whether scores are dot products with the keys where they lie. These round otherwise than the register tile.
  bool IsStreamed() const { return queries <= kStreamedRows; }
};

struct AttentionGradients {
  HeadRows<const float> out;
  HeadRows<float> query;
  HeadRows<float> key;
  HeadRows<float> value;
};

// A query whose keys are all masked gets zeros.
absl::Status Attend(const Processor& processor, const Attention& attention);

// Only reads the results of Attend(). It recomputes the scores with the same bits: if they are large, any other
// rounding gives other weights.
absl::Status AttendBackward(const Processor& processor, const Attention& attention,
                            const AttentionGradients& gradients);

}  // namespace mydev::host
