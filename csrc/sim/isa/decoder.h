// Decodes one kernel. Each opcode has a function that takes the modifiers it knows, reads its operands and emits
// steps; a modifier that nobody takes makes the instruction unknown.
#pragma once

#include <climits>
#include <deque>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "csrc/sim/isa/emitter.h"
#include "csrc/sim/ptx/syntax.h"

namespace mydev::sim {

class Decoder;
// A key may include the first modifiers, as "cp.async.bulk" does; it then comes before the plain opcode.
using Opcodes = std::unordered_map<std::string_view, void (*)(Decoder&)>;

void AddAtomicOpcodes(Opcodes& opcodes);
void AddBitOpcodes(Opcodes& opcodes);
void AddCompareOpcodes(Opcodes& opcodes);
void AddControlOpcodes(Opcodes& opcodes);
void AddConvertOpcodes(Opcodes& opcodes);
void AddFloatOpcodes(Opcodes& opcodes);  // Those with a float type; they are looked up first.
void AddHintOpcodes(Opcodes& opcodes);
void AddIntegerOpcodes(Opcodes& opcodes);
void AddMemoryOpcodes(Opcodes& opcodes);
void AddMoveOpcodes(Opcodes& opcodes);
void AddVideoOpcodes(Opcodes& opcodes);
void AddWarpOpcodes(Opcodes& opcodes);
// In ../async.
void AddBulkCopyOpcodes(Opcodes& opcodes);
void AddClusterOpcodes(Opcodes& opcodes);
void AddMbarrierOpcodes(Opcodes& opcodes);
void AddProxyOpcodes(Opcodes& opcodes);
// In ../matrix.
void AddMatrixCopyOpcodes(Opcodes& opcodes);
void AddMmaOpcodes(Opcodes& opcodes);
void AddWgmmaOpcodes(Opcodes& opcodes);
void AddWmmaOpcodes(Opcodes& opcodes);

// For each register that may hold a result of wgmma, a hidden one with the number of the group that computes it.
using ProductGroups = std::unordered_map<std::string_view, Value>;
// In ../matrix/accumulators.cc, for strict mode.
ProductGroups FindAccumulators(Decoder& decoder, const Function& function);
void WatchAccumulators(Decoder& decoder, const Statement& statement, const ProductGroups& groups);

// In special_registers.cc.
std::optional<Value> ReadSpecialRegister(Decoder& decoder, std::string_view name);
// In system_calls.cc. Returns false if `name` is no function of the device runtime.
bool EmitSystemCall(Decoder& decoder, std::string_view name, const Operand& results, const Operand& arguments);

struct Symbol {
  enum Kind : uint8_t { kRegister, kVariable, kDynamicShared, kLabel, kBranchTargets };

  Kind kind = kRegister;
  Space space = Space::kReg;
  Value value;
  uint64_t address = 0;  // Within `space`; or the label.
  const Statement* targets = nullptr;
  const Variable* variable = nullptr;
};

struct ModuleContext {
  const ModuleSyntax* syntax = nullptr;
  // The .global and .const variables, those declared inside functions too.
  std::unordered_map<const Variable*, uint64_t> addresses;
  bool strict = false;
};

Kernel DecodeKernel(const ModuleContext& module, const Function& function);

class Decoder : public Emitter {
 public:
  Decoder(const ModuleContext& module, Kernel& kernel) : Emitter(kernel), module_(module) {}

  void Decode(const Function& function);

  // Modifiers.
  bool Take(std::string_view modifier);
  // The index of the choice that was present, or -1.
  int TakeOneOf(std::initializer_list<std::string_view> choices);
  int RequireOneOf(std::initializer_list<std::string_view> choices);
  // The first modifier that `parse` gives a value for.
  template <class T>
  T TakeParsed(std::optional<T> (*parse)(std::string_view)) {
    for (const std::string_view modifier : modifiers_) {
      if (const std::optional<T> parsed = parse(modifier)) {
        Take(modifier);
        return *parsed;
      }
    }
    RejectAsUnknown();
  }
  Type TakeType() { return TakeParsed(ParseType); }
  Space TakeSpace();
  void RequireTarget(int target);
  // For an instruction of sm_90a and of later targets with a suffix, up to `last`.
  void RequireSpecificTarget(int last = INT_MAX);
  void Require(bool condition) const {
    if (!condition) RejectAsUnknown();
  }

  // Operands.
  size_t operand_count() const { return statement_->operands.size(); }
  const Operand& operand(size_t index) const;
  // The `count` operands of a {list}; a lone operand counts as a list of one.
  std::span<const Operand> List(size_t index, size_t count) const;
  // An integer literal from `least` to `most`.
  int64_t Immediate(size_t index, int64_t least, int64_t most) const;
  Value Read(const Operand& operand, Type type);
  Value Read(size_t index, Type type) { return Read(operand(index), type); }
  // Also extends an 8- or 16-bit integer to 32 bits.
  Value ReadExtended(size_t index, Type type);
  // `value` must be the last use of a temporary, and extended to 32 bits if the register is wider than `type`.
  void Write(const Operand& operand, Type type, Value value);
  void Write(size_t index, Type type, Value value) { Write(operand(index), type, value); }
  // Writes the d of a first operand d|p, and returns the p.
  const Operand* WriteFirst(Type type, Value value);
  // The register itself if it has the width of `type`, or else a temporary to pass to Write.
  Value Destination(const Operand& operand, Type type);
  const Symbol* TryFind(std::string_view name);
  const Symbol& Find(std::string_view name);
  Value AddressOf(const Symbol& symbol, Width width);
  Value CarryFlag();

  // Control.
  const ModuleSyntax& syntax() const { return *module_.syntax; }
  bool in_called_function() const { return frames_.size() > 1; }
  void Call(std::string_view name, const Operand& results, const Operand& arguments);
  void Return();
  // Waits for the lanes in `members`, after which Warp::offered holds their `offer`.
  void Converge(Value members, Value offer, bool orders_memory = false);

  template <class... Pieces>
  [[noreturn]] void Reject(const Pieces&... pieces) const {
    FailAtLine(location_.ptx_line, pieces...);
  }

 private:
  struct Scope {
    std::unordered_map<std::string_view, Symbol> symbols;
    std::vector<const Variable*> register_ranges;
    uint32_t local_top = 0;
  };
  struct Frame {
    const Function* function;
    size_t first_scope;
    Label end;
    ProductGroups product_groups;
  };

  // Emits a function whose parameters are in the innermost scope, and closes that scope.
  void Inline(const Function& function);
  void DecodeInstruction(const Statement& statement);
  void OpenScope();
  void CloseScope();
  Symbol Declare(const Variable& variable);
  void DeclareInScope(const Variable& variable);
  Symbol Allocate(const Variable& variable);
  [[noreturn]] void RejectAsUnknown() const;

  const ModuleContext& module_;
  const Statement* statement_ = nullptr;
  std::vector<std::string_view> modifiers_;
  std::deque<Scope> scopes_;
  std::vector<Frame> frames_;
  std::unordered_map<std::string_view, Symbol> module_symbols_;
  std::unordered_map<const Variable*, uint32_t> shared_offsets_;
  std::array<std::optional<Value>, 2> dynamic_shared_base_;
  uint32_t dynamic_shared_alignment_ = 1;
  uint32_t local_top_ = 0;
  int call_site_ = -1;  // Of the function that is being inlined.
  std::optional<Value> carry_;
};

}  // namespace mydev::sim
