// Convolutions of channels-last images against double.
#include "csrc/host/conv/direct.h"

#include <array>
#include <bit>
#include <limits>

#include "csrc/host/conv/direct_gradient.h"
#include "test/cpp/host/kernel_test.h"

namespace mydev::host {
namespace {

class DirectTest : public KernelTest {
 protected:
  int64_t OneOf(std::initializer_list<int64_t> choices) { return choices.begin()[generator_() % choices.size()]; }

  Convolution RandomShape(bool is_depthwise) {
    const auto window = [&](int64_t size) -> Window {
      return {size, OneOf({1, 1, 2, 3}), OneOf({0, size / 2, 3}), OneOf({1, 1, 1, 2})};
    };
    const bool is_pointwise = !is_depthwise && OneOf({0, 0, 1}) == 1;
    const Window down = is_pointwise ? Window{1, 1, 0, 1} : window(OneOf({1, 2, 3}));
    const Window across = is_pointwise ? down : window(is_depthwise ? OneOf({1, 3, 3, 5, 7}) : OneOf({1, 3, 5}));
    const int64_t height = OneOf({1, 2, 4}) + (down.size - 1) * down.dilation;
    const int64_t width = OneOf({1, 7, 16, 35}) + (across.size - 1) * across.dilation;
    const auto outputs = [](const Window& w, int64_t size) {
      return (size + 2 * w.padding - (w.size - 1) * w.dilation - 1) / w.stride + 1;
    };
    const Sweep sweep = {height, width, outputs(down, height), outputs(across, width), down, across};
    if (is_depthwise) return {OneOf({1, 2}), OneOf({5, 16, 40, 83, 270}), 1, 1, sweep};
    return {OneOf({1, 2}), OneOf({1, 1, 3}), is_pointwise ? OneOf({5, 403}) : OneOf({2, 16, 45}), OneOf({4, 24, 70}),
            sweep};
  }
};

int64_t TapsIn(const Convolution& shape) { return shape.sweep.vertical.size * shape.sweep.horizontal.size; }
int64_t PixelsIn(const Convolution& shape) { return shape.batch * shape.sweep.out_height * shape.sweep.out_width; }

// Visits each multiply-add that is not on the padding, with its places in the input and the output.
void ForEachTerm(const Convolution& shape, auto visit) {
  const auto& [height, width, out_height, out_width, down, across] = shape.sweep;
  const int64_t out_channels = shape.groups * shape.out_channels;
  for (int64_t pixel = 0; pixel < PixelsIn(shape); ++pixel) {
    for (int64_t tap = 0; tap < TapsIn(shape); ++tap) {
      const int64_t y = pixel / out_width % out_height * down.stride - down.padding + tap / across.size * down.dilation;
      const int64_t x = pixel % out_width * across.stride - across.padding + tap % across.size * across.dilation;
      if (y < 0 || y >= height || x < 0 || x >= width) continue;
      const int64_t source = (pixel / out_width / out_height * height + y) * width + x;
      for (int64_t o = 0; o < out_channels; ++o) {
        const int64_t first = (source * shape.groups + o / shape.out_channels) * shape.channels;
        for (int64_t c = 0; c < shape.channels; ++c) visit(first + c, pixel * out_channels + o, o, tap, c);
      }
    }
  }
}

double Activated(const Activation& activation, double x) {
  switch (activation.kind) {
    case Activation::kClamp:
      return std::clamp<double>(x, activation.low, activation.high);
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kHardswish:
      return x * std::clamp(x + 3, 0., 6.) / 6;
    case Activation::kGelu:
      return x * std::erfc(-x / std::sqrt(2)) / 2;
    case Activation::kTanhGelu:
      return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    default:
      return x;
  }
}

TEST_P(DirectTest, ConvolutionsWithEpiloguesMatchDoubleAndTheirBitsIgnoreThreads) {
  for (int trial = 0; trial < 48; ++trial) {
    SCOPED_TRACE(trial);
    const Convolution shape = RandomShape(trial % 2 == 0);
    const auto [batch, groups, channels, out_channels, sweep, order] = shape;
    const int64_t taps = TapsIn(shape);
    const int64_t patch = channels * taps;
    const int64_t columns = groups * out_channels;
    const int64_t size = PixelsIn(shape) * columns;
    Array input = Random(batch * sweep.height * sweep.width * groups * channels), weights = Random(columns * patch);
    Array vectors = Random(5 * columns), residual = Random(size), out(dtype_, size), alone = out;
    const Filters filters =
        std::array{Filters{weights.floats(), out_channels * patch, patch, taps, 1},
                   Filters{weights.floats(), out_channels * patch, patch, 1, channels},
                   Filters{weights.floats(), out_channels * patch, 1, taps * out_channels, out_channels}}[trial % 3];
    const auto maybe = [&](const float* operand) { return OneOf({0, 1}) == 1 ? operand : nullptr; };
    const auto vector = [&](int i) { return maybe(vectors.floats() + i * columns); };
    const Epilogue e = {vector(0), vector(1),
                        vector(2), vector(3),
                        vector(4), maybe(residual.floats()),
                        2,         {static_cast<Activation::Kind>(generator_() % 6), -0.5, 1}};
    DirectConvolution convolution = {batch,   groups,       channels, out_channels, sweep, input.floats(),
                                     filters, out.floats(), e};
    ASSERT_TRUE(ConvolveDirectly(Processor{isa_, 7, processor_.run}, convolution).ok());
    convolution.out = alone.floats();
    ASSERT_TRUE(ConvolveDirectly(Processor{isa_, 1, processor_.run}, convolution).ok());
    ASSERT_EQ(std::memcmp(out.data(), alone.data(), size * sizeof(float)), 0);

    std::vector<double> sums(size);
    ForEachTerm(shape, [&](int64_t from, int64_t to, int64_t o, int64_t tap, int64_t c) {
      sums[to] +=
          double{convolution.input[from]} *
          filters.data[o / shape.out_channels * filters.group_stride + o % shape.out_channels * filters.out_stride +
                       c * filters.channel_stride + tap * filters.tap_stride];
    });
    for (int64_t i = 0; i < size; ++i) {
      const auto at = [&](const float* operand, double absent) { return operand ? operand[i % columns] : absent; };
      const double normalized = (sums[i] + at(e.bias, 0) - at(e.mean, 0)) / std::sqrt(at(e.variance, -1) + e.epsilon);
      const double x = normalized * at(e.gain, 1) + at(e.offset, 0) + (e.residual ? residual[i] : 0);
      ASSERT_NEAR(out[i], Activated(e.activation, x), 2e-6 + 1e-7 * patch) << i;
    }
  }
}

TEST_P(DirectTest, PlanesMatchDouble) {
  for (const Window& window : {Window{3, 1, 1, 1}, Window{5, 2, 2, 1}, Window{3, 2, 6, 3}}) {
    const auto outputs = [&](int64_t size) {
      return (size + 2 * window.padding - (window.size - 1) * window.dilation - 1) / window.stride + 1;
    };
    // With one channel, both layouts are the same.
    const Convolution shape = {2, 1, 1, 1, {17, 69, outputs(17), outputs(69), window, window}};
    Array input = Random(2 * 17 * 69), filter = Random(TapsIn(shape)), bias = Random(1), out(dtype_, PixelsIn(shape));
    ConvolvePlanes(processor_, shape, input.floats(), filter.floats(), bias.floats(), out.floats());
    std::vector<double> sums(PixelsIn(shape), bias[0]);
    ForEachTerm(shape, [&](int64_t from, int64_t to, int64_t /*o*/, int64_t tap, int64_t /*c*/) {
      sums[to] += input[from] * filter[tap];
    });
    for (size_t i = 0; i < sums.size(); ++i) ASSERT_NEAR(out[i], sums[i], 3e-6) << i;
  }
}

TEST_P(DirectTest, WeightGradientsMatchDouble) {
  for (int trial = 0; trial < 24; ++trial) {
    SCOPED_TRACE(trial);
    const bool is_depthwise = trial % 2 == 0;
    const Convolution shape = RandomShape(is_depthwise);
    const int64_t columns = shape.groups * shape.out_channels;
    const int64_t pixels = PixelsIn(shape);
    const int64_t room = is_depthwise ? 1 : RoundUp(shape.channels, isa_->lanes);
    Array input = Random(shape.batch * shape.sweep.height * shape.sweep.width * shape.groups * shape.channels);
    Array grad = Random(pixels * columns), out(dtype_, columns * TapsIn(shape) * room);
    const auto gradient = is_depthwise ? DepthwiseWeightGradient : DenseWeightGradient;
    ASSERT_TRUE(gradient(processor_, shape, input.floats(), grad.floats(), out.floats()).ok());
    std::vector<double> sums(columns * TapsIn(shape) * room);
    ForEachTerm(shape, [&](int64_t from, int64_t to, int64_t o, int64_t tap, int64_t c) {
      sums[(o * TapsIn(shape) + tap) * room + c] +=
          double{input.floats()[from]} * grad.floats()[is_depthwise ? to : o * pixels + to / columns];
    });
    for (size_t i = 0; i < sums.size(); ++i) ASSERT_NEAR(out[i], sums[i], 1e-6 + 1e-7 * pixels) << i;
  }
}

TEST_P(DirectTest, ActivationsAreAccurateOverTheirWholeRange) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::vector<float> inputs = {kInfinity, -kInfinity, std::nanf(""), 0};
  for (int i = -1200; i < 1200; ++i) inputs.push_back(i * 0.0167F);
  for (int power = -100; power < 128; ++power)
    inputs.insert(inputs.end(), {std::ldexp(1.F, power), std::ldexp(-1.F, power)});
  for (int kind = Activation::kClamp; kind <= Activation::kTanhGelu; ++kind) {
    const Epilogue epilogue = {.activation = {static_cast<Activation::Kind>(kind), 0, kInfinity}};
    std::vector<float> out = inputs;
    kernels().gemm->apply_epilogue(epilogue, out.data(), std::ssize(out), 1, 0, std::ssize(out));
    for (size_t i = 0; i < out.size(); ++i) {
      const double exact = Activated(epilogue.activation, inputs[i]);
      if (std::isfinite(exact)) {
        ASSERT_NEAR(out[i], exact, 2e-7 * std::abs(inputs[i])) << kind << " of " << inputs[i];
      } else {
        ASSERT_TRUE(out[i] == exact || (std::isnan(out[i]) && std::isnan(exact))) << kind << " of " << inputs[i];
      }
    }
  }
}

TEST_P(DirectTest, NoThreadGetsMuchMoreThanItsShare) {
  struct Layer {
    int64_t side, groups, channels, out_channels, window;
  };
  for (const auto [side, groups, channels, out_channels, size] : std::vector<Layer>{{112, 1, 3, 32, 3},
                                                                                    {56, 1, 256, 64, 1},
                                                                                    {28, 32, 8, 8, 3},
                                                                                    {14, 1, 256, 1024, 1},
                                                                                    {7, 1, 512, 512, 3},
                                                                                    {56, 144, 1, 1, 3},
                                                                                    {14, 672, 1, 1, 5}}) {
    const Window window = {size, 1, size / 2, 1};
    const DirectConvolution layer = {1, groups, channels, out_channels, {side, side, side, side, window, window}};
    for (int threads = 1; threads <= 64; ++threads) {
      const Partition partition = PartitionOf(Processor{isa_, threads, nullptr}, layer);
      int64_t most = 0, total = 0;
      for (int part = 0; part < partition.parts(); ++part) {
        const int64_t tiles = partition.Rows(part).size() * partition.Panels(part).size();
        most = std::max(most, tiles);
        total += tiles;
      }
      ASSERT_EQ(total, side * side * partition.panels);
      // A thread is not woken for under 2^19 multiply-adds.
      const int64_t worth =
          std::min<int64_t>(threads, side * side * groups * channels * out_channels * size * size >> 19);
      // Shares form a grid, which leaves some threads idle if their number has no suitable factors.
      EXPECT_LE(most * worth, (std::has_single_bit<uint32_t>(threads) ? 1.25 : 1.5) * total)
          << side << " pixels wide, " << channels << " channels, " << threads << " threads";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Host, DirectTest,
                         testing::Combine(testing::ValuesIn(InstructionSetNames()), testing::Values(DType::kFloat32)),
                         [](const auto& test) { return std::get<0>(test.param); });

}  // namespace
}  // namespace mydev::host
