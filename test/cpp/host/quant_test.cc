// Each instruction set against the portable decoders, which the Python tests check against the formats' own libraries.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "csrc/host/quant/linear.h"
#include "test/cpp/host/kernel_test.h"

namespace mydev::host {
namespace {

struct WeightFormat {
  const char* name;
  int64_t elements;
  int64_t bytes;
  std::vector<int> float16_fields;
  // The activations' integers reach this, so a test's can be exact.
  int largest_activation = 127;
};

const std::vector<WeightFormat>& WeightFormats() {
  static const std::vector<WeightFormat> formats = {
      {"Q8_0", 32, 34, {0}, 32767}, {"Q4_0", 32, 18, {0}},      {"Q4_1", 32, 20, {0, 2}},   {"Q5_0", 32, 22, {0}},
      {"Q5_1", 32, 24, {0, 2}},     {"Q4_K", 256, 144, {0, 2}}, {"Q5_K", 256, 176, {0, 2}}, {"Q6_K", 256, 210, {208}},
      {"int8", 1, 1, {}},           {"4bit", 32, 16, {}}};
  return formats;
}

class QuantTest : public testing::TestWithParam<std::tuple<std::string, WeightFormat>> {
 protected:
  std::vector<float> RandomFloats(int64_t size) {
    std::vector<float> values(size);
    for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(generator_);
    return values;
  }

  // With a `fill`, every integer is at one end of its range. No vector has spare elements.
  void Check(int64_t rows, int64_t columns, int64_t least_depth, int fill = -1) {
    const int64_t depth = RoundUp(least_depth, format_.elements);
    const int64_t row_bytes = depth / format_.elements * format_.bytes;
    std::vector<uint8_t> bytes(columns * row_bytes);
    for (uint8_t& byte : bytes) byte = fill < 0 ? generator_() : fill;
    for (size_t block = 0; block < bytes.size(); block += format_.bytes) {
      for (const int field : format_.float16_fields) bytes[block + field + 1] = generator_() & 0xbf;  // Finite.
    }
    const std::vector<float> scales = RandomFloats(format_.elements == 1 ? columns : CeilDiv(columns * depth, 64));
    const std::vector<float> code = RandomFloats(16);
    const std::vector<float> bias = RandomFloats(columns);
    const PackedWeights weights = {bytes.data(), row_bytes, columns, depth, scales.data(), 6, code.data()};

    const int largest = format_.largest_activation;
    std::vector<float> x(rows * depth);
    for (size_t i = 0; i < x.size(); ++i) {
      const int integer = fill >= 0 || i % 16 == 3 ? largest : static_cast<int>(generator_() % (2 * largest)) - largest;
      x[i] = std::ldexp(static_cast<float>(i / 32 % 2 == 0 ? integer : -integer), -static_cast<int>(i / 32 % 3));
    }
    std::vector<float> out(rows * columns, NAN);
    const QuantKernels* kernels = FindQuantKernels(isa_, format_.name);
    ASSERT_TRUE(Multiply(processor_, QuantLinear{x.data(), rows, kernels, weights, bias.data(), out.data()}).ok());

    std::vector<float> row(RoundUp(depth, kChunk));
    std::vector<float> own_row(row.size());
    for (int64_t j = 0; j < columns; ++j) {
      FindQuantKernels(nullptr, format_.name)->decode(weights, j, 0, depth, row.data());
      kernels->decode(weights, j, 0, depth, own_row.data());
      ASSERT_EQ(own_row, row);
      for (int64_t i = 0; i < rows; ++i) {
        double exact = bias[j];
        double magnitude = std::abs(exact);
        for (int64_t k = 0; k < depth; ++k) {
          exact += double{x[i * depth + k]} * row[k];
          magnitude += std::abs(x[i * depth + k] * row[k]);
        }
        ASSERT_NEAR(out[i * columns + j], exact, 16 * 0x1p-23 * magnitude) << rows << " rows, at " << i << ", " << j;
      }
    }
  }

  const std::string name_ = std::get<0>(GetParam());
  const WeightFormat format_ = std::get<1>(GetParam());
  const InstructionSet* const isa_ = name_ == "Generic" ? &kGeneric : FindInstructionSet(name_);
  const Processor processor_ = {isa_, 3, [](int parts, absl::FunctionRef<void(int)> work) {
                                  for (int part = 0; part < parts; ++part) work(part);
                                }};
  std::mt19937 generator_{1};  // NOLINT(cert-msc51-cpp)
};

TEST_P(QuantTest, MultipliesFewRows) {
  Check(1, 3, 5);
  Check(7, 50, 601);
}

TEST_P(QuantTest, MultipliesManyRows) {
  Check(23, 67, 33);
  Check(21, 3, 2150);
}

TEST_P(QuantTest, SumsOfExtremeIntegersDoNotOverflow) {
  for (const int fill : {0x00, 0x80, 0xff}) {
    Check(1, 1, 256, fill);
    Check(21, 1, 256, fill);
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, QuantTest,
                         testing::Combine(testing::ValuesIn(InstructionSetNames()), testing::ValuesIn(WeightFormats())),
                         [](const auto& info) { return std::get<0>(info.param) + "_" + std::get<1>(info.param).name; });

}  // namespace
}  // namespace mydev::host
