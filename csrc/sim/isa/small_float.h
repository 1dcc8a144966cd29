// Conversions between the host's floats and the narrower formats. The common ones have no branches, so they vectorize.
#pragma once

#include <bit>
#include <cstdint>

namespace mydev::sim {

// In the order of PTX's .rn, .rz, .rm, .rp and .rna.
enum Rounding : uint8_t { kNearestEven, kTowardZero, kDown, kUp, kNearestAway };

struct FloatFormat {
  uint8_t exponent_bits;
  uint8_t mantissa_bits;
  bool has_infinity;
  bool saturates;  // Overflow gives the largest finite value.
};

inline constexpr FloatFormat kHalfFormat{5, 10, true, false};
inline constexpr FloatFormat kBfloatFormat{8, 7, true, false};
inline constexpr FloatFormat kTf32Format{8, 10, true, false};
inline constexpr FloatFormat kE4m3Format{4, 3, false, true};
inline constexpr FloatFormat kE5m2Format{5, 2, true, true};

// The result is in the low bits.
uint32_t RoundToFormat(double value, FloatFormat format, Rounding rounding);

// These two ignore the upper half of `bits`.
inline float BfloatToFloat(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

inline float HalfToFloat(uint32_t bits) {
  const uint32_t magnitude = (bits & 0x7fff) << 13;
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude + (113U << 23)) - 0x1p-14F);
  const uint32_t normal = magnitude + (magnitude >= (31U << 23) ? 224U << 23 : 112U << 23);
  return std::bit_cast<float>((magnitude < (1U << 23) ? subnormal : normal) | (bits & 0x8000) << 16);
}

inline float E4m3ToFloat(uint32_t bits) {
  const uint32_t half = (bits & 0x7f) == 0x7f ? 0x7e00 : (bits & 0x80) << 8 | (bits & 0x7f) << 7;
  return HalfToFloat(half) * 256;  // As a half, the exponent is 8 too small.
}

inline uint32_t FloatToBfloat(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline uint32_t FloatToHalf(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffff;
  // Adding 0.5 lets the FPU round to the spacing of subnormal halves.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - (126U << 23);
  const uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const uint32_t rounded = magnitude < (113U << 23) ? subnormal : normal;
  return magnitude > 0x7f800000 ? 0x7fff : (rounded < 0x7c00 ? rounded : 0x7c00) | (bits >> 16 & 0x8000);
}

inline float FlushSubnormal(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::bit_cast<float>((bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits);
}

}  // namespace mydev::sim
