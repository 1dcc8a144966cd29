#include "csrc/cuda/attention/attention_tiling.h"

#include <algorithm>
#include <bit>

#include "csrc/cuda/attention/attention_params.h"
#include "csrc/cuda/gemm/gemm_tiling.h"

namespace mydev::cuda {
namespace {

using device::kStrip;
using enum AttentionPass;

constexpr int kHeadWidths[] = {32, 64, 80, 96, 128, 192, 256};
constexpr int kWarps = device::kAttentionThreads / 32;
constexpr int64_t kLeastKeysPerSplit = 256;

// A tile of about `bytes`. Wider elements mean ordinary cores, whose unrolled loops would grow too long with more rows.
int StreamedRows(int width, DType dtype, int bytes) {
  const int rows = static_cast<int>(std::bit_floor(static_cast<unsigned>(bytes / (width * ElementSize(dtype)))));
  return std::clamp<int>(rows, kStrip, 2 * device::kMaxStreamed / ElementSize(dtype));
}

// With one block, a multiprocessor idles at each barrier. The driver keeps 1 KiB for each block.
bool FitsTwice(const AttentionTiling& tiling, DType dtype, AttentionPass pass, const DeviceProperties& card) {
  return 2 * SharedBytes(tiling, dtype, pass) + 1024 <= card.max_shared_memory_per_block;
}

int64_t VisibleKeys(const AttentionProblem& problem) {
  return std::max<int64_t>(1, problem.causal ? std::min(problem.keys(), problem.queries()) : problem.keys());
}

bool MaySplit(const AttentionProblem& problem) { return !problem.packed || problem.packed->may_split; }

}  // namespace

int64_t SharedBytes(const AttentionTiling& tiling, DType dtype, AttentionPass pass) {
  const int64_t copies = pass != kForward ? 2 : tiling.own == kStrip ? tiling.warps : 1;
  return copies * (tiling.own + 2 * tiling.streamed) * device::TileRowBytes(tiling.width, ElementSize(dtype));
}

std::optional<AttentionTiling> SmallTiles(DType dtype, int64_t width, AttentionPass pass,
                                          const DeviceProperties& card) {
  if (dtype != DType::kFloat32 && dtype != DType::kFloat16 && dtype != DType::kBFloat16) return std::nullopt;
  const int* padded = std::ranges::lower_bound(kHeadWidths, width);
  if (padded == std::end(kHeadWidths)) return std::nullopt;
  const AttentionTiling usual = {*padded, kWarps * kStrip,
                                 StreamedRows(*padded, dtype, pass == kForward ? 16384 : 8192)};
  const AttentionTiling halved = {usual.width, usual.own, std::max(usual.streamed / 2, kStrip)};
  for (const AttentionTiling& tiling : {usual, halved}) {
    if (FitsTwice(tiling, dtype, pass, card)) return tiling;
  }
  for (const AttentionTiling& tiling : {usual, halved}) {
    if (SharedBytes(tiling, dtype, pass) <= card.max_shared_memory_per_block) return tiling;
  }
  return std::nullopt;
}

std::optional<AttentionTiling> TileAttention(const AttentionProblem& problem, AttentionPass pass,
                                             const DeviceProperties& card) {
  const DType dtype = problem.query.dtype();
  std::optional<AttentionTiling> small = SmallTiles(dtype, problem.width(), pass, card);
  if (!small) return std::nullopt;
  small->tensor_cores = HasTensorCores(dtype, problem.allow_tf32, card);
  small->keys_per_part = RoundUp(VisibleKeys(problem), device::kMaxStreamed);

  // Large tiles load less from shared memory for each product. Their sums take up to 192 registers, which leaves too
  // few for the other variants.
  if (problem.packed || problem.flex || dtype == DType::kFloat32 || card.architecture() < 80 || small->width > 128) {
    return small;
  }
  AttentionTiling large = *small;
  const bool has_two_wide_sums = pass == kKeyGradients && large.width > 64;
  large.own = (has_two_wide_sums ? 1 : 2) * kWarps * kStrip;
  large.streamed = pass == kForward || has_two_wide_sums ? device::kMaxStreamed : device::kMaxStreamed / 2;
  const int64_t length = pass == kKeyGradients ? problem.keys() : problem.rows();
  const bool fills_card = problem.key_heads() * CeilDiv(length, large.own) >= card.multiprocessors;
  return length > small->own && fills_card && FitsTwice(large, dtype, pass, card) ? large : small;
}

// With one strip of rows, only keys can be shared out: among a block's warps, and if that leaves the card idle, among
// blocks. The work is reading the cache, so what counts is how many warps have a tile on its way.
std::optional<AttentionTiling> PlanDecoding(const AttentionProblem& problem, const DeviceProperties& card) {
  constexpr int64_t kWarpsPerMultiprocessor = 8;
  std::optional<AttentionTiling> tiling = PlanFlash(problem, card);
  if (!tiling || problem.rows() > kStrip || !MaySplit(problem)) return std::nullopt;
  const DType dtype = problem.query.dtype();
  *tiling = {tiling->width, kStrip, StreamedRows(tiling->width, dtype, 8192), tiling->tensor_cores, /*warps=*/1};
  const int64_t most_warps =
      std::min<int64_t>(kWarps, card.max_shared_memory_per_block / SharedBytes(*tiling, dtype, kForward));
  const int64_t heads = problem.key_heads();
  const int64_t tiles = CeilDiv(VisibleKeys(problem), tiling->streamed);
  // A second launch takes about as long as a second tile.
  const bool splits = heads < card.multiprocessors && tiles > 2 * most_warps;
  const int64_t wanted =
      std::clamp<int64_t>(kWarpsPerMultiprocessor * card.multiprocessors / heads, 1, splits ? tiles : most_warps);
  const int64_t tiles_per_part = CeilDiv(tiles, wanted);
  const int64_t parts = CeilDiv(tiles, tiles_per_part);
  tiling->warps = splits ? std::clamp<int64_t>(2 * heads * parts / card.multiprocessors, 1, most_warps) : parts;
  tiling->splits = CeilDiv(parts, tiling->warps);
  tiling->keys_per_part = tiles_per_part * tiling->streamed;
  return tiling;
}

// More rows than that, but too few to fill the card.
std::optional<AttentionTiling> PlanSplitKeys(const AttentionProblem& problem, const DeviceProperties& card) {
  std::optional<AttentionTiling> tiling = PlanFlash(problem, card);
  if (!tiling || problem.rows() <= kStrip || tiling->own > kWarps * kStrip || !MaySplit(problem)) return std::nullopt;
  const int64_t blocks = problem.key_heads() * CeilDiv(problem.rows(), tiling->own);
  const int64_t keys = VisibleKeys(problem);
  const int64_t wanted = std::min(2 * card.multiprocessors / blocks, keys / kLeastKeysPerSplit);
  if (wanted < 2) return std::nullopt;
  tiling->keys_per_part = RoundUp(CeilDiv(keys, wanted), device::kMaxStreamed);
  tiling->splits = CeilDiv(keys, tiling->keys_per_part);
  return tiling;
}

std::optional<AttentionTiling> PlanFlash(const AttentionProblem& problem, const DeviceProperties& card) {
  return TileAttention(problem, kForward, card);
}

}  // namespace mydev::cuda
