// Parameters of the attention kernels. The query heads that share a key head are handled together: "row" r of a key
// head is query r / group of the group's head r % group. So decoding fills a tile with heads, and reads the cache once.
#pragma once

#include "csrc/cuda/kernels/error_params.h"
#include "csrc/cuda/kernels/layout_params.h"
#include "csrc/cuda/kernels/philox_params.h"

namespace mydev::device {

// A block keeps 64 or 128 rows (or keys) of its own, one or two strips for each warp, while the keys (or rows) stream
// past in tiles. For decoding it keeps one strip, and has up to four warps that each stream keys of their own.
constexpr int kAttentionThreads = 128;
constexpr int kStrip = 16;
constexpr int kMaxStreamed = 64;  // A multiple of every tile.

// The blocks that share a head's columns, each summing at most 128 of a gradient's, to stay within the registers.
constexpr int GradientParts(int width) { return (width + 127) / 128; }

// A tile's rows are an odd number of vectors apart in shared memory, so that eight of them meet all banks.
constexpr int TileRowBytes(int width, int element_size) { return width * element_size + 16; }

// [batch, heads, length, width]. Inputs, apart from the bias, have contiguous rows that start on 16-byte boundaries.
struct HeadTensor {
  void* data;
  int64_t batch_stride;
  int64_t head_stride;
  int64_t row_stride;
  int64_t column_stride;
  int32_t width;
  bool aligned;
};

struct AttentionParams {
  HeadTensor query;
  HeadTensor key;
  HeadTensor value;
  HeadTensor bias;  // Its data is null if it is absent.
  HeadTensor out;
  HeadTensor log_sum_exp;  // Float, of width 1.
  Divider<int32_t> group;
  Divider<int32_t> key_heads;
  Divider<int32_t> tiles;  // Of a key head's own rows or keys.
  int32_t rows;
  int32_t keys;
  float scale;
  bool causal;
  uint32_t drop_below;  // Out of 65,536. Zero: no dropout.
  float keep_scale;
  // The forward pass writes the seed and offset that it used, and the backward pass reads them.
  uint64_t* seed;
  uint64_t* offset;
};

// For sequences of different lengths. `rows` and `keys` are then the most that one may have.
struct PackedParams : AttentionParams {
  // Each may be null. Without starts, a sequence is an item of the batch; with pages, the keys' batch counts those.
  const int32_t* query_starts;
  const int32_t* key_starts;
  const int32_t* used_keys;
  const int32_t* pages;  // [sequences, pages_per_sequence]
  int32_t pages_per_sequence;
  int32_t page_count;
  Divider<int32_t> page_size;
  int32_t total_queries;
  int32_t total_keys;
  // How far a query sees on each side of its own key. A sequence's last query has its last key.
  int32_t left;
  int32_t right;
  ErrorSink bad_sequence;
  ErrorSink bad_page;
};

// What flex_attention's score_mod and mask_mod capture.
constexpr int kMaxCaptures = 16;
constexpr int kMaxCapturedRank = 4;

struct CapturedTensor {
  void* data;
  int64_t sizes[kMaxCapturedRank];
  int64_t strides[kMaxCapturedRank];
};

struct Captures {
  CapturedTensor tensors[kMaxCaptures];
  int64_t numbers[kMaxCaptures];
  ErrorSink bad_index;
};

enum BlockState : uint8_t { kEmptyBlock, kPartialBlock, kFullBlock };

struct FlexParams : AttentionParams {
  HeadTensor blocks;  // A BlockState for each block of queries and keys.
  Divider<int32_t> block_queries;
  Divider<int32_t> block_keys;
  HeadTensor grad_log_sum_exp;  // Its data is null if it is absent.
  Captures captures;
};

// Kept apart, since maximum + log(total) loses the total beside a mask of -FLT_MAX.
struct alignas(8) SplitSoftmax {
  float maximum;
  float total;
};

// Results over `count` parts of the keys: [row][part], with rows counted over all key heads.
struct PartialResults {
  Divider<int32_t> count;
  float* outs;
  SplitSoftmax* softmaxes;
};

// With more than one split, each block writes partial results for attention_merge.
struct AttentionSplits : PartialResults {
  int32_t keys_per_part;  // Of a block or, when decoding, of a warp.
};

// What the backward pass needs of each row.
struct alignas(16) RowSummary {
  float log_sum_exp;
  float log2_excess;  // Of the sum of exp(score - log_sum_exp), which should be 1.
  float delta;        // The dot product of the output and its gradient.
};

struct AttentionGradients {
  HeadTensor out;
  HeadTensor query;
  HeadTensor key;
  HeadTensor value;
  RowSummary* summaries;  // [batch and key head][padded_rows]
  int32_t padded_rows;    // Whole blocks.
};

}  // namespace mydev::device
