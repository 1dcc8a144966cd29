// Collects a kernel's steps over virtual registers and labels, then lays them out.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "csrc/sim/exec/kernel.h"
#include "csrc/sim/isa/lanes.h"
#include "csrc/sim/isa/layout.h"

namespace mydev::sim {

inline Width WidthOf(Type type) {
  if (type.kind == Type::kPred) return Width::kPredicate;
  return type.bytes == 8 ? Width::k64 : Width::k32;
}

// A virtual register or a constant.
struct Value {
  bool is_constant() const { return (slot & kConstantSlot) != 0; }
  uint32_t register_index() const { return slot / 2; }

  Slot slot = 0;
  Width width = Width::k32;
};

using Label = uint32_t;

class Emitter {
 public:
  explicit Emitter(Kernel& kernel) : kernel_(kernel) {}

  Kernel& kernel() { return kernel_; }

  Value NewRegister(Width width, bool temporary = false);
  Value Temporary(Width width) { return NewRegister(width, true); }
  // For a predicate, `bits` is a mask of lanes.
  Value Constant(uint64_t bits, Width width = Width::k32);
  // A constant that SetConstant fills in later.
  Value NewConstant(Width width);
  void SetConstant(Value constant, uint64_t bits);

  // The reference lasts until the next step is emitted.
  Step& Emit(Handler handler, std::span<const Value> results, std::span<const Value> inputs);
  Step& Emit(Handler handler, std::initializer_list<Value> results, std::initializer_list<Value> inputs) {
    return Emit(handler, std::span(results), std::span(inputs));
  }
  Value Compute(Handler handler, Width width, std::initializer_list<Value> inputs);
  Step& last_step() { return kernel_.steps.back(); }

  // Both apply a scalar lambda to each lane. Fast costs three times the compile time, for the CPU's widest vectors.
  template <class Function, class... Values>
  Value Fast(Function /*function*/, Values... inputs) {
    return Compute(Vectorized<Lanewise<Function>::Run>(), ResultWidth<Function>(), {inputs...});
  }
  template <class Function, class... Values>
  Value Map(Function /*function*/, Values... inputs) {
    return Compute(Lanewise<Function>::Run, ResultWidth<Function>(), {inputs...});
  }

  Value Copy(Value source);
  void Move(Value destination, Value source);
  Value Not(Value predicate);
  Value Select(Value predicate, Value if_true, Value if_false);
  // Extends the low bits of `value` as `type` says, or drops the upper half.
  Value Resize(Value value, Type type, Width width);

  Label NewLabel();
  void Place(Label label);
  void Jump(Label label);  // Under the current guard.
  void EmitFlow(Flow flow, std::initializer_list<Value> inputs, bool mode);
  // Runs the rest of the instruction behind a branch instead of a guard, as steps that wait need.
  void BranchOnGuard();
  void SetGuard(Value predicate, bool negated) { guard_ = {predicate, negated}; }
  void ClearGuard() { guard_.reset(); }

 protected:
  struct Guard {
    Value predicate;
    bool negated;
  };
  struct OpenInstruction {
    size_t first_step = 0;
    std::optional<Label> end;
  };

  void BeginInstruction(const Location& location);
  void EndInstruction();
  void Finish();

  Location location_;
  OpenInstruction instruction_;

 private:
  template <class Function>
  static constexpr Width ResultWidth() {
    using Result = typename Lanewise<Function>::Result;
    if (std::is_same_v<Result, bool>) return Width::kPredicate;
    return sizeof(Result) == 8 ? Width::k64 : Width::k32;
  }

  Step& Append(Flow flow, SlotUse use);
  void AppendJump(Label taken, Label not_taken);

  Kernel& kernel_;
  std::vector<SlotUse> uses_;
  std::vector<VirtualRegister> registers_;
  std::vector<uint32_t> label_steps_;
  std::array<std::unordered_map<uint64_t, Value>, 3> constants_;
  std::optional<Guard> guard_;
};

}  // namespace mydev::sim
