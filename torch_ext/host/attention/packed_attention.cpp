// Attention over packed sequences, as calls of the dense kernel: one for a sequence, or for a strip of its window.
#include "torch_ext/common/packed_attention.h"

#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>

#include <algorithm>
#include <functional>
#include <limits>

#include "torch_ext/dispatch/operands.h"

namespace torch_mydev::host {
namespace {

constexpr int64_t kQueriesPerStrip = 128;

// Some rows of one item of the batch.
struct RowRange {
  int64_t item;
  int64_t first;
  int64_t count;

  at::Tensor Of(const at::Tensor& tensor) const { return tensor.narrow(0, item, 1).narrow(2, first, count); }
  RowRange Part(int64_t begin, int64_t end) const { return {item, first + begin, end - begin}; }
};

struct Strip {
  RowRange queries;
  RowRange keys;
  bool causal = false;
  std::optional<at::Tensor> mask = {};
};

at::Tensor WithUnitStride(const at::Tensor& tensor) { return tensor.stride(3) == 1 ? tensor : tensor.contiguous(); }

std::pair<RowRange, RowRange> LocateSequence(const PackedAttention& call, int64_t sequence) {
  bool is_valid = true;
  const auto locate = [&](const std::optional<at::Tensor>& starts, int64_t total, int64_t most) -> RowRange {
    if (!starts) return {sequence, 0, most};
    const int32_t* bounds = starts->const_data_ptr<int32_t>() + sequence;
    is_valid &= 0 <= bounds[0] && bounds[0] <= bounds[1] && bounds[1] <= total;
    return {0, bounds[0], int64_t{bounds[1]} - bounds[0]};
  };
  const RowRange queries = locate(call.query_starts, call.query.size(2), call.max_queries);
  const RowRange room = locate(call.key_starts, call.key.size(2), call.max_keys);
  const int64_t keys = call.used_keys ? call.used_keys->const_data_ptr<int32_t>()[sequence] : room.count;
  TORCH_CHECK(
      is_valid && queries.count <= call.max_queries && keys >= 0 && keys <= std::min(room.count, call.max_keys),
      mydev::CurrentOpName(), "(): sequence ", sequence,
      " must lie within query and key, and be no longer than max_q and max_k. Check cu_seq_q, cu_seq_k and seqused_k.");
  return {queries, room.Part(0, keys)};
}

void ForEachStrip(const PackedAttention& call, const RowRange& queries, const RowRange& keys,
                  const std::function<void(const Strip&)>& visit) {
  if (queries.count == 0 || keys.count == 0) return;
  const int64_t shift = keys.count - queries.count;
  if (call.left >= keys.count - 1) {
    if (call.right >= queries.count - 1) return visit({queries, keys});
    if (call.right == 0 && shift == 0) return visit({queries, keys, /*causal=*/true});
  }
  // Earlier queries see no key.
  for (int64_t first = std::max<int64_t>(-shift - call.right, 0); first < queries.count; first += kQueriesPerStrip) {
    const int64_t last = std::min(first + kQueriesPerStrip, queries.count);
    const int64_t first_key = std::max<int64_t>(first + shift - call.left, 0);
    const int64_t last_key = std::min(last + shift + call.right, keys.count);
    const int64_t diagonal = first + shift - first_key;
    const at::Tensor hidden =
        call.query.new_full({1, 1, last - first, last_key - first_key}, -std::numeric_limits<float>::infinity());
    const at::Tensor mask = hidden.triu(diagonal + call.right + 1).add_(hidden.tril(diagonal - call.left - 1));
    visit({queries.Part(first, last), keys.Part(first_key, last_key), /*causal=*/false, mask});
  }
}

// One sequence's keys or values, as a batch of one.
at::Tensor JoinPages(const at::Tensor& pool, const at::Tensor& pages, int64_t keys) {
  const at::Tensor used = pages.narrow(0, 0, (keys + pool.size(2) - 1) / pool.size(2));
  return pool.transpose(1, 2).index_select(0, used).flatten(0, 1).transpose(0, 1).unsqueeze(0);
}

void AttendPacked(const PackedAttention& call) {
  const at::Tensor query = WithUnitStride(call.query);
  at::Tensor key = WithUnitStride(call.key);
  at::Tensor value = WithUnitStride(call.value);
  for (int64_t sequence = 0; sequence < call.sequences; ++sequence) {
    auto [queries, keys] = LocateSequence(call, sequence);
    if (call.pages) {
      key = JoinPages(call.key, call.pages->select(0, sequence), keys.count);
      value = JoinPages(call.value, call.pages->select(0, sequence), keys.count);
      keys.item = 0;
    }
    ForEachStrip(call, queries, keys, [&](const Strip& strip) {
      const auto [out, log_sum_exp] = at::_scaled_dot_product_flash_attention_for_cpu(
          strip.queries.Of(query), strip.keys.Of(key), strip.keys.Of(value), 0, strip.causal, strip.mask, call.scale);
      strip.queries.Of(call.out).copy_(out);
      strip.queries.Of(call.log_sum_exp).copy_(log_sum_exp);
    });
  }
}

void AttendPackedBackward(const PackedAttention& call, const PackedGradients& gradients) {
  const at::Tensor query = WithUnitStride(call.query);
  const at::Tensor key = WithUnitStride(call.key);
  const at::Tensor value = WithUnitStride(call.value);
  const at::Tensor out = WithUnitStride(call.out);
  // Strips share keys, whose gradients are summed before they are rounded again.
  const at::Tensor key_sum = gradients.key.to(at::kFloat);
  const at::Tensor value_sum = gradients.value.to(at::kFloat);
  for (int64_t sequence = 0; sequence < call.sequences; ++sequence) {
    const auto [queries, keys] = LocateSequence(call, sequence);
    ForEachStrip(call, queries, keys, [&](const Strip& strip) {
      const auto [to_query, to_key, to_value] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
          strip.queries.Of(gradients.out), strip.queries.Of(query), strip.keys.Of(key), strip.keys.Of(value),
          strip.queries.Of(out), strip.queries.Of(call.log_sum_exp), 0, strip.causal, strip.mask, call.scale);
      strip.queries.Of(gradients.query).copy_(to_query);
      strip.keys.Of(key_sum).add_(to_key);
      strip.keys.Of(value_sum).add_(to_value);
    });
  }
  gradients.key.copy_(key_sum);
  gradients.value.copy_(value_sum);
}

}  // namespace

MYDEV_HOST_OPS(table) { AddPackedAttention(table, &AttendPacked, &AttendPackedBackward); }

}  // namespace torch_mydev::host
