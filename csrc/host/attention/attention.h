// softmax(query * key^T * scale + mask) * value, without ever holding the whole matrix of scores.
#pragma once

#include <algorithm>
#include <cstdint>

#include "csrc/host/instruction_set.h"
#include "csrc/host/processor.h"

namespace mydev::host {

// [batch, head, row, contiguous elements].
template <class Pointer>
struct HeadRows {
  Pointer data;
  int64_t batch_stride;
  int64_t head_stride;
  int64_t row_stride;

  Pointer At(int64_t batch, int64_t head, int64_t row) const {
    return data + (batch * batch_stride + head * head_stride + row * row_stride);
  }
};

inline constexpr int64_t kMaxHeadSize = 512;

// No size is zero. The keys, the values and the mask may have any element type; sums, and the rest, are float32.
struct Attention {
  int64_t batch;
  int64_t heads;
  int64_t heads_per_key;
  int64_t queries;
  int64_t keys;
  int64_t head_size;
  float scale;
  bool causal;
  HeadRows<const float*> query;
  HeadRows<TypedPointer> key;
  HeadRows<TypedPointer> value;
  HeadRows<TypedPointer> mask;  // Its data may be null.
  HeadRows<float*> out;
  HeadRows<float*> log_sum_exp;

  int64_t KeysSeenBy(int64_t row) const { return causal ? std::min(keys, row + 1) : keys; }
};

struct AttentionGradients {
  HeadRows<const float*> out;
  HeadRows<float*> query;
  HeadRows<float*> key;
  HeadRows<float*> value;
};

// GEMV reads the keys and values where they lie. It rounds otherwise than the micro-kernel, so both passes choose
// alike.
enum class AttentionPlan : uint8_t { kGemv, kPacked };
using AttentionCandidate = Candidate<Attention, AttentionPlan>;

const AttentionCandidate& ChooseAttention(const InstructionSet& isa, const Attention& attention);

// A query whose keys are all masked gets zeros.
absl::Status Attend(const Processor& processor, const Attention& attention);

// Only reads the results of Attend(). It recomputes the scores with the same bits: if they are large, any other
// rounding gives other weights.
absl::Status AttendBackward(const Processor& processor, const Attention& attention,
                            const AttentionGradients& gradients);

}  // namespace mydev::host
