// softmax(query * key^T * scale + mask) * value, without ever holding the whole matrix of scores.
#pragma once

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
};

// A query whose keys are all masked gets zeros.
absl::Status Attend(const Processor& processor, const Attention& attention);

}  // namespace mydev::host
