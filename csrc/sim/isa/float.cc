// Float arithmetic. Approximate instructions give the host's result, which is within their error bounds.
#include "csrc/sim/isa/float.h"

#include <algorithm>
#include <cmath>

#include "csrc/sim/isa/integer.h"

namespace mydev::sim {
namespace {

using Inputs = std::array<Value, 3>;

Type TakeFloatType(Decoder& d) {
  const Type type = d.TakeType();
  d.Require(type.kind == Type::kFloat || type.is_16_bit_float());
  return type;
}

// The targets from which an instruction exists for f16 and for bf16.
struct Targets {
  int half;
  int bfloat;
};
constexpr int kNever = 0;
constexpr Targets kNoHalves{kNever, kNever};

// Emits `compute` for each element, with all that the modifiers ask for before and after it.
template <class Compute>
void DecodeArithmetic(Decoder& d, int arity, Targets targets, Compute compute) {
  const Type type = TakeFloatType(d);
  d.Require(d.operand_count() <= arity + size_t{1});
  if (type.is_16_bit_float()) {
    d.Require(targets.half != kNever);
    d.RequireTarget(type.kind == Type::kHalf ? targets.half : targets.bfloat);
  }
  const auto rounding = static_cast<Rounding>(std::max(0, d.TakeOneOf({"rn", "rz", "rm", "rp"})));
  const bool ftz = d.Take("ftz");
  const bool saturate = d.Take("sat");
  const bool relu = d.Take("relu");
  if (relu) d.RequireTarget(80);

  std::array<Value, 2> results;
  for (int half = 0; half < (type.packed ? 2 : 1); ++half) {
    Inputs inputs;
    for (int i = 0; i < arity; ++i) {
      inputs[i] = Widen(d, d.Read(i + 1, type), type, half, ftz);
      // f32 has room for a sum or a product of halves to round twice harmlessly, but not for an fma.
      if (arity == 3 && type.is_16_bit_float()) inputs[i] = d.Fast([](float x) { return double{x}; }, inputs[i]);
    }
    if (rounding != kNearestEven) SetRounding(d, rounding);
    Value result = compute(inputs);
    if (rounding != kNearestEven) SetRounding(d, kNearestEven);
    result = Clamp(d, result, saturate, relu);
    if (type.is_16_bit_float()) result = Narrow(d, result, type, rounding, false);
    results[half] = ftz ? Flush(d, result, type) : result;
  }
  d.Write(0, type, type.packed ? PackPair(d, results[0], results[1], 16) : results[0]);
}

template <class Operation>
void DecodeBinary(Decoder& d) {
  DecodeArithmetic(d, 2, {53, 90}, [&](const Inputs& in) {
    return WithFloat(in[0],
                     [&]<class T>(T) { return d.Fast([](T a, T b) { return Operation()(a, b); }, in[0], in[1]); });
  });
}

void DecodeFusedMultiplyAdd(Decoder& d) {
  DecodeArithmetic(d, 3, {53, 80}, [&](const Inputs& in) {
    return WithFloat(in[0], [&]<class T>(T) {
      return d.Fast([](T a, T b, T c) { return std::fma(a, b, c); }, in[0], in[1], in[2]);
    });
  });
}

Value Divide(Decoder& d, Value dividend, Value divisor) {
  return WithFloat(divisor, [&]<class T>(T) { return d.Fast([](T a, T b) { return a / b; }, dividend, divisor); });
}

Value Reciprocal(Decoder& d, Value value) {
  return Divide(
      d,
      d.Constant(value.width == Width::k64 ? std::bit_cast<uint64_t>(1.0) : std::bit_cast<uint32_t>(1.0F), value.width),
      value);
}

Value SquareRoot(Decoder& d, Value value) {
  return WithFloat(value, [&]<class T>(T) { return d.Fast([](T a) { return std::sqrt(a); }, value); });
}

void DecodeDivide(Decoder& d) {
  const bool approximate = d.TakeOneOf({"approx", "full"}) == 0;
  DecodeArithmetic(d, 2, kNoHalves, [&](const Inputs& in) {
    if (!approximate) return Divide(d, in[0], in[1]);
    // div.approx multiplies by a reciprocal, which is zero for a huge divisor.
    d.Require(in[0].width == Width::k32);
    return d.Fast([](float a, float b) { return a / (std::abs(b) > 0x1p126F ? b * INFINITY : b); }, in[0], in[1]);
  });
}

// All that the .approx.ftz.f64 instructions read and write of a double: its upper word, flushed.
Value UpperWord(Decoder& d, Value value) {
  return d.Map([](uint64_t x) { return (x >> 52 & 0x7ff) == 0 ? x >> 63 << 63 : x >> 32 << 32; }, value);
}

template <bool kRoot, bool kReciprocal>
void DecodeRootOrReciprocal(Decoder& d) {
  const auto compute = [&](Value value) {
    if (kRoot) value = SquareRoot(d, value);
    return kReciprocal ? Reciprocal(d, value) : value;
  };
  if (d.Take("approx") && d.Take("f64")) {
    const Value value = d.Read(1, kF64);
    return d.Write(0, kF64, d.Take("ftz") ? UpperWord(d, compute(UpperWord(d, value))) : compute(value));
  }
  DecodeArithmetic(d, 1, kNoHalves, [&](const Inputs& in) { return compute(in[0]); });
}

template <class Function>
void DecodeApproximation(Decoder& d, Targets targets, Function function) {
  d.Require(d.Take("approx"));
  DecodeArithmetic(d, 1, targets, [&](const Inputs& in) {
    d.Require(in[0].width == Width::k32);
    return d.Map(function, in[0]);
  });
}

template <class T, bool kMaximum>
T Extreme(T a, T b) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  // Combining the bits of equal values orders -0 before +0.
  const T if_equal = std::bit_cast<T>(kMaximum ? std::bit_cast<Bits>(a) & std::bit_cast<Bits>(b)
                                               : std::bit_cast<Bits>(a) | std::bit_cast<Bits>(b));
  const T better = (kMaximum ? b > a : b < a) ? b : a;
  const T ordered = a == b ? if_equal : better;
  return std::isnan(a) ? b : ordered;
}

template <bool kMaximum>
void DecodeFloatExtreme(Decoder& d) {
  const bool keeps_nan = d.Take("NaN");
  const bool xor_sign = d.Take("xorsign") && d.Take("abs");
  if (keeps_nan) d.RequireTarget(80);
  if (xor_sign) d.RequireTarget(86);
  DecodeArithmetic(d, 2, {80, 80}, [&](const Inputs& in) {
    d.Require(in[0].width == Width::k32 || !(keeps_nan || xor_sign));
    Value result = xor_sign ? d.Map(
                                  [](float a, float b) {
                                    return std::copysign(Extreme<float, kMaximum>(std::abs(a), std::abs(b)),
                                                         std::signbit(a) != std::signbit(b) ? -1.0F : 1.0F);
                                  },
                                  in[0], in[1])
                            : WithFloat(in[0], [&]<class T>(T) {
                                return d.Fast([](T a, T b) { return Extreme<T, kMaximum>(a, b); }, in[0], in[1]);
                              });
    if (keeps_nan)
      result = d.Fast([](float r, float a, float b) { return std::isunordered(a, b) ? NAN : r; }, result, in[0], in[1]);
    return result;
  });
}

template <bool kAbsolute>
void DecodeSignChange(Decoder& d) {
  DecodeArithmetic(d, 1, {53, 80}, [&](const Inputs& in) {
    const uint64_t sign = uint64_t{1} << (in[0].width == Width::k64 ? 63 : 31);
    return Logic(d, kAbsolute ? kAnd : kXor, in[0], d.Constant(kAbsolute ? sign - 1 : sign, in[0].width));
  });
}

void DecodeCopySign(Decoder& d) {
  DecodeArithmetic(d, 2, kNoHalves, [&](const Inputs& in) {
    return WithFloat(in[0], [&]<class T>(T) {
      return d.Map([](T sign, T magnitude) { return std::copysign(magnitude, sign); }, in[0], in[1]);
    });
  });
}

void DecodeTest(Decoder& d) {
  const Value test = d.Constant(d.RequireOneOf({"finite", "infinite", "number", "notanumber", "normal", "subnormal"}));
  const Type type = d.TakeType();
  d.Require(type.kind == Type::kFloat);
  const Value value = d.Read(1, type);
  d.Write(0, kPred, WithFloat(value, [&]<class T>(T) {
            return d.Map(
                [](T x, uint32_t which) -> bool {
                  // PTX counts zero as normal.
                  return std::array{std::isfinite(x),
                                    std::isinf(x),
                                    !std::isnan(x),
                                    std::isnan(x),
                                    std::isnormal(x) || x == 0,
                                    std::fpclassify(x) == FP_SUBNORMAL}[which];
                },
                value, test);
          }));
}

}  // namespace

void AddFloatOpcodes(Opcodes& opcodes) {
  opcodes.insert({
      {"add", DecodeBinary<std::plus<>>},
      {"sub", DecodeBinary<std::minus<>>},
      {"mul", DecodeBinary<std::multiplies<>>},
      {"fma", DecodeFusedMultiplyAdd},
      {"mad", DecodeFusedMultiplyAdd},
      {"div", DecodeDivide},
      {"rcp", DecodeRootOrReciprocal<false, true>},
      {"sqrt", DecodeRootOrReciprocal<true, false>},
      {"rsqrt", DecodeRootOrReciprocal<true, true>},
      {"sin", [](Decoder& d) { DecodeApproximation(d, kNoHalves, [](float x) { return std::sin(x); }); }},
      {"cos", [](Decoder& d) { DecodeApproximation(d, kNoHalves, [](float x) { return std::cos(x); }); }},
      {"lg2", [](Decoder& d) { DecodeApproximation(d, kNoHalves, [](float x) { return std::log2(x); }); }},
      {"ex2", [](Decoder& d) { DecodeApproximation(d, {75, 90}, [](float x) { return std::exp2(x); }); }},
      {"tanh", [](Decoder& d) { DecodeApproximation(d, {75, 90}, [](float x) { return std::tanh(x); }); }},
      {"min", DecodeFloatExtreme<false>},
      {"max", DecodeFloatExtreme<true>},
      {"neg", DecodeSignChange<false>},
      {"abs", DecodeSignChange<true>},
      {"copysign", DecodeCopySign},
      {"testp", DecodeTest},
  });
}

}  // namespace mydev::sim
