// The decoder's access to the current instruction's modifiers and operands.
#include <algorithm>

#include "csrc/sim/isa/decoder.h"

namespace mydev::sim {
namespace {

template <class T>
void PlaceInCluster(Warp& warp, const Step& step) {
  const T address = *warp.At<T>(step.slots[1]) + warp.block->shared.base;
  SetLanes<T>(warp, step.slots[0], [=](int /*lane*/) { return address; });
}

}  // namespace

bool Decoder::Take(std::string_view modifier) {
  const auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

int Decoder::TakeOneOf(std::initializer_list<std::string_view> choices) {
  const auto* const found = std::ranges::find_if(choices, [&](std::string_view choice) { return Take(choice); });
  return found == choices.end() ? -1 : static_cast<int>(found - choices.begin());
}

int Decoder::RequireOneOf(std::initializer_list<std::string_view> choices) {
  const int index = TakeOneOf(choices);
  Require(index >= 0);
  return index;
}

Space Decoder::TakeSpace() {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Space> space = ParseSpace(modifier); space && space != Space::kReg) {
      if (modifier == "shared::cluster") RequireTarget(90);
      Take(modifier);
      return *space;
    }
  }
  return Space::kGeneric;
}

void Decoder::RejectAsUnknown() const { Reject("unknown instruction '", statement_->text, "'"); }

void Decoder::RequireSpecificTarget(int last) {
  if (kernel().target < 90 || kernel().target > last || syntax().target_suffix == '\0') {
    Reject("'", statement_->text, "' needs sm_90a, but the module targets sm_", kernel().target,
           std::string(syntax().target_suffix == '\0' ? 0 : 1, syntax().target_suffix));
  }
}

void Decoder::RequireTarget(int target) {
  if (kernel().target < target)
    Reject("'", statement_->text, "' needs sm_", target, ", but the module targets sm_", kernel().target);
}

const Operand& Decoder::operand(size_t index) const {
  if (index >= operand_count()) Reject("too few operands for '", statement_->text, "'");
  return statement_->operands[index];
}

std::span<const Operand> Decoder::List(size_t index, size_t count) const {
  const Operand& list = operand(index);
  const std::span<const Operand> items = list.form == Operand::kList ? std::span(list.items) : std::span(&list, 1);
  if (items.size() != count)
    Reject("operand ", index + 1, " of '", statement_->text, "' must have ", count, " elements");
  return items;
}

int64_t Decoder::Immediate(size_t index, int64_t least, int64_t most) const {
  const auto value = static_cast<int64_t>(operand(index).bits);
  if (operand(index).form != Operand::kInteger || value < least || value > most)
    Reject("operand ", index + 1, " of '", statement_->text, "' must be a number from ", least, " to ", most);
  return value;
}

const Symbol& Decoder::Find(std::string_view name) {
  const Symbol* const symbol = TryFind(name);
  if (symbol == nullptr) Reject("'", name, "' is not declared");
  return *symbol;
}

Value Decoder::AddressOf(const Symbol& symbol, Width width) {
  if (symbol.kind != Symbol::kVariable && symbol.kind != Symbol::kDynamicShared) Reject("a label has no address");
  std::optional<Value>& dynamic = dynamic_shared_base_[width == Width::k64 ? 1 : 0];
  if (symbol.kind == Symbol::kDynamicShared && !dynamic) dynamic = NewConstant(width);
  const Value address = symbol.kind == Symbol::kVariable ? Constant(symbol.address, width) : *dynamic;
  if (symbol.space != Space::kShared || kernel().target < 90) return address;
  return Compute(width == Width::k64 ? PlaceInCluster<uint64_t> : PlaceInCluster<uint32_t>, width, {address});
}

Value Decoder::CarryFlag() {
  if (!carry_) carry_ = NewRegister(Width::k32);
  return *carry_;
}

Value Decoder::Read(const Operand& operand, Type type) {
  const Width width = WidthOf(type);
  if (operand.is_literal() && type == kPred) return Constant(operand.bits != 0 ? kAllLanes : 0, width);
  if (operand.is_literal()) return Constant(LiteralBits(operand, type), width);
  if (operand.form == Operand::kElement && operand.items[0].form == Operand::kInteger) {
    const Symbol& array = Find(operand.name);
    if (array.kind == Symbol::kRegister || array.variable == nullptr) Reject("'", operand.name, "' is not an array");
    return Read({.name = operand.name, .bits = operand.items[0].bits * array.variable->type.bytes}, type);
  }
  if (operand.form != Operand::kName) Reject("expected a register or a number in '", statement_->text, "'");
  if (operand.name == "WARP_SZ") return Constant(kLanes, width);

  const Symbol* const symbol = TryFind(operand.name);
  const std::optional<Value> special = symbol == nullptr ? ReadSpecialRegister(*this, operand.name) : std::nullopt;
  Value value = special ? *special : (symbol != nullptr ? *symbol : Find(operand.name)).value;
  if (symbol != nullptr && symbol->kind != Symbol::kRegister) {
    value = AddressOf(*symbol, width == Width::k64 ? width : Width::k32);
  }
  if (value.width == Width::k64 && width == Width::k32) value = Resize(value, kU32, width);
  if (value.width != width) Reject("'", operand.name, "' has the wrong size for '", statement_->text, "'");
  if (width == Width::kPredicate) return operand.negated ? Not(value) : value;
  if (operand.bits == 0) return value;
  const Value offset = Constant(operand.bits, width);
  return width == Width::k64 ? Map([](uint64_t a, uint64_t b) { return a + b; }, value, offset)
                             : Map([](uint32_t a, uint32_t b) { return a + b; }, value, offset);
}

Value Decoder::ReadExtended(size_t index, Type type) { return Resize(Read(index, type), type, WidthOf(type)); }

Value Decoder::Destination(const Operand& operand, Type type) {
  if (operand.name != "_") {
    const Symbol& symbol = Find(operand.name);
    if (symbol.kind == Symbol::kRegister && symbol.value.width == WidthOf(type)) return symbol.value;
  }
  return Temporary(WidthOf(type));
}

void Decoder::Write(const Operand& operand, Type type, Value value) {
  if (operand.name == "_") return;
  if (operand.form != Operand::kName || Find(operand.name).kind != Symbol::kRegister) {
    Reject("the result of '", statement_->text, "' must be a register");
  }
  const Value destination = Find(operand.name).value;
  if (destination.width == Width::k64 && value.width == Width::k32) value = Resize(value, type, Width::k64);
  if (destination.slot != value.slot) Move(destination, value);
}

const Operand* Decoder::WriteFirst(Type type, Value value) {
  const Operand& first = operand(0);
  const bool is_pair = first.form == Operand::kPair;
  Write(is_pair ? first.items[0] : first, type, value);
  return is_pair ? &first.items[1] : nullptr;
}

}  // namespace mydev::sim
