// Decodes one kernel. Each opcode has a function that takes the modifiers it knows, reads its operands and emits
// steps; a modifier that nobody takes makes the instruction unknown.
#pragma once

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
using Opcodes = std::unordered_map<std::string_view, void (*)(Decoder&)>;

void AddAtomicOpcodes(Opcodes& opcodes);
void AddBitOpcodes(Opcodes& opcodes);
void AddCompareOpcodes(Opcodes& opcodes);
void AddControlOpcodes(Opcodes& opcodes);
void AddConvertOpcodes(Opcodes& opcodes);
void AddFloatOpcodes(Opcodes& opcodes);  // Those with a float type; they are looked up first.
void AddIntegerOpcodes(Opcodes& opcodes);
void AddMatrixOpcodes(Opcodes& opcodes);
void AddMemoryOpcodes(Opcodes& opcodes);
void AddMoveOpcodes(Opcodes& opcodes);
void AddWarpOpcodes(Opcodes& opcodes);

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
  Type TakeType();
  Space TakeSpace();
  void RequireTarget(int target);
  void Require(bool condition) const;

  // Operands.
  size_t operand_count() const { return statement_->operands.size(); }
  const Operand& operand(size_t index) const;
  // The `count` operands of a {list}; a lone operand counts as a list of one.
  std::span<const Operand> List(size_t index, size_t count) const;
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
  const Symbol& Find(std::string_view name);
  Value AddressOf(const Symbol& symbol, Width width);
  Value CarryFlag();

  // Control.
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
  };

  // Emits a function whose parameters are in the innermost scope, and closes that scope.
  void Inline(const Function& function);
  void DecodeInstruction(const Statement& statement);
  void OpenScope();
  void CloseScope();
  Symbol Declare(const Variable& variable);
  void DeclareInScope(const Variable& variable);
  const Symbol* TryFind(std::string_view name);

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
