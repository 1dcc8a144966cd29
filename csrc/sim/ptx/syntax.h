// The syntax tree of a PTX module. Its string views point into the module's text.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "csrc/sim/error.h"

namespace mydev::sim {

struct Type {
  enum Kind : uint8_t { kBits, kUnsigned, kSigned, kFloat, kHalf, kBfloat, kTf32, kE4m3, kE5m2, kPred };

  bool is_integer() const { return kind <= kSigned; }
  bool is_signed() const { return kind == kSigned; }
  bool is_16_bit_float() const { return kind == kHalf || kind == kBfloat; }
  int bits() const { return bytes * 8; }
  bool operator==(const Type&) const = default;

  Kind kind = kBits;
  uint8_t bytes = 4;    // Of the whole value, both halves if it is packed.
  bool packed = false;  // An x2 type.
};

inline constexpr Type kPred{Type::kPred, 0};
inline constexpr Type kU32{Type::kUnsigned, 4};
inline constexpr Type kS32{Type::kSigned, 4};
inline constexpr Type kU64{Type::kUnsigned, 8};
inline constexpr Type kF32{Type::kFloat, 4};
inline constexpr Type kF64{Type::kFloat, 8};

enum class Space : uint8_t { kGeneric, kGlobal, kConst, kShared, kLocal, kParam, kReg };

// Both take a name without its leading dot.
std::optional<Type> ParseType(std::string_view name);
std::optional<Space> ParseSpace(std::string_view name);

struct Operand {
  enum Form : uint8_t { kName, kInteger, kFloat32, kFloat64, kAddress, kList, kPair, kElement, kNegative };

  bool is_literal() const { return form == kInteger || form == kFloat32 || form == kFloat64; }

  Form form = kName;
  bool negated = false;
  std::string_view name;       // Of a kName or a -name, or the base of a kAddress or of an array[element].
  uint64_t bits = 0;           // A literal's value, or the offset added to `name`.
  std::vector<Operand> items;  // Of {a, b}, (a, b), a|b, array[a] or [name, {a, b}].
};

// The bits of a literal when it is used as a value of `type`.
uint64_t LiteralBits(const Operand& literal, Type type);

struct Variable {
  uint64_t bytes() const { return elements * type.bytes; }

  std::string_view name;
  Space space = Space::kReg;
  Type type;
  uint32_t alignment = 1;
  uint64_t elements = 1;        // 0 for an array of unstated size.
  uint32_t register_range = 0;  // The N of %r<N>.
  int line = 0;
  std::vector<Operand> initializer;
};

struct Location {
  int ptx_line = 0;
  int source_file = 0;
  int source_line = 0;
  // Both index the module's call sites, or are -1: where the compiler inlined this line, and where the decoder inlined
  // its PTX function.
  int inlined_at = -1;
  int called_from = -1;
};

struct Statement {
  enum Kind : uint8_t { kInstruction, kLabel, kDeclaration, kOpenScope, kCloseScope, kBranchTargets };

  Kind kind = kInstruction;
  bool guard_negated = false;
  Location location;
  std::string_view text;  // The opcode with its modifiers, or the label.
  std::string_view guard;
  std::vector<Operand> operands;  // For kOpenScope, the labels that the scope defines.
  size_t variable = 0;            // For kDeclaration, an index into Function::variables.
};

struct Function {
  bool is_defined() const { return !body.empty() || refusal; }

  std::string_view name;
  bool is_kernel = false;
  int line = 0;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  std::vector<Variable> variables;
  std::vector<Statement> body;             // Empty for a prototype.
  std::vector<uint32_t> max_threads;       // .maxntid
  std::vector<uint32_t> required_threads;  // .reqntid
  uint32_t max_registers = 0;              // .maxnreg
  std::vector<uint32_t> required_cluster;  // .reqnctapercluster
  uint32_t max_cluster_blocks = 0;         // .maxclusterrank
  bool needs_cluster = false;              // .explicitcluster
  std::optional<Error> refusal;            // Why it could not be parsed, which matters only if it is used.
};

struct ModuleSyntax {
  int version = 0;            // 90 for 9.0.
  int target = 0;             // 80 for sm_80.
  char target_suffix = '\0';  // The 'a' of sm_90a, which runs on no other card, or the 'f' of a family.
  std::vector<Variable> variables;
  std::vector<Function> functions;
  std::map<int, std::string_view> files;
  std::shared_ptr<std::vector<Location>> call_sites = std::make_shared<std::vector<Location>>();
};

// What a pointer to a function holds. Calls are inlined, so it only has to tell functions apart.
inline uint64_t FunctionAddress(std::string_view name) {
  return (std::hash<std::string_view>()(name) | uint64_t{1} << 63) & ~uint64_t{15};
}

ModuleSyntax ParseModule(std::string_view text);

template <class... Pieces>
[[noreturn]] void FailAtLine(int line, const Pieces&... pieces) {
  Fail(CUDA_ERROR_INVALID_PTX, "PTX line ", line, ": ", pieces...);
}

}  // namespace mydev::sim
