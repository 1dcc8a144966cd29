#include <algorithm>
#include <numeric>
#include <random>

#include "test/cpp/sim/harness.h"

namespace mydev::sim {
namespace {

IN_BOTH_MODES(Cub);

constexpr Shape kBlock{.threads = 128};
constexpr int kItems = 512;

CUfunction CubKernel(const std::string& name) { return Function(Load(ReadFile(COMPILED_PTX_DIR "/cub.ptx")), name); }

template <class T>
std::vector<T> RandomIntegers(int64_t magnitude) {
  std::mt19937_64 random(1);
  std::vector<T> values(kItems);
  for (T& value : values) value = static_cast<T>(std::uniform_int_distribution(-magnitude, magnitude)(random));
  return values;
}

TEST_P(Cub, BlockReduceSumsFullAndPartialBlocks) {
  const auto values = RandomIntegers<double>(1000);
  const Buffer in(values);
  const Buffer<double> out(1);
  for (const int valid : {128, 77, 1}) {
    Check(Launch(CubKernel("reduce"), kBlock, out.address, in.address, valid));
    EXPECT_EQ(out.Read()[0], std::accumulate(values.begin(), values.begin() + valid, 0.0));
  }
}

TEST_P(Cub, BlockScanGivesPrefixSums) {
  auto values = RandomIntegers<int64_t>(int64_t{1} << 40);
  const Buffer data(values);
  Check(Launch(CubKernel("scan"), kBlock, data.address));
  std::partial_sum(values.begin(), values.end(), values.begin());
  EXPECT_EQ(data.Read(), values);
}

TEST_P(Cub, BlockRadixSortIsAStableSort) {
  auto values = RandomIntegers<float>(200);
  const Buffer keys(values);
  const Buffer<int> positions(kItems);
  Check(Launch(CubKernel("sort"), kBlock, keys.address, positions.address));
  std::vector<int> order(kItems);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return values[i]; });
  std::ranges::sort(values);
  EXPECT_EQ(keys.Read(), values);
  EXPECT_EQ(positions.Read(), order);
}

}  // namespace
}  // namespace mydev::sim
