#include "csrc/sim/isa/emitter.h"

#include <algorithm>

namespace mydev::sim {
namespace {

constexpr size_t kMaxSteps = 2'000'000;

void DoNothing(Warp& /*warp*/, const Step& /*step*/) {}

template <LaneMask kFlip>
void CopyPredicate(Warp& warp, const Step& step) {
  LaneMask& result = *warp.At<LaneMask>(step.slots[0]);
  result = (result & ~warp.active) | ((*warp.At<LaneMask>(step.slots[1]) ^ kFlip) & warp.active);
}

}  // namespace

Value Emitter::NewRegister(Width width, bool temporary) {
  registers_.push_back({width, temporary});
  return {static_cast<Slot>((registers_.size() - 1) * 2), width};
}

Value Emitter::NewConstant(Width width) {
  const size_t lines = kernel_.constants.size();
  kernel_.constants.resize(lines + (width == Width::k64 ? 4 : 2));
  return {static_cast<Slot>(lines * sizeof(CacheLine)) | kConstantSlot, width};
}

void Emitter::SetConstant(Value constant, uint64_t bits) {
  CacheLine* const lanes = &kernel_.constants[constant.slot / sizeof(CacheLine)];
  if (constant.width == Width::k64) {
    std::fill_n(reinterpret_cast<uint64_t*>(lanes), kLanes, bits);
  } else {
    std::fill_n(reinterpret_cast<uint32_t*>(lanes), kLanes, static_cast<uint32_t>(bits));
  }
}

Value Emitter::Constant(uint64_t bits, Width width) {
  const auto [entry, is_new] = constants_[static_cast<int>(width)].try_emplace(bits);
  if (is_new) {
    entry->second = NewConstant(width);
    SetConstant(entry->second, bits);
  }
  return entry->second;
}

Step& Emitter::Append(Flow flow, SlotUse use) {
  if (kernel_.steps.size() == kMaxSteps)
    FailAtLine(location_.ptx_line, "the kernel is too large with its calls inlined");
  uses_.push_back(use);
  kernel_.locations.push_back(location_);
  Step& step = kernel_.steps.emplace_back();
  step.flow = flow;
  return step;
}

Step& Emitter::Emit(Handler handler, std::span<const Value> results, std::span<const Value> inputs) {
  const size_t first = kernel_.steps.size();
  const size_t total = results.size() + inputs.size();
  Flow flow = Flow::kPlain;
  if (guard_) flow = guard_->negated ? Flow::kUnlessGuard : Flow::kIfGuard;
  for (size_t done = 0; done == 0 || done < total; done += Step::kSlots) {
    const auto count = static_cast<uint8_t>(std::min<size_t>(total - done, Step::kSlots));
    Step& step = Append(flow, {static_cast<uint8_t>(done == 0 ? results.size() : 0), count});
    step.run = done == 0 ? handler : DoNothing;
    if (guard_) step.guard = guard_->predicate.slot;
    for (size_t i = done; i < done + count; ++i) {
      step.slots[i - done] = (i < results.size() ? results[i] : inputs[i - results.size()]).slot;
    }
  }
  return kernel_.steps[first];
}

Value Emitter::Compute(Handler handler, Width width, std::initializer_list<Value> inputs) {
  const Value result = Temporary(width);
  Emit(handler, {result}, inputs);
  return result;
}

Value Emitter::Copy(Value source) {
  if (source.width == Width::kPredicate) return Compute(CopyPredicate<0>, source.width, {source});
  return source.width == Width::k32 ? Fast([](uint32_t a) { return a; }, source)
                                    : Fast([](uint64_t a) { return a; }, source);
}

void Emitter::Move(Value destination, Value source) {
  if (destination.width != source.width) FailAtLine(location_.ptx_line, "a register has the wrong size");
  const bool just_computed = !source.is_constant() && registers_[source.register_index()].temporary &&
                             uses_.back().results == 1 && last_step().slots[0] == source.slot;
  if (!just_computed) Copy(source);
  last_step().slots[0] = destination.slot;
}

Value Emitter::Not(Value predicate) { return Compute(CopyPredicate<kAllLanes>, Width::kPredicate, {predicate}); }

Value Emitter::Select(Value predicate, Value if_true, Value if_false) {
  if (if_true.width == Width::k64) {
    return Fast([](bool p, uint64_t a, uint64_t b) { return p ? a : b; }, predicate, if_true, if_false);
  }
  return Fast([](bool p, uint32_t a, uint32_t b) { return p ? a : b; }, predicate, if_true, if_false);
}

Value Emitter::Resize(Value value, Type type, Width width) {
  if (value.width == Width::k64) {
    if (type.bytes == 8 && width == Width::k64) return value;
    value = Fast([](uint64_t a) { return static_cast<uint32_t>(a); }, value);
  }
  if (type.bytes < 4 && !type.is_signed()) {
    value = Fast([](uint32_t a, uint32_t mask) { return a & mask; }, value, Constant((1U << type.bits()) - 1));
  } else if (type.bytes == 1) {
    value = Fast([](int32_t a) { return (a << 24) >> 24; }, value);
  } else if (type.bytes == 2) {
    value = Fast([](int32_t a) { return (a << 16) >> 16; }, value);
  }
  if (width != Width::k64) return value;
  return type.is_signed() ? Fast([](int32_t a) { return int64_t{a}; }, value)
                          : Fast([](uint32_t a) { return uint64_t{a}; }, value);
}

Label Emitter::NewLabel() {
  label_steps_.push_back(0);
  return label_steps_.size() - 1;
}

void Emitter::AppendJump(Label taken, Label not_taken) {
  Step& step = Append(guard_ ? Flow::kBranch : Flow::kJump, {});
  if (guard_) step.guard = guard_->predicate.slot;
  if (guard_ && guard_->negated) std::swap(taken, not_taken);
  step.slots[Step::kTaken] = taken;
  step.slots[Step::kNotTaken] = not_taken;
}

void Emitter::Jump(Label label) {
  const Label next = guard_ ? NewLabel() : label;
  AppendJump(label, next);
  if (guard_) label_steps_[next] = kernel_.steps.size();
}

void Emitter::Place(Label label) {
  // Falling into a label is a jump too, since lanes may be waiting there.
  const Flow before = kernel_.steps.empty() ? Flow::kJump : last_step().flow;
  if (before != Flow::kJump && before != Flow::kBranch && before != Flow::kExit) AppendJump(label, label);
  label_steps_[label] = kernel_.steps.size();
}

void Emitter::BranchOnGuard() {
  if (!guard_) return;
  instruction_.end = NewLabel();
  guard_->negated = !guard_->negated;
  Jump(*instruction_.end);
  guard_.reset();
}

void Emitter::EmitFlow(Flow flow, std::initializer_list<Value> inputs, bool mode) {
  Step& step = Emit(nullptr, {}, inputs);
  step.flow = flow;
  step.mode = mode ? 1 : 0;
}

void Emitter::BeginInstruction(const Location& location) {
  location_ = location;
  instruction_ = {kernel_.steps.size(), std::nullopt};
}

void Emitter::EndInstruction() {
  guard_.reset();
  if (kernel_.steps.size() == instruction_.first_step) Emit(DoNothing, {}, {});
  ++kernel_.steps[instruction_.first_step].instructions;
  if (instruction_.end) Place(*instruction_.end);
}

void Emitter::Finish() {
  EmitFlow(Flow::kExit, {}, false);
  const auto jumps = [](const Step& step) { return step.flow == Flow::kJump || step.flow == Flow::kBranch; };
  for (Step& step : kernel_.steps) {
    if (!jumps(step)) continue;
    for (const int target : {Step::kTaken, Step::kNotTaken}) step.slots[target] = label_steps_[step.slots[target]];
  }
  const std::vector<uint32_t>& ranks = kernel_.ranks = RankSteps(kernel_.steps);
  for (size_t i = 0; i < kernel_.steps.size(); ++i) {
    Step& step = kernel_.steps[i];
    if (jumps(step))
      step.mode = std::min(ranks[step.slots[Step::kTaken]], ranks[step.slots[Step::kNotTaken]]) <= ranks[i] ? 1 : 0;
  }
  kernel_.registers = EstimateRegisters(kernel_.steps, uses_, registers_, kernel_.live_registers);
  kernel_.register_file_bytes = AllocateRegisters(kernel_.steps, uses_, registers_);
}

}  // namespace mydev::sim
