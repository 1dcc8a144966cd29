// Attention's forward pass, as in FlashAttention-2 (Dao, 2023): the scores never leave the registers, and the softmax
// is corrected as each tile of keys raises the maximum.
#pragma once

#include "csrc/cuda/attention/attention_head.cuh"
#include "csrc/cuda/kernels/collectives.cuh"

namespace mydev::device {

// The softmax so far of a lane's two rows.
struct RunningSoftmax {
  float maximum[2] = {lowest<float>(), lowest<float>()};
  float total[2] = {};  // Of this lane's columns alone.

  // Turns scores into weights that are not yet normalised, and brings `out` to the new maximum.
  template <int kTiles, int kOutTiles>
  MYDEV_INLINE void absorb(float (&scores)[kTiles][4], float (&out)[kOutTiles][4]) {
    float reference[2] = {maximum[0], maximum[1]};
    float correction[2];
    for_each_sum(scores, [&](float score, int, int e) { reference[e / 2] = ::fmaxf(reference[e / 2], score); });
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float raised = quad_max(reference[i]);
      reference[i] = finite_reference(raised);
      correction[i] = exp_relative(maximum[i], reference[i]);
      maximum[i] = raised;
      total[i] *= correction[i];
    }
    for_each_sum(scores,
                 [&](float& score, int, int e) { total[e / 2] += score = exp_relative(score, reference[e / 2]); });
    for_each_sum(out, [&](float& sum, int, int e) { sum *= correction[e / 2]; });
  }
};

// By one warp: weighs the parts of row `place` of `from` by their share of the softmax. The result is entry `target` of
// `to` or, if that has only one part, the head's output.
template <class T, class Head>
MYDEV_INLINE void merge_row(const Head& head, const AttentionParams& params, int row, int width,
                            const PartialResults& from, int64_t place, const PartialResults& to, int64_t target) {
  const int lane = threadIdx.x % 32;
  const SplitSoftmax* softmaxes = from.softmaxes + place * from.count.divisor;
  float maximum = lowest<float>();
#pragma unroll 1
  for (int i = lane; i < from.count.divisor; i += 32) maximum = ::fmaxf(maximum, softmaxes[i].maximum);
  maximum = warp_reduce<Max<float>>(maximum);
#pragma unroll 1
  for (int column = 4 * lane; column < width; column += 4 * 32) {
    const float* outs = from.outs + place * from.count.divisor * width + column;
    float total = 0;
    Vector<float, 4> sums = {};
#pragma unroll 4
    for (int i = 0; i < from.count.divisor; ++i) {
      const SplitSoftmax part = softmaxes[i];
      const auto values = load_vector<float, 4>(outs + i * width);
      const float weight = part.total * exp_relative(part.maximum, finite_reference(maximum));
      total += weight;
#pragma unroll
      for (int e = 0; e < 4; ++e) sums[e] += weight * values[e];
    }
    const float factor = total == 0 ? 0 : 1 / total;
#pragma unroll
    for (int e = 0; e < 4; ++e) sums[e] *= factor;
    if (to.count.divisor > 1) {
      if (column == 0) to.softmaxes[target] = {maximum, total};
      store_vector(to.outs + target * width + column, sums);
      continue;
    }
    if (column == 0) *head.template row_of<float>(params.log_sum_exp, kRows, row) = maximum + ::logf(total);
    T* out = head.row_of(params.out, kRows, row);
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      if (column + e < params.out.width) out[(column + e) * params.out.column_stride] = cast<T>(sums[e]);
    }
  }
}

// Blocks count splits, then tiles of kOwn rows, then key heads. A team shares tiles and a part of the keys: it is the
// block or, when decoding, a warp. Shared memory then limits the blocks, so ptxas need not spill to fit one more.
// It would also spill in the narrowest tiles, to fit a fourth.
template <class T, int kWidth, int kOwn, int kStreamed, bool kTensorCores, class Variant = DenseHead<T>>
__global__ void __launch_bounds__(kAttentionThreads, kOwn == kStrip               ? 2
                                                     : kWidth == 32 && kOwn == 64 ? 3
                                                                                  : 0)
    attention(const __grid_constant__ typename Variant::Params params, const __grid_constant__ AttentionSplits splits,
              const __grid_constant__ PhiloxState random) {
  using Products = AttentionProducts<T, kTensorCores>;
  using Tile = PaddedTile<T, kWidth>;
  constexpr bool kDecodes = kOwn == kStrip;
  constexpr int kTeam = kDecodes ? 32 : kAttentionThreads;
  constexpr int kWarpRows = kOwn / (kTeam / 32);
  constexpr int kStrips = kWarpRows / kStrip;
  const int teams = kDecodes ? blockDim.x / kTeam : 1;
  const int team = kDecodes ? threadIdx.x / kTeam : 0;
  const int warp_row = threadIdx.x % kTeam / 32 * kWarpRows;
  extern __shared__ __align__(128) uint8_t attention_shared[];
  const Tile queries = Tile{reinterpret_cast<T*>(attention_shared)}.from(team * (kOwn + 2 * kStreamed));
  const Tile keys = queries.from(kOwn);
  const Tile values = keys.from(kStreamed);

  int head_index = blockIdx.x;
  const int split = kStrips > 1 ? 0 : splits.count.split(head_index);
  // Under a causal mask the last rows have the most work, so they start first.
  const int block_row = (params.tiles.divisor - 1 - params.tiles.split(head_index)) * kOwn;
  const int first_row = block_row + warp_row;
  const AttentionHead<T, kWidth, Variant> head(params, head_index);
  const int rows = head.length(kRows);
  if (Variant::kHasIdleBlocks && block_row >= rows) return;
  const int part_begin = (split * teams + team) * splits.keys_per_part;
  const int key_end = ::min(part_begin + splits.keys_per_part, head.end(kRows, block_row + kOwn));
  const auto next_tile = [&](int key) { return head.next(kRows, block_row, kOwn, key, kStreamed, key_end); };
  const int key_begin = next_tile(::max(part_begin, head.begin(kRows, block_row)));
  const int warp_key_end = first_row < rows ? head.end(kRows, first_row + kWarpRows) : 0;

  const auto seed = [&] { return random.replayed ? random.replayed[0] : random.seed; };
  const auto offset = [&] { return random.offset + (random.replayed ? random.replayed[1] : 0); };
  if (blockIdx.x == 0 && threadIdx.x == 0 && params.seed != nullptr) *params.seed = seed(), *params.offset = offset();

  head.template copy<kOwn, kTeam>(queries, head.source(params.query, kRows), block_row);
  const auto key_source = head.source(params.key, kKeys);
  const auto value_source = head.source(params.value, kKeys);
  if (key_begin < key_end) head.template copy<kStreamed, kTeam>(keys, key_source, key_begin);
  commit_copies();
  RunningSoftmax softmax[kStrips];
  float out[kStrips][kWidth / 8][4] = {};
  // The values arrive while the keys are used, and the next keys while the values are.
#pragma unroll 1
  for (int key = key_begin, next_key; key < key_end; key = next_key) {
    next_key = next_tile(key + kStreamed);
    await_copies<0, !kDecodes>();
    head.template copy<kStreamed, kTeam>(values, value_source, key);
    commit_copies();
    float scores[kStrips][kStreamed / 8][4] = {};
    if (key < warp_key_end) Products::dot_rows(scores, queries.from(warp_row), keys);
    await_copies<0, !kDecodes>();
    if (next_key < key_end) head.template copy<kStreamed, kTeam>(keys, key_source, next_key);
    commit_copies();
    if (key >= warp_key_end) continue;
#pragma unroll
    for (int s = 0; s < kStrips; ++s) head.template finish_scores<kRows>(scores[s], first_row + kStrip * s, key);
#pragma unroll
    for (int s = 0; s < kStrips; ++s) softmax[s].absorb(scores[s], out[s]);
    if (params.drop_below != 0) {
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        drop(scores[s],
             head.template kept_weights<kRows, kStreamed / 8>(seed(), offset(), first_row + kStrip * s, key));
      }
    }
    Products::mix_rows(out, scores, values, 0);
  }
  await_copies<0>();

  // A block's teams merge their results in shared memory. The tallest blocks are never split.
  const int64_t block_place = int64_t{head_index} * params.rows + block_row;
  float* const shared_outs = reinterpret_cast<float*>(attention_shared);
  const PartialResults in_block = {
      {teams}, shared_outs, reinterpret_cast<SplitSoftmax*>(shared_outs + kStrip * teams * kWidth)};
  const PartialResults& partials = kDecodes ? in_block : splits;
  const bool is_whole = kStrips > 1 || (teams == 1 && splits.count.divisor == 1);
#pragma unroll
  for (int s = 0; s < kStrips; ++s) {
    const int strip = warp_row + kStrip * s;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float total = quad_sum(softmax[s].total[i]);
      const float factor = total == 0 ? 0 : params.keep_scale / total;
      const int line = strip + lane_row(2 * i);
      const bool leads = threadIdx.x % 4 == 0;
#pragma unroll
      for (int j = 0; j < kWidth / 8; ++j) out[s][j][2 * i] *= factor, out[s][j][2 * i + 1] *= factor;
      if (block_row + line >= rows) continue;
      if (is_whole) {
        float* log_sum_exp = head.template row_of<float>(params.log_sum_exp, kRows, block_row + line);
        if (leads) *log_sum_exp = softmax[s].maximum[i] + ::logf(total);
        continue;
      }
      const int64_t part = kDecodes ? line * teams + team : (block_place + line) * splits.count.divisor + split;
      if (leads) partials.softmaxes[part] = {softmax[s].maximum[i], total};
#pragma unroll
      for (int j = 0; j < kWidth / 8; ++j) {
        store_vector(partials.outs + part * kWidth + Products::mixed_column(j),
                     Vector<float, 2>{out[s][j][2 * i], out[s][j][2 * i + 1]});
      }
    }
    if (is_whole) head.template write<Products>(params.out, kRows, block_row + strip, 0, out[s], queries.from(strip));
  }
  if (!kDecodes || is_whole) return;
  __syncthreads();
#pragma unroll 1
  for (int line = team; line < ::min(kStrip, rows - block_row); line += teams) {
    merge_row<T>(head, params, block_row + line, kWidth, in_block, line, splits,
                 (block_place + line) * splits.count.divisor + split);
  }
}

// A block is one warp, and has one row.
template <class T, class Variant = DenseHead<T>>
__global__ void attention_merge(const __grid_constant__ typename Variant::Params params, const AttentionSplits splits,
                                int width) {
  const AttentionHead<T, /*kWidth=*/0, Variant> head(params, blockIdx.x / params.rows);
  const int row = blockIdx.x % params.rows;
  if (row < head.length(kRows)) merge_row<T>(head, params, row, width, splits, blockIdx.x, {{1}}, 0);
}

}  // namespace mydev::device
