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
// Left to itself, ptxas would spill in the narrowest tiles to fit one more block.
template <class T, int kWidth, int kOwnCount, int kStreamed, bool kTensorCores, HeadAxis kOwn,
          class Variant = DenseHead<T>>
__global__ void __launch_bounds__(kAttentionThreads, kWidth == 32 ? 2 : 0)
    attention_backward(const __grid_constant__ typename Variant::Params params,
                       const __grid_constant__ AttentionGradients gradients) {
  using Products = AttentionProducts<T, kTensorCores>;
  using Tile = PaddedTile<T, kWidth>;
  constexpr bool kOwnsRows = kOwn == kRows;
  constexpr HeadAxis kOther = kOwnsRows ? kKeys : kRows;
  constexpr int kParts = GradientParts(kWidth);
  constexpr int kColumns = kWidth / kParts;
  constexpr int kStrips = kOwnCount / kStrip / (kAttentionThreads / 32);
  extern __shared__ __align__(128) uint8_t attention_shared[];
  const Tile shared{reinterpret_cast<T*>(attention_shared)};
  const int warp_first = threadIdx.x / 32 * kStrips * kStrip;
  const auto own = [&](int i, int line) { return shared.from(i * kOwnCount + line); };
  const auto streamed = [&](int stage, int i) { return shared.from(2 * kOwnCount + (2 * stage + i) * kStreamed); };
  // Rows' summaries ride in the padding of the queries' tile.
  const auto summary_in = [](Tile queries, int line) {
    return reinterpret_cast<RowSummary*>(queries.at(line, kWidth));
  };

  const int first_column = blockIdx.x % kParts * kColumns;
  int head_index = blockIdx.x / kParts;
  // Under a causal mask the last rows and the first keys have the most work, so they start first.
  const int tile = params.tiles.split(head_index);
  const int block_first = (kOwnsRows ? params.tiles.divisor - 1 - tile : tile) * kOwnCount;
  const int first = block_first + warp_first;
  const AttentionHead<T, kWidth, Variant> head(params, head_index);
  if (Variant::kHasIdleBlocks && block_first >= head.length(kOwn)) return;
  RowSummary* const summaries = gradients.summaries + int64_t{head_index} * gradients.padded_rows;
  const int end = head.end(kOwn, block_first + kOwnCount);
  const auto next_tile = [&](int position) {
    return head.next(kOwn, block_first, kOwnCount, position, kStreamed, end);
  };
  const int begin = next_tile(head.begin(kOwn, block_first));
  const auto scored = head.source(kOwnsRows ? params.key : params.query, kOther);
  const auto mixed = head.source(kOwnsRows ? params.value : gradients.out, kOther);
  const auto start_copy = [&](int stage, int position) {
    if (position >= end) return;
    head.template copy<kStreamed>(streamed(stage, 0), scored, position);
    head.template copy<kStreamed>(streamed(stage, 1), mixed, position);
    if (!kOwnsRows && threadIdx.x < kStreamed) {
      copy_async(summary_in(streamed(stage, 0), threadIdx.x), summaries + position + threadIdx.x, true);
    }
  };
  head.template copy<kOwnCount>(own(0, 0), head.source(kOwnsRows ? params.query : params.key, kOwn), block_first);
  head.template copy<kOwnCount>(own(1, 0), head.source(kOwnsRows ? gradients.out : params.value, kOwn), block_first);
  start_copy(0, begin);
  commit_copies();

#pragma unroll 1
  for (int i = 0; kOwnsRows && i < 2 * kStrips; ++i) {
    const RowSummary summary = summarize(head, params, gradients.out, first + lane_row(2 * i));
    if (threadIdx.x % 4 == 0) *summary_in(own(0, warp_first), lane_row(2 * i)) = summary;
  }

  float totals[kStrips][2] = {};
  float gradient[kStrips][kColumns / 8][4] = {};
  float value_gradient[kStrips][kColumns / 8][4] = {};
#pragma unroll 1
  for (int position = begin, stage = 0, next; position < end; position = next, stage ^= 1) {
    next = next_tile(position + kStreamed);
    await_copies<0>();
    start_copy(stage ^ 1, next);
    commit_copies();
    if (first >= head.length(kOwn)) continue;
    const auto first_row = [&](int s) { return kOwnsRows ? first + kStrip * s : position; };
    const auto first_key = [&](int s) { return kOwnsRows ? position : first + kStrip * s; };
    const Tile summary_rows{opaque_shared(
        (kOwnsRows ? own(0, warp_first + lane_row(0)) : streamed(stage, 0).from(lane_column(0, 0))).data)};
    const auto summary_of = [&](int s, int j, int e) -> const RowSummary& {
      return *summary_in(summary_rows, kOwnsRows ? kStrip * s + e / 2 * 8 : 8 * j + e % 2);
    };
    float weights[kStrips][kStreamed / 8][4] = {};
    float products[kStrips][kStreamed / 8][4];
    Products::dot_rows(weights, own(0, warp_first), streamed(stage, 0));
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      if constexpr (Variant::kModifiesScores) {
        for_each_sum(products[s], [&](float& copy, int j, int e) { copy = weights[s][j][e]; });
      }
      head.template finish_scores<kOwn>(weights[s], first_row(s), first_key(s));
      for_each_sum(weights[s], [&](float& weight, int j, int e) {
        const RowSummary& row = summary_of(s, j, e);
        weight = exp_relative(weight, row.log_sum_exp, kOwnsRows ? 0 : row.log2_excess);
        if constexpr (kOwnsRows) totals[s][e / 2] += weight;
      });
    }
    float score_gradients[kStrips][kStreamed / 8][4] = {};
    Products::dot_rows(score_gradients, own(1, warp_first), streamed(stage, 1));
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      uint32_t kept;
      if (params.drop_below != 0) {
        kept =
            head.template kept_weights<kOwn, kStreamed / 8>(*params.seed, *params.offset, first_row(s), first_key(s));
        drop(score_gradients[s], kept);
      }
      for_each_sum(score_gradients[s], [&](float& sum, int j, int e) {
        sum = weights[s][j][e] * (params.keep_scale * sum - summary_of(s, j, e).delta);
      });
      if (!kOwnsRows && params.drop_below != 0) drop(weights[s], kept);
      if constexpr (Variant::kModifiesScores) {
        // Captured tensors get their share once, in the pass whose weights are normalised.
        head.template backpropagate<kOwn>(score_gradients[s], products[s], first_row(s), first_key(s),
                                          !kOwnsRows && first_column == 0);
      }
    }
    if constexpr (!kOwnsRows) Products::mix_rows(value_gradient, weights, streamed(stage, 1), first_column);
    Products::mix_rows(gradient, score_gradients, streamed(stage, 0), first_column);
  }
  await_copies<0>();

#pragma unroll
  for (int s = 0; s < kStrips; ++s) {
    const int strip = first + kStrip * s;
    const Tile staging = own(0, warp_first + kStrip * s);
    float factors[2] = {params.scale, params.scale};
    if constexpr (kOwnsRows) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        RowSummary summary = *summary_in(staging, lane_row(2 * i));
        const float total = quad_sum(totals[s][i]);
        if (::fabsf(summary.log_sum_exp) >= kCoarseLogSumExp && total > 0) {
          summary.log2_excess = ::log2f(total);
          factors[i] /= total;
        }
        if (first_column == 0 && threadIdx.x % 4 == 0) summaries[strip + lane_row(2 * i)] = summary;
      }
    } else {
      for_each_sum(value_gradient[s], [&](float& sum, int, int) { sum *= params.keep_scale; });
      head.template write<Products>(gradients.value, kKeys, strip, first_column, value_gradient[s], staging);
    }
    for_each_sum(gradient[s], [&](float& sum, int, int e) { sum *= factors[e / 2]; });
    head.template write<Products>(kOwnsRows ? gradients.query : gradients.key, kOwn, strip, first_column, gradient[s],
                                  staging);
  }
}

}  // namespace mydev::device
