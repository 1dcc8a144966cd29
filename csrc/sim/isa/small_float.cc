#include "csrc/sim/isa/small_float.h"

#include <algorithm>
#include <cmath>

namespace mydev::sim {

uint32_t RoundToFormat(double value, FloatFormat format, Rounding rounding) {
  const uint32_t sign_bit = 1U << (format.exponent_bits + format.mantissa_bits);
  const uint32_t nan = sign_bit - 1;
  if (std::isnan(value)) return nan;
  const uint32_t sign = std::signbit(value) ? sign_bit : 0;
  const uint32_t infinity = format.has_infinity ? sign_bit - (1U << format.mantissa_bits) : nan;
  const uint32_t overflow = format.saturates ? infinity - 1 : infinity;
  if (std::isinf(value)) return sign | overflow;

  const int min_exponent = 2 - (1 << (format.exponent_bits - 1));
  const int exponent = std::max(std::ilogb(value), min_exponent);
  const double scaled = std::ldexp(std::abs(value), format.mantissa_bits - exponent);
  const bool toward_zero = rounding == kTowardZero || rounding == (sign != 0 ? kUp : kDown);
  double units = toward_zero ? std::floor(scaled) : std::ceil(scaled);
  if (rounding == kNearestEven) units = std::nearbyint(scaled);
  if (rounding == kNearestAway) units = std::round(scaled);
  // The leading one of `units` carries into the exponent field.
  const uint32_t magnitude =
      (static_cast<uint32_t>(exponent - min_exponent) << format.mantissa_bits) + static_cast<uint32_t>(units);
  return sign | std::min(magnitude, toward_zero ? infinity - 1 : overflow);
}

}  // namespace mydev::sim
