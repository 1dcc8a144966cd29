#include "csrc/sim/async/reduction.h"

#include <atomic>
#include <cmath>
#include <cstring>

#include "csrc/sim/isa/small_float.h"

namespace mydev::sim {
namespace {

float CombineFloats(Reduction::Operation operation, float old, float value) {
  if (operation == Reduction::kAdd) return old + value;
  return operation == Reduction::kMin ? std::fmin(old, value) : std::fmax(old, value);
}

template <class T>
T Combine(const Reduction& reduction, T old, T value) {
  const auto [operation, type] = reduction;
  if constexpr (sizeof(T) == 2) {
    return type.kind == Type::kHalf ? FloatToHalf(CombineFloats(operation, HalfToFloat(old), HalfToFloat(value)))
                                    : FloatToBfloat(CombineFloats(operation, BfloatToFloat(old), BfloatToFloat(value)));
  } else if (type.kind == Type::kFloat) {
    if constexpr (sizeof(T) == 8) {
      return std::bit_cast<T>(std::bit_cast<double>(old) + std::bit_cast<double>(value));
    } else {
      return std::bit_cast<T>(
          FlushSubnormal(FlushSubnormal(std::bit_cast<float>(old)) + FlushSubnormal(std::bit_cast<float>(value))));
    }
  }
  using Signed = std::make_signed_t<T>;
  const bool is_less = type.is_signed() ? static_cast<Signed>(value) < static_cast<Signed>(old) : value < old;
  switch (operation) {
    case Reduction::kAdd:
      return old + value;
    case Reduction::kMin:
      return is_less ? value : old;
    case Reduction::kMax:
      return is_less ? old : value;
    case Reduction::kIncrement:
      return old >= value ? 0 : old + 1;
    case Reduction::kDecrement:
      return old == 0 || old > value ? value : old - 1;
    case Reduction::kAnd:
      return old & value;
    case Reduction::kOr:
      return old | value;
    default:
      return old ^ value;
  }
}

template <class T>
void CombineAll(const Reduction& reduction, char* target, std::span<const char> source) {
  for (size_t at = 0; at < source.size(); at += sizeof(T)) {
    T value;
    std::memcpy(&value, &source[at], sizeof(T));
    const std::atomic_ref<T> element(*reinterpret_cast<T*>(target + at));
    T old = element.load(std::memory_order_relaxed);
    while (!element.compare_exchange_weak(old, Combine(reduction, old, value))) {
    }
  }
}

}  // namespace

Reduction::Operation Reduction::Take(Decoder& d) {
  return static_cast<Operation>(d.RequireOneOf({"add", "min", "max", "inc", "dec", "and", "or", "xor"}));
}

bool Reduction::SuitsType() const {
  if (operation == kNone) return true;
  if (type.is_16_bit_float()) return !type.packed && operation <= kMax;
  if (type.kind == Type::kFloat) return operation == kAdd;
  if (!type.is_integer() || type.bytes < 4) return false;
  if (operation == kIncrement || operation == kDecrement) return type == kU32;
  return operation >= kAnd || type.kind != Type::kBits;
}

void Reduction::Apply(char* target, std::span<const char> source) const {
  if (operation == kNone) {
    std::memcpy(target, source.data(), source.size());
  } else if (type.bytes == 2) {
    CombineAll<uint16_t>(*this, target, source);
  } else if (type.bytes == 4) {
    CombineAll<uint32_t>(*this, target, source);
  } else {
    CombineAll<uint64_t>(*this, target, source);
  }
}

}  // namespace mydev::sim
