#include "csrc/sim/ptx/syntax.h"

#include <bit>
#include <unordered_map>

namespace mydev::sim {

std::optional<Type> ParseType(std::string_view name) {
  static const auto& types = *new std::unordered_map<std::string_view, Type>{
      {"b8", {Type::kBits, 1}},
      {"b16", {Type::kBits, 2}},
      {"b32", {Type::kBits, 4}},
      {"b64", {Type::kBits, 8}},
      {"u8", {Type::kUnsigned, 1}},
      {"u16", {Type::kUnsigned, 2}},
      {"u32", kU32},
      {"u64", kU64},
      {"s8", {Type::kSigned, 1}},
      {"s16", {Type::kSigned, 2}},
      {"s32", kS32},
      {"s64", {Type::kSigned, 8}},
      {"f32", kF32},
      {"f64", kF64},
      {"f16", {Type::kHalf, 2}},
      {"f16x2", {Type::kHalf, 4, true}},
      {"bf16", {Type::kBfloat, 2}},
      {"bf16x2", {Type::kBfloat, 4, true}},
      {"tf32", {Type::kTf32, 4}},
      {"e4m3x2", {Type::kE4m3, 2, true}},
      {"e5m2x2", {Type::kE5m2, 2, true}},
      {"pred", kPred},
  };
  const auto found = types.find(name);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Space> ParseSpace(std::string_view name) {
  if (name == "global") return Space::kGlobal;
  if (name == "shared" || name == "shared::cta" || name == "shared::cluster") return Space::kShared;
  if (name == "param" || name == "param::entry" || name == "param::func") return Space::kParam;
  if (name == "local") return Space::kLocal;
  if (name == "const") return Space::kConst;
  if (name == "reg") return Space::kReg;
  return std::nullopt;
}

uint64_t LiteralBits(const Operand& literal, Type type) {
  if (type.kind != Type::kFloat || literal.form == (type == kF32 ? Operand::kFloat32 : Operand::kFloat64)) {
    return literal.bits;
  }
  auto value = std::bit_cast<double>(literal.bits);
  if (literal.form == Operand::kFloat32) value = std::bit_cast<float>(static_cast<uint32_t>(literal.bits));
  if (literal.form == Operand::kInteger) value = static_cast<double>(static_cast<int64_t>(literal.bits));
  return type == kF32 ? std::bit_cast<uint32_t>(static_cast<float>(value)) : std::bit_cast<uint64_t>(value);
}

}  // namespace mydev::sim
