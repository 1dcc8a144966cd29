// Attention's backward pass. It recomputes the weights from each row's log-sum-exp, twice: blocks that own rows sum the
// queries' gradient, then blocks that own keys sum the other two. That needs no atomics, so it is deterministic.
#pragma once

#include "csrc/cuda/attention/attention_head.cuh"

namespace mydev::device {

// From this size on, a float's log-sum-exp has lost so much of the sum that the weights are normalised again. A row
// that is masked with a large negative number throughout is the usual case.
constexpr float kCoarseLogSumExp = 1024;

// Of one row, by the four lanes that share it. A row past the end gets weights of zero.
template <class T, int kWidth, class Variant>
MYDEV_INLINE RowSummary summarize(const AttentionHead<T, kWidth, Variant>& head, const AttentionParams& params,
                                  const HeadTensor& grad_out, int row) {
  constexpr int kVector = kVectorWidth<T>;
  const bool exists = row < head.length(kRows);
  float delta = 0;
#pragma unroll 1
  for (int column = threadIdx.x % 4 * kVector; exists && column < grad_out.width; column += 4 * kVector) {
    const int count = run_length(column, grad_out.width, kVector);
    const auto out = fetch_run<kVector>(Run<T>{head.row_of(params.out, kRows, row) + column, count}, 1, true);
    const auto gradient = fetch_run<kVector>(Run<T>{head.row_of(grad_out, kRows, row) + column, count}, 1, true);
#pragma unroll
    for (int i = 0; i < kVector; ++i) delta += cast<float>(out[i]) * cast<float>(gradient[i]);
  }
  const float log_sum_exp = exists ? *head.template row_of<float>(params.log_sum_exp, kRows, row) : highest<float>();
  return {finite_reference(log_sum_exp), 0, quad_sum(delta) - (exists ? head.grad_log_sum_exp(row) : 0)};
}

// Queries and keys give the scores; the output's gradient and the values give the weights' gradient. The pass that owns
// keys is the transpose of the one that owns rows. Blocks count parts of the width, then tiles, then key heads.
template <class T, int kWidth, HeadAxis kOwn, class Variant = DenseHead<T>>
__global__ void __launch_bounds__(kAttentionThreads)
    attention_backward(const __grid_constant__ typename Variant::Params params,
                       const __grid_constant__ AttentionGradients gradients) {
  using Products = AttentionProducts<T>;
  using Tile = SwizzledTile<T, kWidth>;
  constexpr bool kOwnsRows = kOwn == kRows;
  constexpr HeadAxis kOther = kOwnsRows ? kKeys : kRows;
  constexpr int kStreamed = StreamedRows(kWidth, sizeof(T), true);
  constexpr int kColumns = kWidth < kMaxGradientColumns ? kWidth : kMaxGradientColumns;
  constexpr int kParts = kWidth / kColumns;
  // Two gradients of the full width leave no registers for the addresses of an unrolled copy.
  constexpr int kUnroll = !kOwnsRows && kColumns == kMaxGradientColumns ? 1 : 4;
  extern __shared__ __align__(128) uint8_t attention_shared[];
  const Tile own[2] = {reinterpret_cast<T*>(attention_shared),
                       reinterpret_cast<T*>(attention_shared) + kOwnRows * kWidth};
  const auto streamed = [&](int stage, int i) {
    return Tile{own[1].data + (kOwnRows + (2 * stage + i) * kStreamed) * kWidth};
  };

  const int tiles = ((kOwnsRows ? params.rows : params.keys) + kOwnRows - 1) / kOwnRows;
  const int first_column = blockIdx.x % kParts * kColumns;
  const int block_first = blockIdx.x / kParts % tiles * kOwnRows;
  const int first = block_first + warp_first_row();
  const int head_index = blockIdx.x / kParts / tiles;
  const AttentionHead<T, kWidth, Variant> head(params, head_index);
  if (Variant::kHasIdleBlocks && block_first >= head.length(kOwn)) return;
  const int end = head.end(kOwn, block_first + kOwnRows);
  const auto next_tile = [&](int position) { return head.next(kOwn, block_first, position, kStreamed, end); };
  const int begin = next_tile(head.begin(kOwn, block_first));
  const auto start_copy = [&](int stage, int position) {
    if (position >= end) return;
    head.template copy<kStreamed, kUnroll>(streamed(stage, 0), kOwnsRows ? params.key : params.query, kOther, position);
    head.template copy<kStreamed, kUnroll>(streamed(stage, 1), kOwnsRows ? params.value : gradients.out, kOther,
                                           position);
  };
  head.template copy<kOwnRows>(own[0], kOwnsRows ? params.query : params.key, kOwn, block_first);
  head.template copy<kOwnRows>(own[1], kOwnsRows ? gradients.out : params.value, kOwn, block_first);
  start_copy(0, begin);
  commit_copies();

  RowSummary* summaries =
      gradients.summaries + int64_t{head_index} * ((params.rows + kOwnRows - 1) / kOwnRows * kOwnRows);
  RowSummary own_summaries[2];
  float totals[2] = {};
  if constexpr (kOwnsRows) {
#pragma unroll
    for (int i = 0; i < 2; ++i) own_summaries[i] = summarize(head, params, gradients.out, first + lane_row(2 * i));
  }

  float gradient[kColumns / 8][4] = {};
  float value_gradient[kColumns / 8][4] = {};
#pragma unroll 1
  for (int position = begin, stage = 0, next; position < end; position = next, stage ^= 1) {
    next = next_tile(position + kStreamed);
    await_copies<0>();
    start_copy(stage ^ 1, next);
    commit_copies();
    if (first >= head.length(kOwn)) continue;
    const int first_row = kOwnsRows ? first : position;
    const int first_key = kOwnsRows ? position : first;
    const uint32_t kept = params.drop_below == 0 ? ~0u
                                                 : head.template kept_weights<kOwn, kStreamed / 8>(
                                                       *params.seed, *params.offset, first_row, first_key);
    float weights[kStreamed / 8][4] = {};
    float score_gradients[kStreamed / 8][4] = {};
    Products::dot_rows(weights, own[0], warp_first_row(), streamed(stage, 0));
    float products[kStreamed / 8][4];
    if constexpr (Variant::kModifiesScores)
      for_each_sum(products, [&](float& copy, int j, int e) { copy = weights[j][e]; });
    head.template finish_scores<kOwn>(weights, first_row, first_key);
    Products::dot_rows(score_gradients, own[1], warp_first_row(), streamed(stage, 1));
    for_each_sum(weights, [&](float& weight, int j, int e) {
      const RowSummary row = kOwnsRows ? own_summaries[e / 2] : summaries[position + lane_column(j, e)];
      const float keep = kept >> (4 * j + e) & 1 ? params.keep_scale : 0;
      weight = exp_relative(weight, row.log_sum_exp, row.log2_excess);
      if constexpr (kOwnsRows) totals[e / 2] += weight;
      score_gradients[j][e] = weight * (keep * score_gradients[j][e] - row.delta);
      weight *= keep;
    });
    if constexpr (Variant::kModifiesScores) {
      // Captured tensors get their share once, in the pass whose weights are normalised.
      head.template backpropagate<kOwn>(score_gradients, products, first_row, first_key,
                                        !kOwnsRows && first_column == 0);
    }
    if constexpr (!kOwnsRows) Products::mix_rows(value_gradient, weights, streamed(stage, 1), first_column);
    Products::mix_rows(gradient, score_gradients, streamed(stage, 0), first_column);
  }
  await_copies<0>();

  float factors[2] = {params.scale, params.scale};
  if constexpr (kOwnsRows) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float total = quad_sum(totals[i]);
      if (::fabsf(own_summaries[i].log_sum_exp) >= kCoarseLogSumExp && total > 0) {
        own_summaries[i].log2_excess = ::log2f(total);
        factors[i] /= total;
      }
      if (first_column == 0 && threadIdx.x % 4 == 0) summaries[first + lane_row(2 * i)] = own_summaries[i];
    }
  }
  for_each_sum(gradient, [&](float& sum, int, int e) { sum *= factors[e / 2]; });
  head.write(kOwnsRows ? gradients.query : gradients.key, kOwn, first, first_column, gradient, own[0]);
  if constexpr (!kOwnsRows) head.write(gradients.value, kKeys, first, first_column, value_gradient, own[1]);
}

}  // namespace mydev::device
