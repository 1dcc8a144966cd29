#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace mydev::host {

// The bits of the nearest float16, ties to even. Not every compiler has _Float16.
inline uint16_t RoundToFloat16(float value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (!std::isfinite(value)) return sign | (std::isnan(value) ? 0x7e00 : 0x7c00);
  const int exponent = std::max(std::ilogb(value), -14);
  // The leading one, and a carry out of the fraction, add to the exponent's field.
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), 10 - exponent)));
  return sign | std::min((exponent + 14) * 0x400 + steps, 0x7c00);
}

}  // namespace mydev::host
