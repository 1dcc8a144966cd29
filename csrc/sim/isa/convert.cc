// cvt, and the conversions that float arithmetic shares with it.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <limits>

#include "csrc/sim/isa/float.h"
#include "csrc/sim/isa/integer.h"

namespace mydev::sim {
namespace {

bool IsFp8(Type type) { return type.kind == Type::kE4m3 || type.kind == Type::kE5m2; }
int ElementBits(Type type) { return type.packed ? type.bits() / 2 : type.bits(); }

void ChangeRounding(Warp& /*warp*/, const Step& step) {
  std::fesetround(std::array{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD}[step.mode]);
}

Value ToDouble(Decoder& d, Value value) {
  return value.width == Width::k64 ? value : d.Fast([](float x) { return double{x}; }, value);
}

// Applies `function` with the FPU set to `rounding`.
template <class Function>
Value MapRounded(Decoder& d, Rounding rounding, Function function, Value value) {
  if (rounding == kNearestEven) return d.Fast(function, value);
  d.Require(rounding != kNearestAway);
  SetRounding(d, rounding);
  const Value result = d.Fast(function, value);
  SetRounding(d, kNearestEven);
  return result;
}

Value RoundToIntegral(Decoder& d, Value value, Rounding rounding) {
  return WithFloat(value, [&]<class T>(T) {
    if (rounding == kTowardZero) return d.Fast([](T x) { return std::trunc(x); }, value);
    if (rounding == kDown) return d.Fast([](T x) { return std::floor(x); }, value);
    if (rounding == kUp) return d.Fast([](T x) { return std::ceil(x); }, value);
    return d.Fast([](T x) { return std::nearbyint(x); }, value);
  });
}

// Clamps an extended integer of type `from` to the range of `to`.
Value SaturateInteger(Decoder& d, Value value, Type from, Type to) {
  const uint64_t highest = UINT64_MAX >> (64 - to.bits() + (to.is_signed() ? 1 : 0));
  value = d.Resize(value, from, Width::k64);
  if (!from.is_signed())
    return d.Map([](uint64_t x, uint64_t high) { return std::min(x, high); }, value, d.Constant(highest, Width::k64));
  return d.Map([](int64_t x, int64_t low, int64_t high) { return std::clamp(x, low, high); }, value,
               d.Constant(to.is_signed() ? ~highest : 0, Width::k64),
               d.Constant(std::min<uint64_t>(highest, INT64_MAX), Width::k64));
}

// Saturates. NaN gives 0, or the top bit alone if either side has 64 bits.
Value IntegralFloatToInteger(Decoder& d, Value value, Type to) {
  const bool wide = value.width == Width::k64 || to.bytes == 8;
  const uint64_t highest = UINT64_MAX >> (64 - to.bits() + (to.is_signed() ? 1 : 0));
  const Width width = WidthOf(to);
  const Value if_nan = d.Constant(wide ? uint64_t{1} << (to.bits() - 1) : 0, width);
  const Value result = WithInteger(to, [&]<class T>(T) {
    return d.Map(
        [](double x, T low, T high, T nan) -> T {
          if (std::isnan(x)) return nan;
          if (x <= static_cast<double>(low)) return low;
          return x >= static_cast<double>(high) ? high : static_cast<T>(x);
        },
        ToDouble(d, value), d.Constant(to.is_signed() ? ~highest : 0, width), d.Constant(highest, width), if_nan);
  });
  return d.Resize(result, to, width);
}

Value IntegerToFloat(Decoder& d, Value value, Type from, Type to, Rounding rounding) {
  // Compilers build unsigned conversions from sums that can give -0 when rounding down.
  const auto convert = [&]<class Float>(Float) {
    return WithInteger(from, [&]<class T>(T) {
      return MapRounded(
          d, rounding,
          [](T x) { return std::is_signed_v<T> ? static_cast<Float>(x) : std::abs(static_cast<Float>(x)); }, value);
    });
  };
  if (to == kF32) return convert(float{});
  if (to == kF64 || from.bytes < 8) return convert(double{});
  // Rounding to odd keeps the second rounding, to a narrow format, right.
  return WithInteger(from, [&]<class T>(T) {
    return d.Map(
        [](T x) {
          const bool exact = std::abs(static_cast<double>(x)) < 0x1p53;
          return static_cast<double>(exact || (x & 0x7ff) == 0 ? x : (x & ~T{0x7ff}) | 0x800);
        },
        value);
  });
}

struct Conversion {
  Type to;
  Type from;
  Rounding rounding;
  bool to_integral;
  bool ftz;
  bool saturate;
  bool relu;
  bool saturate_finite;
};

Value ConvertElement(Decoder& d, const Conversion& c, int operand, int half) {
  Value value;
  if (c.from.is_integer()) {
    value = IntegerToFloat(d, d.ReadExtended(operand, c.from), c.from, c.to, c.rounding);
  } else {
    value = Widen(d, d.Read(operand, c.from), c.from, half, c.ftz && c.from == kF32);
    if (c.to_integral) value = RoundToIntegral(d, value, c.rounding);
  }
  if (c.to.is_integer()) return IntegralFloatToInteger(d, value, c.to);
  value = Clamp(d, value, c.saturate, c.relu);
  if (c.to == kF64) return ToDouble(d, value);
  if (c.to != kF32) return Narrow(d, value, c.to, c.rounding, c.saturate_finite);
  if (value.width == Width::k64)
    value = MapRounded(d, c.rounding, [](double x) { return static_cast<float>(x); }, value);
  return c.ftz ? Flush(d, value, kF32) : value;
}

void RequireTargetFor(Decoder& d, const Conversion& c) {
  const auto either = [&](Type::Kind kind) { return c.to.kind == kind || c.from.kind == kind; };
  if (either(Type::kBfloat) || either(Type::kTf32) || c.to.packed || c.relu) d.RequireTarget(80);
  if (IsFp8(c.to) || IsFp8(c.from)) d.RequireTarget(89);
  if (either(Type::kBfloat) && c.to != kF32 && c.from != kF32) d.RequireTarget(90);
  if (c.to.kind == Type::kTf32 && c.rounding != kNearestAway) d.RequireTarget(90);
}

void DecodeConvert(Decoder& d) {
  const int integral = d.TakeOneOf({"rni", "rzi", "rmi", "rpi"});
  const int rounding = integral >= 0 ? integral : std::max(0, d.TakeOneOf({"rn", "rz", "rm", "rp", "rna"}));
  const Conversion c{d.TakeType(),   d.TakeType(),       static_cast<Rounding>(rounding),
                     integral >= 0,  d.Take("ftz"),      d.Take("sat"),
                     d.Take("relu"), d.Take("satfinite")};
  d.Require(c.to != kPred && c.from != kPred);
  RequireTargetFor(d, c);
  if (c.to.is_integer() && c.from.is_integer()) {
    const Value value = c.saturate ? SaturateInteger(d, d.Read(1, c.from), c.from, c.to) : d.Read(1, c.from);
    // The narrower type says how to extend, but the result's own sign fills what remains of its register.
    const bool widens = !c.saturate && c.from.bytes < c.to.bytes;
    const Value resized = d.Resize(value, widens ? c.from : c.to, WidthOf(c.to));
    d.Write(0, c.to, widens && c.to.bytes < 4 ? d.Resize(resized, c.to, Width::k32) : resized);
  } else if (c.to.packed) {
    const Value low = ConvertElement(d, c, c.from.packed ? 1 : 2, 0);
    d.Write(0, c.to, PackPair(d, low, ConvertElement(d, c, 1, c.from.packed ? 1 : 0), ElementBits(c.to)));
  } else {
    d.Write(0, c.to, ConvertElement(d, c, 1, 0));
  }
}

}  // namespace

Value Widen(Decoder& d, Value bits, Type type, int half, bool ftz) {
  if (half == 1)
    bits = d.Fast([](uint32_t x, uint32_t n) { return x >> (n % 32); }, bits, d.Constant(ElementBits(type)));
  if (ftz) bits = Flush(d, bits, type);
  switch (type.kind) {
    case Type::kHalf:
      return d.Fast([](uint32_t x) { return HalfToFloat(x); }, bits);
    case Type::kBfloat:
      return d.Fast([](uint32_t x) { return BfloatToFloat(x); }, bits);
    case Type::kE4m3:
      return d.Map([](uint8_t x) { return E4m3ToFloat(x); }, bits);
    case Type::kE5m2:
      return d.Map([](uint32_t x) { return HalfToFloat(x << 8); }, bits);
    default:
      return bits;
  }
}

Value Narrow(Decoder& d, Value value, Type type, Rounding rounding, bool saturate_finite) {
  if (value.width == Width::k32 && rounding == kNearestEven && !saturate_finite) {
    if (type.kind == Type::kHalf) return d.Fast([](float x) { return FloatToHalf(x); }, value);
    if (type.kind == Type::kBfloat) return d.Fast([](float x) { return FloatToBfloat(x); }, value);
  }
  if (value.width == Width::k32 && rounding == kNearestAway && !saturate_finite && type.kind == Type::kTf32) {
    return d.Fast([](uint32_t x) { return ((x & 0x7fffffff) > 0x7f800000 ? 0x7fffffff : x + 0x1000) & 0xffffe000; },
                  value);
  }
  FloatFormat format =
      std::array{kHalfFormat, kBfloatFormat, kTf32Format, kE4m3Format, kE5m2Format}[type.kind - Type::kHalf];
  format.saturates = format.saturates || saturate_finite;
  return d.Map(
      [](double x, uint32_t packed_format, uint32_t mode, uint32_t shift) {
        return RoundToFormat(x, std::bit_cast<FloatFormat>(packed_format), static_cast<Rounding>(mode)) << shift;
      },
      ToDouble(d, value), d.Constant(std::bit_cast<uint32_t>(format)), d.Constant(rounding),
      d.Constant(type.kind == Type::kTf32 ? 13 : 0));
}

Value PackPair(Decoder& d, Value low, Value high, int element_bits) {
  if (element_bits == 32) return d.Fast([](uint32_t a, uint32_t b) { return uint64_t{b} << 32 | a; }, low, high);
  if (element_bits == 16) return d.Fast([](uint32_t a, uint32_t b) { return b << 16 | (a & 0xffff); }, low, high);
  return d.Map([](uint32_t a, uint32_t b) { return (b & 0xff) << 8 | (a & 0xff); }, low, high);
}

Value Flush(Decoder& d, Value value, Type type) {
  if (type == kF32) return d.Fast([](float x) { return FlushSubnormal(x); }, value);
  if (!type.is_16_bit_float()) return value;
  return d.Map([](uint32_t x, uint32_t exponent) { return (x & exponent) == 0 ? x & 0x8000 : x; }, value,
               d.Constant(type.kind == Type::kHalf ? 0x7c00 : 0x7f80));
}

Value Clamp(Decoder& d, Value value, bool saturate, bool relu) {
  return WithFloat(value, [&]<class T>(T) {
    if (saturate) return d.Fast([](T x) { return x > 0 ? std::min(x, T{1}) : T{0}; }, value);
    return relu ? d.Map([](T x) { return x <= 0 ? T{0} : x; }, value) : value;
  });
}

void SetRounding(Decoder& d, Rounding rounding) { d.Emit(ChangeRounding, {}, {}).mode = rounding; }

void AddConvertOpcodes(Opcodes& opcodes) { opcodes.emplace("cvt", DecodeConvert); }

}  // namespace mydev::sim
