// Logic, shifts and bit fields.
#include <algorithm>
#include <bit>
#include <functional>

#include "csrc/sim/isa/integer.h"

namespace mydev::sim {
namespace {

template <class T>
constexpr uint32_t kBitsIn = sizeof(T) * 8;

// `count` may be the full width or more.
template <class T>
T LowBits(uint32_t count) {
  return count >= kBitsIn<T> ? ~T{0} : (T{1} << count) - 1;
}

template <class Operation>
void CombinePredicates(Warp& warp, const Step& step) {
  const LaneMask value = Operation()(*warp.At<LaneMask>(step.slots[1]), *warp.At<LaneMask>(step.slots[2]));
  LaneMask& result = *warp.At<LaneMask>(step.slots[0]);
  result = (result & ~warp.active) | (value & warp.active);
}

template <class Operation>
Value Combine(Decoder& d, Value a, Value b) {
  if (a.width == Width::kPredicate) return d.Compute(CombinePredicates<Operation>, a.width, {a, b});
  if (a.width == Width::k64) return d.Fast([](uint64_t x, uint64_t y) { return Operation()(x, y); }, a, b);
  return d.Fast([](uint32_t x, uint32_t y) { return Operation()(x, y); }, a, b);
}

Type TakeWordType(Decoder& d, int smallest_bytes = 4) {
  const Type type = d.TakeType();
  d.Require(type.is_integer() && type.bytes >= smallest_bytes);
  return type;
}

template <LogicOperation kOperation>
void DecodeLogic(Decoder& d) {
  const Type type = d.TakeType();
  d.Write(0, type, Logic(d, kOperation, d.Read(1, type), d.Read(2, type)));
}

void DecodeNot(Decoder& d) {
  const Type type = d.TakeType();
  d.Write(0, type, Combine<std::bit_xor<>>(d, d.Read(1, type), d.Constant(UINT64_MAX, WidthOf(type))));
}

void DecodeLogicalNot(Decoder& d) {
  const Type type = TakeWordType(d, 2);
  d.Write(0, type,
          WithBits(type, [&]<class T>(T) { return d.Map([](T x) -> T { return x == 0; }, d.ReadExtended(1, type)); }));
}

void DecodeLookupTable(Decoder& d) {
  d.Require(d.Take("b32"));
  d.Write(0, kU32,
          d.Fast(
              [](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
                uint32_t result = 0;
                for (int i = 0; i < 8; ++i)
                  result |= ((i & 4) != 0 ? a : ~a) & ((i & 2) != 0 ? b : ~b) & ((i & 1) != 0 ? c : ~c) &
                            (0 - (table >> i & 1));
                return result;
              },
              d.Read(1, kU32), d.Read(2, kU32), d.Read(3, kU32), d.Read(4, kU32)));
}

void DecodeShiftLeft(Decoder& d) {
  const Type type = TakeWordType(d, 2);
  d.Write(0, type, WithBits(type, [&]<class T>(T) {
            return d.Fast([](T x, uint32_t n) -> T { return (x << (T{n} % kBitsIn<T>)) & (0 - T{n < kBitsIn<T>}); },
                          d.Read(1, type), d.Read(2, kU32));
          }));
}

void DecodeShiftRight(Decoder& d) {
  const Type type = TakeWordType(d, 2);
  d.Write(0, type, WithInteger(type, [&]<class T>(T) {
            return d.Fast(
                [](T x, uint32_t n) -> T {
                  const T shifted = x >> static_cast<T>(n < kBitsIn<T> ? n : kBitsIn<T> - 1);
                  return std::is_signed_v<T> || n < kBitsIn<T> ? shifted : 0;
                },
                d.ReadExtended(1, type), d.Read(2, kU32));
          }));
}

// An operand that .clamp limits to 32 and .wrap takes modulo 32.
Value ReadBitCount(Decoder& d, int index, bool clamp) {
  const Value count = d.Read(index, kU32);
  return clamp ? d.Map([](uint32_t n) { return std::min(n, 32U); }, count)
               : Combine<std::bit_and<>>(d, count, d.Constant(31));
}

bool TakeClamp(Decoder& d) { return d.RequireOneOf({"clamp", "wrap"}) == 0; }

void DecodeFunnelShift(Decoder& d) {
  d.Require(d.Take("b32"));
  const bool left = d.RequireOneOf({"l", "r"}) == 0;
  Value count = ReadBitCount(d, 3, TakeClamp(d));
  if (left) count = d.Fast([](uint32_t n) { return 32 - n; }, count);
  d.Write(0, kU32,
          d.Fast([](uint32_t low, uint32_t high,
                    uint32_t n) { return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> uint64_t{n & 63}); },
                 d.Read(1, kU32), d.Read(2, kU32), count));
}

void DecodeMask(Decoder& d) {
  d.Require(d.Take("b32"));
  const bool clamp = TakeClamp(d);
  d.Write(
      0, kU32,
      d.Map([](uint32_t first, uint32_t count) { return LowBits<uint32_t>(first + count) & ~LowBits<uint32_t>(first); },
            ReadBitCount(d, 1, clamp), ReadBitCount(d, 2, clamp)));
}

Value ExtractField(Decoder& d, Type type, Value source, Value position, Value length) {
  return WithInteger(type, [&]<class T>(T) {
    using Bits = std::make_unsigned_t<T>;
    return d.Map(
        [](T x, uint8_t first, uint8_t count) -> Bits {
          if (count == 0) return 0;
          const Bits mask = LowBits<Bits>(count);
          const Bits field = first >= kBitsIn<T> && !std::is_signed_v<T>
                                 ? 0
                                 : static_cast<Bits>(x >> std::min<uint32_t>(first, kBitsIn<T> - 1)) & mask;
          return std::is_signed_v<T> && field > mask / 2 ? field | ~mask : field;
        },
        source, position, length);
  });
}

void DecodeExtract(Decoder& d) {
  const Type type = TakeWordType(d);
  d.Write(0, type, ExtractField(d, type, d.Read(1, type), d.Read(2, kU32), d.Read(3, kU32)));
}

void DecodeExtend(Decoder& d) {
  const Type type = TakeWordType(d);
  d.Write(0, type, ExtractField(d, type, d.Read(1, type), d.Constant(0), ReadBitCount(d, 2, TakeClamp(d))));
}

void DecodeInsert(Decoder& d) {
  const Type type = TakeWordType(d);
  d.Write(0, type, WithBits(type, [&]<class T>(T) {
            return d.Map(
                [](T field, T into, uint8_t first, uint8_t count) -> T {
                  const T mask = LowBits<T>(first + count) & ~LowBits<T>(first);
                  return (into & ~mask) | (field << (first % kBitsIn<T>)&mask);
                },
                d.Read(1, type), d.Read(2, type), d.Read(3, kU32), d.Read(4, kU32));
          }));
}

void DecodePermute(Decoder& d) {
  // The selectors that each named mode uses for the four values of the control's low two bits.
  constexpr std::array<uint64_t, 6> kModes = {0x6543'5432'4321'3210, 0x0123'7012'6701'5670, 0x3333'2222'1111'0000,
                                              0x3333'3222'3211'3210, 0x3210'2210'1110'0000, 0x3232'1010'3232'1010};
  d.Require(d.Take("b32"));
  Value control = d.Read(3, kU32);
  if (const int mode = d.TakeOneOf({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"}); mode >= 0) {
    control = d.Map([](uint64_t table, uint32_t c) { return static_cast<uint32_t>(table >> (c % 4 * 16)); },
                    d.Constant(kModes[mode], Width::k64), control);
  }
  d.Write(0, kU32,
          d.Fast(
              [](uint32_t a, uint32_t b, uint32_t selectors) {
                uint32_t result = 0;
                for (int i = 0; i < 4; ++i) {
                  const uint32_t selector = selectors >> (4 * i);
                  const uint32_t byte = ((selector & 4) != 0 ? b : a) >> (selector % 4 * 8) & 0xff;
                  result |= ((selector & 8) != 0 ? (byte >> 7) * 0xff : byte) << (8 * i);
                }
                return result;
              },
              d.Read(1, kU32), d.Read(2, kU32), control));
}

void DecodeReverse(Decoder& d) {
  const Type type = TakeWordType(d);
  d.Write(0, type, WithBits(type, [&]<class T>(T) {
            return d.Map(
                [](T x) {
                  for (uint32_t half = 1; half < kBitsIn<T>; half *= 2) {
                    const T low_halves = ~T{0} / ((T{1} << half) + 1);
                    x = (x & low_halves) << half | (x >> half & low_halves);
                  }
                  return x;
                },
                d.Read(1, type));
          }));
}

template <bool kLeadingZeros>
void DecodeCount(Decoder& d) {
  const Type type = TakeWordType(d);
  d.Write(0, kU32, WithBits(type, [&]<class T>(T) {
            return d.Map([](T x) { return kLeadingZeros ? std::countl_zero(x) : std::popcount(x); }, d.Read(1, type));
          }));
}

void DecodeFindHighest(Decoder& d) {
  const Value as_shift = d.Constant(d.Take("shiftamt") ? 1 : 0);
  const Type type = TakeWordType(d);
  d.Write(0, kU32, WithInteger(type, [&]<class T>(T) {
            return d.Map(
                [](T x, uint32_t wants_shift) -> uint32_t {
                  const auto bits = static_cast<std::make_unsigned_t<T>>(std::cmp_less(x, 0) ? ~x : x);
                  if (bits == 0) return UINT32_MAX;
                  return wants_shift != 0 ? std::countl_zero(bits) : std::bit_width(bits) - 1;
                },
                d.Read(1, type), as_shift);
          }));
}

void DecodeFindNthSet(Decoder& d) {
  d.Require(d.Take("b32"));
  d.Write(0, kU32,
          d.Map(
              [](uint32_t mask, uint32_t base, int32_t offset) -> uint32_t {
                if (offset == 0) return base < 32 && (mask >> base & 1) != 0 ? base : UINT32_MAX;
                const int direction = offset > 0 ? 1 : -1;
                for (uint32_t bit = base; bit < 32; bit += direction) {
                  if ((mask >> bit & 1) != 0) offset -= direction;
                  if (offset == 0) return bit;
                }
                return UINT32_MAX;
              },
              d.Read(1, kU32), d.Read(2, kU32), d.Read(3, kS32)));
}

}  // namespace

Value Logic(Decoder& d, LogicOperation operation, Value a, Value b) {
  if (operation == kAnd) return Combine<std::bit_and<>>(d, a, b);
  return operation == kOr ? Combine<std::bit_or<>>(d, a, b) : Combine<std::bit_xor<>>(d, a, b);
}

void AddBitOpcodes(Opcodes& opcodes) {
  opcodes.insert({
      {"and", DecodeLogic<kAnd>}, {"or", DecodeLogic<kOr>},     {"xor", DecodeLogic<kXor>},
      {"not", DecodeNot},         {"cnot", DecodeLogicalNot},   {"lop3", DecodeLookupTable},
      {"shl", DecodeShiftLeft},   {"shr", DecodeShiftRight},    {"shf", DecodeFunnelShift},
      {"bmsk", DecodeMask},       {"bfe", DecodeExtract},       {"szext", DecodeExtend},
      {"bfi", DecodeInsert},      {"prmt", DecodePermute},      {"brev", DecodeReverse},
      {"clz", DecodeCount<true>}, {"popc", DecodeCount<false>}, {"bfind", DecodeFindHighest},
      {"fns", DecodeFindNthSet},
  });
}

}  // namespace mydev::sim
