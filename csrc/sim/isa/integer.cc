// Integer arithmetic. Types narrower than 32 bits are extended and computed as 32-bit ones.
#include <algorithm>
#include <limits>

#include "csrc/sim/isa/float.h"
#include "csrc/sim/isa/integer.h"

namespace mydev::sim {
namespace {

Type TakeIntegerType(Decoder& d) {
  const Type type = d.TakeType();
  d.Require(type.is_integer() && type.bytes >= 2);
  return type;
}

Value Add(Decoder& d, Type type, Value a, Value b) {
  return WithBits(type, [&]<class T>(T) { return d.Fast([](T x, T y) -> T { return x + y; }, a, b); });
}

Value Subtract(Decoder& d, Type type, Value a, Value b) {
  return WithBits(type, [&]<class T>(T) { return d.Fast([](T x, T y) -> T { return x - y; }, a, b); });
}

Value AddSaturated(Decoder& d, Value a, Value b, int sign) {
  return d.Map(
      [](int32_t x, int32_t y, int32_t s) {
        return static_cast<int32_t>(std::clamp<int64_t>(x + int64_t{y} * s, INT32_MIN, INT32_MAX));
      },
      a, b, d.Constant(sign));
}

// a + b or a - b, with the carry flag as an input, an output or both. After a subtraction the flag is the borrow.
Value AddWithCarry(Decoder& d, Type type, Value a, Value b, bool subtract, bool carry_in) {
  const bool carry_out = d.Take("cc");
  if (!carry_in && !carry_out) return subtract ? Subtract(d, type, a, b) : Add(d, type, a, b);
  const Value carry = carry_in ? d.CarryFlag() : d.Constant(0);
  return WithBits(type, [&]<class T>(T) {
    const Value result = subtract ? d.Map([](T x, T y, uint32_t c) -> T { return x - y - c; }, a, b, carry)
                                  : d.Map([](T x, T y, uint32_t c) -> T { return x + y + c; }, a, b, carry);
    if (carry_out) {
      d.Move(d.CarryFlag(),
             d.Map([](T low, T high, uint32_t c) -> uint32_t { return c != 0 ? low <= high : low < high; },
                   subtract ? a : result, subtract ? b : a, carry));
    }
    return result;
  });
}

// If the type is .s16x2 or .u16x2, writes operation(type, a, b) for each half, as 32-bit values, and returns true.
template <class Operation>
bool DecodeIntegerPair(Decoder& d, Operation operation) {
  const int pair = d.TakeOneOf({"s16x2", "u16x2"});
  if (pair < 0) return false;
  d.RequireTarget(90);
  const Type half{pair == 0 ? Type::kSigned : Type::kUnsigned, 2};
  const Type whole = pair == 0 ? kS32 : kU32;
  const auto high = [&](size_t index) {
    return d.Resize(d.Map([](uint32_t x) { return x >> 16; }, d.Read(index, kU32)), half, Width::k32);
  };
  const Value low = operation(whole, d.ReadExtended(1, half), d.ReadExtended(2, half));
  d.Write(0, kU32, PackPair(d, low, operation(whole, high(1), high(2)), 16));
  return true;
}

template <bool kSubtract, bool kCarryIn>
void DecodeAdd(Decoder& d) {
  if (!kSubtract && !kCarryIn && DecodeIntegerPair(d, [&](Type type, Value a, Value b) { return Add(d, type, a, b); }))
    return;
  const Type type = TakeIntegerType(d);
  const Value a = d.Read(1, type);
  const Value b = d.Read(2, type);
  const bool saturate = type == kS32 && d.Take("sat");
  d.Write(0, type,
          saturate ? AddSaturated(d, a, b, kSubtract ? -1 : 1) : AddWithCarry(d, type, a, b, kSubtract, kCarryIn));
}

Value HighProduct(Decoder& d, Type type, Value a, Value b) {
  if (type.bytes == 2) return d.Map([](uint32_t x, uint32_t y) { return x * y >> 16; }, a, b);
  if (type == kS32)
    return d.Fast([](int32_t x, int32_t y) { return static_cast<int32_t>(int64_t{x} * y >> 32); }, a, b);
  if (type.bytes == 4)
    return d.Fast([](uint32_t x, uint32_t y) { return static_cast<uint32_t>(uint64_t{x} * y >> 32); }, a, b);
  if (type.is_signed())
    return d.Map([](int64_t x, int64_t y) { return static_cast<int64_t>(__int128_t{x} * y >> 64); }, a, b);
  return d.Map([](uint64_t x, uint64_t y) { return static_cast<uint64_t>(__uint128_t{x} * y >> 64); }, a, b);
}

// The product of operands 1 and 2. For .wide, doubles `type`.
Value Product(Decoder& d, Type& type) {
  enum { kLow, kHigh, kWide };
  const int part = d.RequireOneOf({"lo", "hi", "wide"});
  const Value a = part == kLow ? d.Read(1, type) : d.ReadExtended(1, type);
  const Value b = part == kLow ? d.Read(2, type) : d.ReadExtended(2, type);
  if (part == kHigh) return HighProduct(d, type, a, b);
  if (part == kWide) {
    d.Require(type.bytes < 8);
    type.bytes *= 2;
    if (type == kU64) return d.Fast([](uint32_t x, uint32_t y) { return uint64_t{x} * y; }, a, b);
    if (type.bytes == 8) return d.Fast([](int32_t x, int32_t y) { return int64_t{x} * y; }, a, b);
  }
  return WithBits(type, [&]<class T>(T) { return d.Fast([](T x, T y) -> T { return x * y; }, a, b); });
}

Value Product24(Decoder& d, Type& type) {
  d.Require(type.bytes == 4);
  const Value shift = d.Constant(d.RequireOneOf({"lo", "hi"}) == 0 ? 0 : 16);
  return WithInteger(type, [&]<class T>(T) {
    return d.Map(
        [](T x, T y, uint32_t s) {
          return static_cast<uint32_t>(static_cast<uint64_t>(x << 8 >> 8) * static_cast<uint64_t>(y << 8 >> 8) >> s);
        },
        d.Read(1, type), d.Read(2, type), shift);
  });
}

template <Value (*kProduct)(Decoder&, Type&)>
void DecodeMultiply(Decoder& d) {
  Type type = TakeIntegerType(d);
  const Value product = kProduct(d, type);
  d.Write(0, type, product);
}

template <Value (*kProduct)(Decoder&, Type&), bool kCarryIn>
void DecodeMultiplyAdd(Decoder& d) {
  Type type = TakeIntegerType(d);
  const Value product = kProduct(d, type);
  const Value addend = d.Read(3, type);
  const bool saturate = type == kS32 && d.Take("sat");
  d.Write(0, type,
          saturate ? AddSaturated(d, product, addend, 1) : AddWithCarry(d, type, product, addend, false, kCarryIn));
}

// PTX leaves division by zero unspecified; all ones is what cards give.
template <class T>
T Quotient(T x, T y) {
  if (y == 0) return static_cast<T>(-1);
  if (std::is_signed_v<T> && y == static_cast<T>(-1)) return static_cast<T>(0 - static_cast<uint64_t>(x));
  if constexpr (sizeof(T) == 4) return static_cast<T>(static_cast<double>(x) / static_cast<double>(y));
  return x / y;
}

template <bool kRemainder>
void DecodeDivide(Decoder& d) {
  const Type type = TakeIntegerType(d);
  d.Write(0, type, WithInteger(type, [&]<class T>(T) {
            using Bits = std::make_unsigned_t<T>;
            return d.Map(
                [](T x, T y) {
                  const auto quotient = static_cast<Bits>(Quotient(x, y));
                  return kRemainder && y != 0 ? static_cast<Bits>(x) - quotient * static_cast<Bits>(y) : quotient;
                },
                d.ReadExtended(1, type), d.ReadExtended(2, type));
          }));
}

Value Extreme(Decoder& d, Type type, Value a, Value b, bool maximum) {
  return WithInteger(type, [&]<class T>(T) {
    return maximum ? d.Fast([](T x, T y) { return x > y ? x : y; }, a, b)
                   : d.Fast([](T x, T y) { return x < y ? x : y; }, a, b);
  });
}

template <bool kMaximum>
void DecodeExtreme(Decoder& d) {
  const bool relu = d.Take("relu");
  if (relu) d.RequireTarget(90);
  const auto choose = [&](Type type, Value a, Value b) {
    d.Require(!relu || type == kS32);
    const Value result = Extreme(d, type, a, b, kMaximum);
    return relu ? Extreme(d, type, result, d.Constant(0), true) : result;
  };
  if (DecodeIntegerPair(d, choose)) return;
  const Type type = TakeIntegerType(d);
  d.Write(0, type, choose(type, d.ReadExtended(1, type), d.ReadExtended(2, type)));
}

template <bool kAbsolute>
void DecodeNegate(Decoder& d) {
  const Type type = TakeIntegerType(d);
  const Value a = d.ReadExtended(1, type);
  const Value negated = Subtract(d, type, d.Constant(0, a.width), a);
  d.Write(0, type, kAbsolute ? Extreme(d, type, a, negated, true) : negated);
}

void DecodeAbsoluteDifference(Decoder& d) {
  const Type type = TakeIntegerType(d);
  const Value a = d.ReadExtended(1, type);
  const Value b = d.ReadExtended(2, type);
  const Value difference = Subtract(d, type, Extreme(d, type, a, b, true), Extreme(d, type, a, b, false));
  d.Write(0, type, Add(d, type, difference, d.Read(3, type)));
}

// dp4a has four bytes in its first operand and dp2a two halves; both have bytes in the second.
template <int kTerms>
void DecodeDotProduct(Decoder& d) {
  const int first_byte = kTerms == 2 ? 2 * d.RequireOneOf({"lo", "hi"}) : 0;
  const Value a_signed = d.Constant(d.TakeType().is_signed() ? 1 : 0);
  const Value b_signed = d.Constant(d.TakeType().is_signed() ? 1 : 0);
  const Value dot = d.Map(
      [](uint32_t a, uint32_t b, uint32_t sign_a, uint32_t sign_b, int32_t first) {
        const auto field = [](uint32_t x, int index, int bits, uint32_t is_signed) {
          const uint32_t top = x << (32 - bits * (index + 1));
          return is_signed != 0 ? static_cast<uint32_t>(static_cast<int32_t>(top) >> (32 - bits)) : top >> (32 - bits);
        };
        uint32_t sum = 0;
        for (int i = 0; i < kTerms; ++i) sum += field(a, i, 32 / kTerms, sign_a) * field(b, first + i, 8, sign_b);
        return sum;
      },
      d.Read(1, kU32), d.Read(2, kU32), a_signed, b_signed, d.Constant(first_byte));
  d.Write(0, kU32, Add(d, kU32, dot, d.Read(3, kU32)));
}

}  // namespace

void AddIntegerOpcodes(Opcodes& opcodes) {
  opcodes.insert({
      {"add", DecodeAdd<false, false>},
      {"addc", DecodeAdd<false, true>},
      {"sub", DecodeAdd<true, false>},
      {"subc", DecodeAdd<true, true>},
      {"mul", DecodeMultiply<Product>},
      {"mul24", DecodeMultiply<Product24>},
      {"mad", DecodeMultiplyAdd<Product, false>},
      {"madc", DecodeMultiplyAdd<Product, true>},
      {"mad24", DecodeMultiplyAdd<Product24, false>},
      {"div", DecodeDivide<false>},
      {"rem", DecodeDivide<true>},
      {"min", DecodeExtreme<false>},
      {"max", DecodeExtreme<true>},
      {"neg", DecodeNegate<false>},
      {"abs", DecodeNegate<true>},
      {"sad", DecodeAbsoluteDifference},
      {"dp4a", DecodeDotProduct<4>},
      {"dp2a", DecodeDotProduct<2>},
  });
}

}  // namespace mydev::sim
