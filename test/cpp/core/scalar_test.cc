#include "csrc/core/scalar.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

namespace mydev {
namespace {

template <class T>
T Encoded(const Scalar& value, DType dtype) {
  T decoded;
  std::memcpy(static_cast<void*>(&decoded), Encode(value, dtype).bytes.data(), sizeof decoded);
  return decoded;
}

TEST(Scalar, IntegersNeverPassThroughAFloat) {
  constexpr int64_t kOdd = (int64_t{1} << 62) + 1;
  EXPECT_EQ(Encoded<int64_t>(kOdd, DType::kInt64), kOdd);
  EXPECT_EQ(Encoded<int8_t>(int64_t{-3}, DType::kInt8), -3);
  EXPECT_EQ(Encoded<uint8_t>(int64_t{-1}, DType::kUInt8), 255);
}

TEST(Scalar, NarrowFloatsAreEncodedInTheirComputeType) {
  EXPECT_EQ(Encoded<float>(0.1, DType::kBFloat16), 0.1F);
  EXPECT_EQ(Encoded<double>(0.1, DType::kFloat64), 0.1);
  EXPECT_EQ(Encoded<std::complex<float>>(int64_t{2}, DType::kComplex32), std::complex<float>(2, 0));
}

TEST(Scalar, AnythingButZeroIsTrue) {
  EXPECT_TRUE(Encoded<bool>(int64_t{256}, DType::kBool));
  EXPECT_TRUE(Encoded<bool>(std::complex<double>(0, 1), DType::kBool));
  EXPECT_TRUE(Encoded<bool>(std::nan(""), DType::kBool));
  EXPECT_FALSE(Encoded<bool>(-0.0, DType::kBool));
}

TEST(Scalar, FloatsBecomeIntegersWithoutUndefinedBehaviour) {
  EXPECT_EQ(Encoded<int32_t>(-2.9, DType::kInt32), -2);
  EXPECT_EQ(Encoded<uint64_t>(0x1.8p63, DType::kUInt64), uint64_t{3} << 62);
  EXPECT_EQ(Encoded<int64_t>(1e300, DType::kInt64), 0);
  EXPECT_EQ(Encoded<int64_t>(std::nan(""), DType::kInt64), 0);
}

}  // namespace
}  // namespace mydev
