// The kernels against double. Sums are in float32, so their tolerances are the same for every element type.
#include "test/cpp/host/kernel_test.h"

#include <bit>
#include <string_view>

#include "csrc/host/attention/attention.h"
#include "csrc/host/conv/convolution.h"
#include "csrc/host/gemm/gemm.h"
#include "csrc/host/norm/kernels.h"
#include "csrc/host/pointwise/kernels.h"
#include "csrc/host/spatial/kernels.h"

namespace mydev::host {
namespace {

using enum DType;

// For a sum of `terms` products of numbers below one.
double SumTolerance(int64_t terms) { return 1e-6 + 1e-7 * terms; }

TEST_P(KernelTest, EachGemmCandidateMatchesDouble) {
  struct Case {
    std::string_view candidate;
    int64_t rows, columns, depth;
    bool b_is_transposed;
    bool a_is_float32 = true;
  };
  for (const Case& test : std::vector<Case>{{"GEMV", 1, 37, 6203, true},
                                            {"GEMV", 2, 21, 45, true, false},
                                            {"GEMV", 1, 37, 45, false},
                                            {"GEMV", 4, 37, 803, false},
                                            {"GEMV", 3, 131, 803, false, false},
                                            {"few rows", 7, 29, 275, true},
                                            {"few rows", 8, 403, 275, true, false},
                                            {"packed a", 16, 203, 45, true},
                                            {"packed a", 32, 203, 403, true, false},
                                            {"packed b", 71, 45, 403, true},
                                            {"packed b", 13, 83, 403, false, false}}) {
    const auto [candidate, rows, columns, depth, transposed, a_is_float32] = test;
    SCOPED_TRACE(testing::Message() << rows << " x " << columns << " x " << depth);
    const Array a = Random(rows * depth, a_is_float32 ? kFloat32 : dtype_);
    const Array b = Random(depth * columns);
    Array bias = Random(columns, kFloat32);
    Array c(kFloat32, rows * columns);
    Gemm gemm = {.rows = rows,
                 .columns = columns,
                 .depth = depth,
                 .a = {a.pointer(), 0, depth, 1},
                 .b = {b.pointer(), 0, transposed ? 1 : columns, transposed ? depth : 1},
                 .c = c.floats(),
                 .c_row_stride = columns,
                 .column_bias = bias.floats()};
    EXPECT_EQ(ChooseGemm(*isa_, gemm).name, candidate);
    ASSERT_TRUE(Multiply(processor_, gemm).ok());
    Array rounded(dtype_, rows * columns);
    gemm.c = {rounded.data(), dtype_};
    ASSERT_TRUE(Multiply(processor_, gemm).ok());
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        double sum = bias[j];
        for (int64_t k = 0; k < depth; ++k)
          sum += a[i * depth + k] * b[k * gemm.b.row_stride + j * gemm.b.column_stride];
        ASSERT_NEAR(c[i * columns + j], sum, SumTolerance(depth)) << i << ", " << j;
        ASSERT_NEAR(rounded[i * columns + j], c[i * columns + j], Rounding(c[i * columns + j])) << i << ", " << j;
      }
    }
  }
}

// Over square windows of an image with odd sides.
Sweep SweepOf(const Window& window) {
  const auto outputs = [&](int64_t size) { return (size + 2 * window.padding - window.size) / window.stride + 1; };
  return {7, 37, outputs(7), outputs(37), window, window};
}

// Where a tap of an output pixel lies in the plane, or -1 on the padding.
int64_t Source(const Sweep& sweep, int64_t pixel, int64_t tap) {
  const Window& window = sweep.vertical;
  const int64_t y = pixel / sweep.out_width * window.stride - window.padding + tap / window.size;
  const int64_t x = pixel % sweep.out_width * window.stride - window.padding + tap % window.size;
  return y >= 0 && y < sweep.height && x >= 0 && x < sweep.width ? y * sweep.width + x : -1;
}

TEST_P(KernelTest, ConvolutionAndItsWeightGradientMatchDouble) {
  for (const Window& window : {Window{1, 1, 0, 1}, Window{3, 1, 1, 1}, Window{3, 2, 1, 1}, Window{3, 3, 2, 1}}) {
    SCOPED_TRACE(testing::Message() << "size " << window.size << ", stride " << window.stride);
    const Convolution shape = {.batch = 1, .groups = 1, .channels = 3, .out_channels = 7, .sweep = SweepOf(window)};
    const int64_t plane = shape.sweep.height * shape.sweep.width;
    const int64_t pixels = shape.sweep.out_height * shape.sweep.out_width;
    const int64_t taps = window.size * window.size;
    const int64_t depth = shape.channels * taps;
    const Array input = Random(shape.channels * plane);
    const Array weight = Random(shape.out_channels * depth);
    const Array grad = Random(shape.out_channels * pixels);
    Array out(kFloat32, shape.out_channels * pixels);
    Array to_weight(kFloat32, shape.out_channels * depth);
    EXPECT_EQ(ChooseConvolution(*isa_, shape).name, taps == 1 ? "1x1" : "im2col");
    ASSERT_TRUE(Convolve(processor_, shape, input.pointer(), weight.pointer(), nullptr, out.floats()).ok());
    ASSERT_TRUE(WeightGradient(processor_, shape, input.pointer(), grad.pointer(), to_weight.floats()).ok());
    for (int64_t c = 0; c < shape.out_channels; ++c) {
      std::vector<double> gradient(depth);
      for (int64_t pixel = 0; pixel < pixels; ++pixel) {
        double sum = 0;
        for (int64_t k = 0; k < depth; ++k) {
          const int64_t source = Source(shape.sweep, pixel, k % taps);
          const double value = source < 0 ? 0 : input[k / taps * plane + source];
          sum += value * weight[c * depth + k];
          gradient[k] += value * grad[c * pixels + pixel];
        }
        ASSERT_NEAR(out[c * pixels + pixel], sum, SumTolerance(depth));
      }
      for (int64_t k = 0; k < depth; ++k) ASSERT_NEAR(to_weight[c * depth + k], gradient[k], SumTolerance(pixels));
    }
  }
}

TEST_P(KernelTest, AttentionAndItsGradientsMatchDouble) {
  constexpr int64_t kKeys = 531;
  constexpr int64_t kSize = 21;
  constexpr float kScale = 2;
  for (const int64_t queries : {3, 11}) {
    SCOPED_TRACE(queries);
    Array query = Random(queries * kSize, kFloat32), grad = Random(queries * kSize, kFloat32);
    const Array key = Random(kKeys * kSize), value = Random(kKeys * kSize), mask = Random(queries * kKeys);
    Array out(kFloat32, queries * kSize), log_sum_exp(kFloat32, queries), to_query = out;
    Array to_key(kFloat32, kKeys * kSize), to_value = to_key;
    const auto rows = [](Array& array) { return HeadRows<float*>{array.floats(), 0, 0, kSize}; };
    const Attention attention = {.batch = 1,
                                 .heads = 1,
                                 .heads_per_key = 1,
                                 .queries = queries,
                                 .keys = kKeys,
                                 .head_size = kSize,
                                 .scale = kScale,
                                 .causal = false,
                                 .query = {query.floats(), 0, 0, kSize},
                                 .key = {key.pointer(), 0, 0, kSize},
                                 .value = {value.pointer(), 0, 0, kSize},
                                 .mask = {mask.pointer(), 0, 0, kKeys},
                                 .out = rows(out),
                                 .log_sum_exp = {log_sum_exp.floats(), 0, 0, 1}};
    EXPECT_EQ(ChooseAttention(*isa_, attention).name, queries == 3 ? "GEMV" : "packed");
    ASSERT_TRUE(Attend(processor_, attention).ok());
    ASSERT_TRUE(AttendBackward(processor_, attention,
                               {{grad.floats(), 0, 0, kSize}, rows(to_query), rows(to_key), rows(to_value)})
                    .ok());

    const auto dot = [](const Array& a, int64_t i, const Array& b, int64_t j) {
      double sum = 0;
      for (int64_t d = 0; d < kSize; ++d) sum += a[i * kSize + d] * b[j * kSize + d];
      return sum;
    };
    const auto add = [](std::vector<double>& to, int64_t i, double factor, const Array& from, int64_t j) {
      for (int64_t d = 0; d < kSize; ++d) to[i * kSize + d] += factor * from[j * kSize + d];
    };
    std::vector<double> exact_out(queries * kSize), exact_query = exact_out;
    std::vector<double> exact_key(kKeys * kSize), exact_value = exact_key;
    for (int64_t q = 0; q < queries; ++q) {
      std::vector<double> weights(kKeys);
      double total = 0, mean = 0;
      for (int64_t k = 0; k < kKeys; ++k)
        total += weights[k] = std::exp(dot(query, q, key, k) * kScale + mask[q * kKeys + k]);
      for (int64_t k = 0; k < kKeys; ++k) mean += (weights[k] /= total) * dot(grad, q, value, k);
      for (int64_t k = 0; k < kKeys; ++k) {
        const double to_score = weights[k] * (dot(grad, q, value, k) - mean) * kScale;
        add(exact_out, q, weights[k], value, k);
        add(exact_value, k, weights[k], grad, q);
        add(exact_query, q, to_score, key, k);
        add(exact_key, k, to_score, query, q);
      }
      ASSERT_NEAR(log_sum_exp[q], std::log(total), 1e-5);
    }
    for (const auto& [found, exact] :
         {std::pair(&out, &exact_out), {&to_query, &exact_query}, {&to_key, &exact_key}, {&to_value, &exact_value}}) {
      for (size_t i = 0; i < exact->size(); ++i) ASSERT_NEAR((*found)[i], (*exact)[i], 1e-5) << i;
    }
  }
}

TEST_P(KernelTest, NormalizationMatchesDouble) {
  for (const int64_t size : {5, 32, 1003}) {
    Array row = Random(size), weights = Random(size), biases = Random(size), out(dtype_, size);
    double mean = 0, variance = 0;
    for (int64_t i = 0; i < size; ++i) mean += row[i] / size;
    for (int64_t i = 0; i < size; ++i) variance += (row[i] - mean) * (row[i] - mean) / size;
    const Moments moments = kernels().norm->moments(row.data(), size);
    EXPECT_NEAR(moments.mean, mean, 1e-7);
    EXPECT_NEAR(moments.variance, variance, 1e-7);
    kernels().norm->normalize(row.data(), size, {moments.mean, 3, 0, weights.data(), biases.data()}, out.data());
    for (int64_t i = 0; i < size; ++i) {
      const double exact = (row[i] - mean) * 3 * weights[i] + biases[i];
      ASSERT_NEAR(out[i], exact, Rounding(exact) + 1e-6);
    }
  }
}

TEST_P(KernelTest, ArithmeticRoundsOnceAndStaysWithinTheRow) {
  constexpr int64_t kSize = 43;
  constexpr float kScalar = 0.3F;
  Array a = Random(kSize), b = Random(kSize), products(dtype_, kSize + 1), quotients(dtype_, kSize);
  products.Set(kSize, 7);
  kernels().pointwise->arithmetic(Arithmetic::kMultiply, a.data(), b.data(), 1, products.data(), kSize);
  kernels().pointwise->arithmetic(Arithmetic::kDivide, a.data(), &kScalar, 0, quotients.data(), kSize);
  for (int64_t i = 0; i < kSize; ++i) {
    ASSERT_NEAR(products[i], a[i] * b[i], Rounding(a[i] * b[i]));
    ASSERT_NEAR(quotients[i], a[i] / kScalar, Rounding(a[i] / kScalar));
  }
  EXPECT_EQ(products[kSize], 7);
}

TEST_P(KernelTest, StoresRoundTiesToEvenAndKeepNaN) {
  const auto half_step = static_cast<float>(Rounding(1));
  const float nan = std::bit_cast<float>(0x7fffffff);
  Array row(dtype_, 2), out = row;
  row.Set(0, 1);
  row.Set(1, 1 + 2 * half_step);
  kernels().pointwise->arithmetic(Arithmetic::kAdd, row.data(), &half_step, 0, out.data(), 2);
  EXPECT_EQ(out[0], 1);
  EXPECT_EQ(out[1], 1 + 4 * half_step);
  EXPECT_TRUE(kernels().pointwise->all_finite(out.data(), 2));
  kernels().pointwise->arithmetic(Arithmetic::kAdd, row.data(), &nan, 0, out.data(), 2);
  EXPECT_TRUE(std::isnan(out[0]));
  EXPECT_FALSE(kernels().pointwise->all_finite(out.data(), 2));
}

TEST_P(KernelTest, MaxPoolFindsTheFirstLargest) {
  for (const int64_t stride : {1, 2}) {
    const Sweep sweep = SweepOf({3, stride, 1, 1});
    const int64_t pixels = sweep.out_height * sweep.out_width;
    Array plane = Random(sweep.height * sweep.width), out(dtype_, pixels);
    std::vector<int64_t> indices(pixels);
    kernels().spatial->max_pool(plane.data(), sweep, out.data(), indices.data());
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      int64_t best = -1;
      for (int64_t tap = 0; tap < 9; ++tap) {
        const int64_t source = Source(sweep, pixel, tap);
        if (source >= 0 && (best < 0 || plane[source] > plane[best])) best = source;
      }
      ASSERT_EQ(indices[pixel], best);
      ASSERT_EQ(out[pixel], plane[best]);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Host, KernelTest,
                         testing::Combine(testing::ValuesIn(InstructionSetNames()),
                                          testing::Values(kFloat32, kBFloat16, kFloat16)),
                         [](const auto& test) {
                           return std::get<0>(test.param) + "_" + std::string(Name(std::get<1>(test.param)));
                         });

}  // namespace
}  // namespace mydev::host
