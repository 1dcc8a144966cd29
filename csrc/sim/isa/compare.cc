// Comparison and selection.
#include <cmath>

#include "csrc/sim/isa/float.h"
#include "csrc/sim/isa/integer.h"

namespace mydev::sim {
namespace {

enum Relation : uint8_t { kEqual, kNotEqual, kLess, kLessEqual, kUnordered };

// Every comparison is a relation, with its operands swapped or its result negated or both.
struct Comparison {
  Relation relation;
  bool swapped;
  bool negated;
};

Comparison TakeComparison(Decoder& d, Type& type) {
  constexpr std::array<Comparison, 14> kComparisons = {{
      {kLess, false, false},
      {kLessEqual, false, false},
      {kLess, true, false},
      {kLessEqual, true, false},
      {kEqual, false, false},
      {kNotEqual, false, false},
      {kLessEqual, true, true},
      {kLess, true, true},
      {kLessEqual, false, true},
      {kLess, false, true},
      {kNotEqual, false, true},
      {kEqual, false, true},
      {kUnordered, false, true},
      {kUnordered, false, false},
  }};
  int index = d.TakeOneOf({"lt", "le", "gt", "ge", "eq", "ne", "ltu", "leu", "gtu", "geu", "equ", "neu", "num", "nan"});
  if (index < 0) {
    index = d.RequireOneOf({"lo", "ls", "hi", "hs"});
    type.kind = Type::kUnsigned;
  }
  d.Require(type.is_integer() ? index < 6 : type.kind == Type::kFloat || type.is_16_bit_float());
  if (type.kind == Type::kBfloat) d.RequireTarget(90);
  return kComparisons[index];
}

Value Compare(Decoder& d, Comparison comparison, Type type, int half, bool ftz) {
  const auto read = [&](int index) {
    return type.is_integer() ? d.ReadExtended(index, type) : Widen(d, d.Read(index, type), type, half, ftz);
  };
  const Value a = read(comparison.swapped ? 2 : 1);
  const Value b = read(comparison.swapped ? 1 : 2);
  const auto relate = [&]<class T>(T) {
    if (comparison.relation == kLess) return d.Fast([](T x, T y) { return x < y; }, a, b);
    if (comparison.relation == kLessEqual) return d.Fast([](T x, T y) { return x <= y; }, a, b);
    if (comparison.relation == kEqual) return d.Fast([](T x, T y) { return x == y; }, a, b);
    if constexpr (std::is_floating_point_v<T>) {
      if (comparison.relation == kUnordered) return d.Fast([](T x, T y) { return std::isunordered(x, y); }, a, b);
      return d.Fast([](T x, T y) { return std::islessgreater(x, y); }, a, b);
    } else {
      return d.Fast([](T x, T y) { return x != y; }, a, b);
    }
  };
  const Value result = type.is_integer() ? WithInteger(type, relate) : WithFloat(a, relate);
  return comparison.negated ? d.Not(result) : result;
}

// The comparison's result, and when `wants_second` its complement or, for packed types, that of the upper halves.
std::array<Value, 2> CompareAndCombine(Decoder& d, Type type, bool wants_second) {
  const Comparison comparison = TakeComparison(d, type);
  const bool ftz = d.Take("ftz");
  std::array<Value, 2> results = {Compare(d, comparison, type, 0, ftz)};
  if (wants_second) results[1] = type.packed ? Compare(d, comparison, type, 1, ftz) : d.Not(results[0]);
  if (const int operation = d.TakeOneOf({"and", "or", "xor"}); operation >= 0) {
    for (int i = 0; i < (wants_second ? 2 : 1); ++i)
      results[i] = Logic(d, static_cast<LogicOperation>(operation), results[i], d.Read(3, kPred));
  }
  return results;
}

void DecodeSetPredicate(Decoder& d) {
  const bool is_pair = d.operand(0).form == Operand::kPair;
  if (is_pair) d.BranchOnGuard();  // The first result may be the guard.
  const auto [first, second] = CompareAndCombine(d, d.TakeType(), is_pair);
  if (const Operand* const other = d.WriteFirst(kPred, first)) d.Write(*other, kPred, second);
}

void DecodeSet(Decoder& d) {
  const Type result_type = d.TakeType();
  const Type type = d.TakeType();
  d.Require(result_type.bytes <= 4);
  uint32_t truth = UINT32_MAX;
  if (result_type == kF32) truth = std::bit_cast<uint32_t>(1.0F);
  if (result_type.kind == Type::kHalf) truth = FloatToHalf(1);
  if (result_type.kind == Type::kBfloat) truth = FloatToBfloat(1);
  const auto select = [&](Value predicate) { return d.Select(predicate, d.Constant(truth), d.Constant(0)); };
  const auto [first, second] = CompareAndCombine(d, type, type.packed);
  d.Write(0, result_type, type.packed ? PackPair(d, select(first), select(second), 16) : select(first));
}

void DecodeSelect(Decoder& d) {
  const Type type = d.TakeType();
  d.Require(type != kPred);
  d.Write(0, type, d.Select(d.Read(3, kPred), d.Read(1, type), d.Read(2, type)));
}

void DecodeSelectBySign(Decoder& d) {
  const Type type = d.TakeType();
  const Type sign_type = d.TakeType();
  d.Require(type != kPred && (sign_type == kS32 || sign_type == kF32));
  const Value sign = Widen(d, d.Read(3, sign_type), sign_type, 0, d.Take("ftz"));
  const Value first =
      sign_type == kF32 ? d.Map([](float x) { return x >= 0; }, sign) : d.Map([](int32_t x) { return x >= 0; }, sign);
  d.Write(0, type, d.Select(first, d.Read(1, type), d.Read(2, type)));
}

}  // namespace

void AddCompareOpcodes(Opcodes& opcodes) {
  opcodes.insert(
      {{"setp", DecodeSetPredicate}, {"set", DecodeSet}, {"selp", DecodeSelect}, {"slct", DecodeSelectBySign}});
}

}  // namespace mydev::sim
