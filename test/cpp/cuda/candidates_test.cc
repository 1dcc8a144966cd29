// The tables' choices for real cards. No engine is needed: the tensors have no memory, and nothing is launched.
#include <gmock/gmock.h>

#include <memory>
#include <string>
#include <vector>

#include "csrc/cuda/attention/attention_tiling.h"
#include "csrc/cuda/conv/convolution_problem.h"
#include "csrc/cuda/gemm/gemm.h"

namespace mydev::cuda {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using enum DType;

DeviceProperties Card(int architecture, int multiprocessors, int shared_kib) {
  return {.major = architecture / 10,
          .minor = architecture % 10,
          .multiprocessors = multiprocessors,
          .max_shared_memory_per_block = shared_kib << 10};
}

const DeviceProperties kT4 = Card(75, 40, 64);
const DeviceProperties kA100 = Card(80, 108, 163);
const DeviceProperties kRtx3090 = Card(86, 82, 99);
const DeviceProperties kH100 = Card(90, 132, 227);

Tensor Shaped(DType dtype, const Dims& sizes) {
  return {std::make_shared<Buffer>(nullptr, 0, 0), dtype, sizes, ContiguousStrides(sizes)};
}

template <class Problem>
std::vector<std::string> Summaries(const Plans<Problem, GemmTiling>& plans) {
  std::vector<std::string> lines;
  for (const auto& [candidate, problem, tiling] : plans) {
    std::string& line = lines.emplace_back(candidate->name);
    if (tiling.stages > 0) line += Cat(tiling.tensor_cores ? " mma " : " simt ", tiling.tile_rows, "x", tiling.stages);
    if (tiling.stages > 0 && tiling.tile_rows != tiling.tile_columns) line += Cat(" by ", tiling.tile_columns);
    if (tiling.transposed) line += " transposed";
    if (tiling.splits > 1) line += Cat(" /", tiling.splits);
  }
  return lines;
}

std::vector<std::string> GemmPlans(const DeviceProperties& card, DType dtype, int64_t rows, int64_t columns,
                                   int64_t depth, bool allow_tf32 = false) {
  const GemmProblem problem = {Shaped(dtype, {1, rows, depth}),
                               Shaped(dtype, {1, columns, depth}),
                               {Shaped(dtype, {1, rows, columns})},
                               allow_tf32};
  return Summaries(Candidates(problem, card));
}

TEST(GemmCandidates, TensorCoresAndStagesFollowTheArchitecture) {
  EXPECT_THAT(GemmPlans(kT4, kFloat16, 2048, 2048, 64), ElementsAre("tiled mma 128x2"));
  EXPECT_THAT(GemmPlans(kT4, kBFloat16, 2048, 2048, 64), ElementsAre("tiled simt 64x2"));
  EXPECT_THAT(GemmPlans(kT4, kFloat32, 2048, 2048, 64, true), ElementsAre("tiled simt 128x2"));
  EXPECT_THAT(GemmPlans(kA100, kBFloat16, 2048, 2048, 64), ElementsAre("tiled mma 128x4"));
  EXPECT_THAT(GemmPlans(kRtx3090, kBFloat16, 2048, 2048, 64), ElementsAre("tiled mma 128x3"));
  EXPECT_THAT(GemmPlans(kH100, kFloat32, 2048, 2048, 64), ElementsAre("tiled simt 128x2"));
  EXPECT_THAT(GemmPlans(kH100, kFloat32, 2048, 2048, 64, true), ElementsAre("tiled mma 128x4"));
}

TEST(GemmCandidates, SmallTilesAndThenSplitsFillALargerCard) {
  EXPECT_THAT(GemmPlans(kT4, kFloat16, 1024, 1024, 64), ElementsAre("tiled mma 128x2"));
  EXPECT_THAT(GemmPlans(kA100, kFloat16, 1024, 1024, 64), ElementsAre("tiled mma 64x4"));
  EXPECT_THAT(GemmPlans(kA100, kFloat16, 64, 128, 16384), ElementsAre("tiled mma 64x4 /64"));
}

TEST(GemmCandidates, AShortSideGetsOblongTiles) {
  EXPECT_THAT(GemmPlans(kH100, kFloat16, 32768, 64, 64), ElementsAre("tiled mma 128x4 by 64"));
  EXPECT_THAT(GemmPlans(kH100, kFloat32, 64, 32768, 64), ElementsAre("tiled simt 64x2 by 128"));
  EXPECT_THAT(GemmPlans(kH100, kFloat16, 8192, 64, 64), ElementsAre("tiled mma 64x4"));
}

TEST(GemmCandidates, AGemvTakesFewerRowsBesideTensorCores) {
  EXPECT_THAT(GemmPlans(kA100, kBFloat16, 8, 8192, 64), ElementsAre("gemv", "tiled mma 64x4"));
  EXPECT_THAT(GemmPlans(kA100, kBFloat16, 9, 8192, 64), ElementsAre("tiled mma 64x4"));
  EXPECT_THAT(GemmPlans(kT4, kBFloat16, 8192, 16, 64), ElementsAre("gemv transposed", "tiled simt 64x2"));
  EXPECT_THAT(GemmPlans(kT4, kBFloat16, 8192, 17, 64), ElementsAre("tiled simt 64x2"));
  EXPECT_THAT(GemmPlans(kH100, kFloat32, 100, 100, 0), ElementsAre("gemv"));
}

TEST(GemmCandidates, NoneTakesADimensionPast32Bits) {
  EXPECT_THAT(GemmPlans(kH100, kFloat16, 1, 1, int64_t{1} << 31), IsEmpty());
}

// Channels-last and square, with no padding.
ConvolutionProblem Convolving(int64_t groups, int64_t channels, int64_t side, int64_t taps) {
  const int64_t out = side - taps + 1;
  return {Shaped(kFloat16, {groups, 1, 1, side, side, channels}),
          Shaped(kFloat16, {groups, channels, 1, taps, taps, channels}),
          Shaped(kFloat16, {groups, 1, 1, out, out, channels})};
}

TEST(ConvolutionCandidates, TinyGroupsAreDirectAndTheRestImplicitGemms) {
  EXPECT_THAT(Summaries(Candidates(Convolving(32, 1, 66, 3), kA100)), ElementsAre("direct"));
  EXPECT_THAT(Summaries(FilterGradientCandidates(Convolving(32, 1, 66, 3), kA100)), ElementsAre("direct /8"));
  EXPECT_THAT(Summaries(Candidates(Convolving(1, 128, 98, 3), kT4)), ElementsAre("implicit gemm mma 128x2"));
  EXPECT_THAT(Summaries(Candidates(Convolving(1, 128, 98, 3), kH100)), ElementsAre("implicit gemm mma 64x4"));
  EXPECT_THAT(Summaries(FilterGradientCandidates(Convolving(1, 64, 66, 3), kRtx3090)),
              ElementsAre("implicit gemm mma 64x3 /16"));
}

TEST(ConvolutionCandidates, SixtyFourChannelsGetTilesThatAreLongInPixels) {
  ConvolutionProblem problem = Convolving(1, 64, 162, 3);
  EXPECT_THAT(Summaries(Candidates(problem, kH100)), ElementsAre("implicit gemm mma 128x4 by 64"));
  problem.output = Shaped(kFloat16, {1, 1, 64, 1, 160, 160}).Permute({0, 1, 3, 4, 5, 2});
  EXPECT_THAT(Summaries(Candidates(problem, kH100)), ElementsAre("implicit gemm mma 64x4 by 128"));
}

TEST(ConvolutionCandidates, APointwiseOneIsAPlainGemmInEitherLayout) {
  ConvolutionProblem problem = Convolving(1, 64, 32, 1);
  for (const Tensor& images : {problem.input, Shaped(kFloat16, {1, 1, 64, 1, 32, 32}).Permute({0, 1, 3, 4, 5, 2})}) {
    problem.input = problem.output = images;
    EXPECT_EQ(Candidates(problem, kA100).front().candidate->name, "pointwise gemm");
    EXPECT_EQ(FilterGradientCandidates(problem, kA100).front().candidate->name, "pointwise gemm");
  }
}

TEST(ConvolutionCandidates, NoneTakesTooManyOutputs) {
  EXPECT_THAT(Candidates(Convolving(4, 1, (1 << 15) + 1, 2), kH100), IsEmpty());
  EXPECT_THAT(FilterGradientCandidates(Convolving(1, 8, 1 << 16, 1), kH100), IsEmpty());
}

// 8 key heads.
AttentionProblem Attending(DType dtype, int64_t queries, int64_t width, int64_t keys = 8192, int64_t group = 1) {
  const Tensor query = Shaped(dtype, {1, 8 * group, queries, width});
  const Tensor cache = Shaped(dtype, {1, 8, keys, width});
  return {query, cache, cache, std::nullopt, 1, false, 0, query, query, query, query};
}

std::string Summary(const AttentionTiling& tiling) {
  return Cat(tiling.width, tiling.tensor_cores ? " mma " : " simt ", tiling.own, "x", tiling.streamed);
}

std::string BestAttention(const DeviceProperties& card, const AttentionProblem& problem) {
  const auto plans = Candidates(problem, card);
  if (plans.empty()) return "none";
  const auto& [candidate, _, tiling] = plans.front();
  return Cat(candidate->name, " ", Summary(tiling), tiling.splits > 1 ? Cat(" /", tiling.splits) : "");
}

TEST(AttentionCandidates, DecodingFourHundredKeysFillsHalfTheCardAndEveryWarpHasKeys) {
  const AttentionProblem problem = Attending(kBFloat16, 1, 128, 400, 4);
  const AttentionTiling tiling = Candidates(problem, kH100).front().tiling;
  EXPECT_GE(2 * problem.key_heads() * tiling.splits, kH100.multiprocessors);
  EXPECT_LT((tiling.splits * tiling.warps - 1) * tiling.keys_per_part, 400);
}

TEST(AttentionCandidates, FewRowsSplitTheKeysUnlessThoseAreFewToo) {
  EXPECT_EQ(BestAttention(kH100, Attending(kFloat16, 1, 128, 256)), "decoding 128 mma 16x32");
  EXPECT_EQ(BestAttention(kH100, Attending(kFloat16, 1, 64)), "decoding 64 mma 16x64 /32");
  EXPECT_EQ(BestAttention(kT4, Attending(kFloat16, 1, 64)), "decoding 64 mma 16x64 /11");
  EXPECT_EQ(BestAttention(kT4, Attending(kFloat16, 17, 64)), "split keys 64 mma 64x64 /10");
}

TEST(AttentionCandidates, TilesAreLargeWhereTheyFillTheCardAndFitTwice) {
  EXPECT_EQ(BestAttention(kA100, Attending(kBFloat16, 2048, 80)), "flash 80 mma 128x64");
  EXPECT_EQ(BestAttention(kH100, Attending(kBFloat16, 2048, 96)), "flash 96 mma 64x64");
  const AttentionProblem problem = Attending(kBFloat16, 8192, 128);
  EXPECT_EQ(BestAttention(kH100, problem), "flash 128 mma 128x64");
  EXPECT_EQ(BestAttention(kRtx3090, problem), "flash 128 mma 64x32");
  EXPECT_EQ(Summary(*TileAttention(problem, AttentionPass::kQueryGradient, kH100)), "128 mma 128x32");
  EXPECT_EQ(Summary(*TileAttention(problem, AttentionPass::kKeyGradients, kH100)), "128 mma 64x64");
  EXPECT_EQ(Summary(*TileAttention(problem, AttentionPass::kKeyGradients, kA100)), "128 mma 64x32");
}

TEST(AttentionCandidates, Float32TakesTensorCoresOnlyIfAllowed) {
  AttentionProblem problem = Attending(kFloat32, 2048, 64);
  EXPECT_EQ(BestAttention(kH100, problem), "flash 64 simt 64x32");
  problem.allow_tf32 = true;
  EXPECT_EQ(BestAttention(kH100, problem), "flash 64 mma 64x32");
  EXPECT_EQ(BestAttention(kT4, problem), "flash 64 simt 64x16");
}

TEST(AttentionCandidates, AHeadMustFitInSharedMemory) {
  EXPECT_EQ(BestAttention(kRtx3090, Attending(kFloat32, 2048, 256)), "flash 256 simt 64x16");
  EXPECT_EQ(BestAttention(kT4, Attending(kFloat16, 2048, 256)), "flash 256 mma 64x16");
  EXPECT_EQ(BestAttention(kT4, Attending(kFloat32, 2048, 256)), "none");
  EXPECT_EQ(BestAttention(kH100, Attending(kFloat16, 2048, 257)), "none");
  EXPECT_EQ(BestAttention(kH100, Attending(kFloat64, 2048, 64)), "none");
}

}  // namespace
}  // namespace mydev::cuda
