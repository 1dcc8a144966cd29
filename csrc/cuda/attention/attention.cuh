// Attention's forward pass, as in FlashAttention-2 (Dao, 2023): the scores never leave the registers, and the softmax
// is corrected as each tile of keys raises the maximum.
#pragma once

#include "csrc/cuda/attention/attention_head.cuh"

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

// Blocks count splits, then tiles of rows, then key heads.
template <class T, int kWidth, class Variant = DenseHead<T>>
__global__ void __launch_bounds__(kAttentionThreads) attention(const __grid_constant__ typename Variant::Params params,
                                                               const AttentionSplits splits, const PhiloxState random) {
  using Products = AttentionProducts<T>;
  constexpr int kTileKeys = StreamedRows(kWidth, sizeof(T), false);
  extern __shared__ __align__(128) uint8_t attention_shared[];
  const SwizzledTile<T, kWidth> queries{reinterpret_cast<T*>(attention_shared)};
  const SwizzledTile<T, kWidth> keys{queries.data + kOwnRows * kWidth};
  const SwizzledTile<T, kWidth> values{keys.data + kTileKeys * kWidth};

  const int row_tiles = (params.rows + kOwnRows - 1) / kOwnRows;
  const int split = blockIdx.x % splits.count;
  const int head_index = blockIdx.x / splits.count / row_tiles;
  // Under a causal mask the last rows have the most work, so they start first.
  const int block_row = (row_tiles - 1 - blockIdx.x / splits.count % row_tiles) * kOwnRows;
  const int first_row = block_row + warp_first_row();
  const AttentionHead<T, kWidth, Variant> head(params, head_index);
  const int rows = head.length(kRows);
  if (Variant::kHasIdleBlocks && block_row >= rows) return;
  const int key_end = ::min((split + 1) * splits.keys_per_split, head.end(kRows, block_row + kOwnRows));
  const auto next_tile = [&](int key) { return head.next(kRows, block_row, key, kTileKeys, key_end); };
  const int key_begin = next_tile(::max(split * splits.keys_per_split, head.begin(kRows, block_row)));
  const int warp_key_end = first_row < rows ? head.end(kRows, first_row + 16) : 0;

  const uint64_t seed = random.replayed ? random.replayed[0] : random.seed;
  const uint64_t offset = random.offset + (random.replayed ? random.replayed[1] : 0);
  if (blockIdx.x == 0 && threadIdx.x == 0 && params.seed != nullptr) *params.seed = seed, *params.offset = offset;

  head.template copy<kOwnRows>(queries, params.query, kRows, block_row);
  head.template copy<kTileKeys>(keys, params.key, kKeys, key_begin);
  commit_copies();
  RunningSoftmax softmax;
  float out[kWidth / 8][4] = {};
  // The values arrive while the keys are used, and the next keys while the values are.
#pragma unroll 1
  for (int key = key_begin, next_key; key < key_end; key = next_key) {
    next_key = next_tile(key + kTileKeys);
    await_copies<0>();
    head.template copy<kTileKeys>(values, params.value, kKeys, key);
    commit_copies();
    float scores[kTileKeys / 8][4] = {};
    if (key < warp_key_end) Products::dot_rows(scores, queries, warp_first_row(), keys);
    await_copies<0>();
    if (next_key < key_end) head.template copy<kTileKeys>(keys, params.key, kKeys, next_key);
    commit_copies();
    if (key >= warp_key_end) continue;
    head.template finish_scores<kRows>(scores, first_row, key);
    softmax.absorb(scores, out);
    if (params.drop_below != 0) {
      const uint32_t kept = head.template kept_weights<kRows, kTileKeys / 8>(seed, offset, first_row, key);
      for_each_sum(scores, [&](float& weight, int j, int e) { weight = kept >> (4 * j + e) & 1 ? weight : 0; });
    }
    Products::mix_rows(out, scores, values, 0);
  }
  await_copies<0>();

  float factor[2];
  int64_t partial[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const float total = quad_sum(softmax.total[i]);
    const int row = first_row + lane_row(2 * i);
    factor[i] = total == 0 ? 0 : params.keep_scale / total;
    partial[i] = (int64_t{head_index} * params.rows + row) * splits.count + split;
    if (row >= rows || threadIdx.x % 4 != 0) continue;
    if (splits.count > 1) {
      splits.softmaxes[partial[i]] = {softmax.maximum[i], total};
    } else {
      *head.template row_of<float>(params.log_sum_exp, kRows, row) = softmax.maximum[i] + ::logf(total);
    }
  }
  for_each_sum(out, [&](float& sum, int, int e) { sum *= factor[e / 2]; });
  if (splits.count == 1) return head.write(params.out, kRows, first_row, 0, out, queries);
  for_each_sum(out, [&](float sum, int j, int e) {
    if (e % 2 == 1 && first_row + lane_row(e) < rows) {
      store_vector(splits.outs + partial[e / 2] * kWidth + Products::mixed_column(j),
                   Vector<float, 2>{out[j][e - 1], sum});
    }
  });
}

// Weighs the splits' results by their share of the softmax. A block has one row, and a thread for each padded column.
template <class T, class Variant = DenseHead<T>>
__global__ void attention_merge(const __grid_constant__ typename Variant::Params params, const AttentionSplits splits) {
  const Variant head(params, blockIdx.x / params.rows);
  const int row = blockIdx.x % params.rows;
  if (Variant::kHasIdleBlocks && row >= head.length(kRows)) return;
  const int64_t first = int64_t{blockIdx.x} * splits.count;
  float maximum = lowest<float>();
  for (int split = 0; split < splits.count; ++split)
    maximum = ::fmaxf(maximum, splits.softmaxes[first + split].maximum);
  float total = 0;
  float sum = 0;
#pragma unroll 4
  for (int split = 0; split < splits.count; ++split) {
    const SplitSoftmax part = splits.softmaxes[first + split];
    const float weight = part.total * exp_relative(part.maximum, finite_reference(maximum));
    total += weight;
    sum += weight * splits.outs[(first + split) * blockDim.x + threadIdx.x];
  }
  if (threadIdx.x == 0) *head.template row_of<float>(params.log_sum_exp, kRows, row) = maximum + ::logf(total);
  if (threadIdx.x < params.out.width) {
    head.row_of(params.out, kRows, row)[threadIdx.x * params.out.column_stride] = cast<T>(total == 0 ? 0 : sum / total);
  }
}

}  // namespace mydev::device
