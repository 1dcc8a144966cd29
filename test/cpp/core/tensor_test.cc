#include "csrc/core/tensor.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

namespace mydev {
namespace {

using testing::ElementsAre;

// Each element holds its own position in the buffer.
Tensor Counting(DimSpan sizes) {
  static std::vector<int32_t> storage(4096);
  std::iota(storage.begin(), storage.end(), 0);
  return {std::make_shared<Buffer>(storage.data(), storage.size() * 4, 11), DType::kInt32, sizes,
          ContiguousStrides(sizes)};
}

std::vector<int32_t> Elements(const Tensor& tensor) {
  if (tensor.rank() == 0) return {*static_cast<int32_t*>(tensor.data())};
  std::vector<int32_t> all;
  for (int64_t index = 0; index < tensor.size(0); ++index) {
    std::ranges::copy(Elements(tensor.Select(0, index)), std::back_inserter(all));
  }
  return all;
}

bool CountsUpByOne(const std::vector<int32_t>& values) {
  return std::ranges::adjacent_find(values, [](int a, int b) { return b != a + 1; }) == values.end();
}

TEST(Tensor, ViewsReachTheRightElements) {
  const Tensor matrix = Counting({2, 3});
  EXPECT_THAT(Elements(matrix.Transpose(0, 1)), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(Elements(matrix.Narrow(1, 1, 2)), ElementsAre(1, 2, 4, 5));
  EXPECT_THAT(Elements(matrix.Select(1, 2).Unsqueeze(1).Expand({1, 2, 2})), ElementsAre(2, 2, 5, 5));
  EXPECT_THAT(Elements(matrix.Select(0, 1).AsStrided({2}, {2})), ElementsAre(3, 5));
  EXPECT_THAT(Counting({2, 3, 4}).Permute({2, 0, 1}).strides(), ElementsAre(1, 12, 4));
}

TEST(Tensor, AViewKeepsItsBufferAndDevice) {
  const Tensor view = Counting({4}).Narrow(0, 1, 2).AsBits();
  EXPECT_EQ(view.buffer().use_count(), 1);
  EXPECT_EQ(view.device(), 11);
  EXPECT_EQ(view.dtype(), DType::kUInt32);
  EXPECT_TRUE(view.IsAligned(4));
  EXPECT_FALSE(view.IsAligned(8));
}

TEST(Tensor, EmptyAndZeroDimensionalTensorsAreContiguous) {
  EXPECT_TRUE(Counting({3, 0, 2}).Transpose(0, 2).IsContiguous());
  EXPECT_EQ(Counting({3, 0, 2}).Extent(), 0);
  EXPECT_TRUE(Counting({}).IsContiguous());
  EXPECT_EQ(Counting({}).numel(), 1);
}

TEST(Tensor, LayoutQueriesAgreeWithTheElementsOfRandomViews) {
  std::mt19937 random(1);
  const auto below = [&](int64_t bound) { return static_cast<int>(random() % bound); };
  for (int trial = 0; trial < 500; ++trial) {
    Tensor view = Counting({1 + below(4), 1 + below(4), 1 + below(4)});
    for (int steps = below(4); steps > 0; --steps) {
      const int dim = below(view.rank());
      const int start = below(view.size(dim));
      const Tensor widened = view.Unsqueeze(dim);
      Dims doubled(widened.sizes().begin(), widened.sizes().end());
      doubled[dim] = 2;
      const Tensor choices[] = {view.Transpose(dim, below(view.rank())),
                                view.Narrow(dim, start, view.size(dim) - start), widened, widened.Expand(doubled)};
      view = choices[below(4)];
    }
    std::vector<int32_t> elements = Elements(view);
    ASSERT_EQ(view.numel(), std::ssize(elements));
    ASSERT_EQ(view.IsContiguous(), CountsUpByOne(elements)) << trial;
    std::ranges::sort(elements);
    ASSERT_EQ(view.IsDense(), CountsUpByOne(elements)) << trial;
    ASSERT_EQ(view.Extent(), elements.back() - elements.front() + 1) << trial;
  }
}

}  // namespace
}  // namespace mydev
