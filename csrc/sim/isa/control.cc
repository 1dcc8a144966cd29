// Branches, calls and barriers.
#include <algorithm>
#include <set>

#include "csrc/sim/isa/decoder.h"

namespace mydev::sim {
namespace {

Label FindLabel(Decoder& d, const Operand& operand) {
  const Symbol& symbol = d.Find(operand.name);
  if (symbol.kind != Symbol::kLabel) d.Reject("'", operand.name, "' is not a label");
  return symbol.address;
}

void DecodeBranch(Decoder& d) {
  d.Take("uni");
  d.Jump(FindLabel(d, d.operand(0)));
}

void MissBranchTable(Warp& warp, const Step& step) {
  Fault(warp, step, *LanesOf(warp.active), CUDA_ERROR_INVALID_PC, "the index of brx.idx is outside its table");
}

void DecodeIndexedBranch(Decoder& d) {
  d.Take("uni");
  d.Require(d.Take("idx"));
  d.BranchOnGuard();
  const Symbol& table = d.Find(d.operand(1).name);
  if (table.kind != Symbol::kBranchTargets) d.Reject("brx.idx needs a list of .branchtargets");
  for (size_t i = 0; i < table.targets->operands.size(); ++i) {
    d.SetGuard(d.Map([](uint32_t a, uint32_t b) { return a == b; }, d.Read(0, kU32), d.Constant(i)), false);
    d.Jump(FindLabel(d, table.targets->operands[i]));
    d.ClearGuard();
  }
  d.Emit(MissBranchTable, {}, {});
  d.EmitFlow(Flow::kExit, {}, false);
}

// The names that the module uses as values, among which are all the functions that a pointer can name.
std::set<std::string_view> NamesTaken(const ModuleSyntax& module) {
  std::set<std::string_view> names;
  const auto add_initializers = [&](const std::vector<Variable>& variables) {
    for (const Variable& variable : variables) {
      for (const Operand& value : variable.initializer) names.insert(value.name);
    }
  };
  add_initializers(module.variables);
  for (const Function& function : module.functions) {
    add_initializers(function.variables);
    for (const Statement& statement : function.body) {
      if (statement.text.starts_with("mov.") && statement.operands.size() == 2)
        names.insert(statement.operands[1].name);
    }
  }
  return names;
}

void MissFunction(Warp& warp, const Step& step) {
  Fault(warp, step, *LanesOf(warp.active), CUDA_ERROR_INVALID_PC,
        "the called pointer names no function of this module that takes these arguments");
}

// Inlines every function that the pointer could name.
void CallThroughPointer(Decoder& d, const Operand& pointer, const Operand& results, const Operand& arguments) {
  const auto fits = [&](const Variable& formal, const Operand& actual) {
    const Symbol* const symbol = d.TryFind(actual.name);
    return symbol == nullptr || (symbol->variable != nullptr && symbol->variable->bytes() == formal.bytes());
  };
  d.BranchOnGuard();
  const std::set<std::string_view> taken = NamesTaken(d.syntax());
  std::vector<std::pair<std::string_view, Label>> callees;
  for (const Function& function : d.syntax().functions) {
    if (function.is_kernel || !function.is_defined() || !taken.contains(function.name)) continue;
    if (!std::ranges::equal(function.results, results.items, fits) ||
        !std::ranges::equal(function.parameters, arguments.items, fits))
      continue;
    const Value address = d.Constant(FunctionAddress(function.name), Width::k64);
    d.SetGuard(d.Map([](uint64_t a, uint64_t b) { return a == b; }, d.Read(pointer, kU64), address), false);
    d.Jump(callees.emplace_back(function.name, d.NewLabel()).second);
    d.ClearGuard();
  }
  d.Emit(MissFunction, {}, {});
  d.EmitFlow(Flow::kExit, {}, false);
  const Label end = d.NewLabel();
  for (const auto& [name, label] : callees) {
    d.Place(label);
    d.Call(name, results, arguments);
    d.Jump(end);
  }
  d.Place(end);
}

void DecodeCall(Decoder& d) {
  d.Take("uni");
  const Operand none;
  const size_t callee = d.operand(0).form == Operand::kList ? 1 : 0;
  const Operand& results = callee == 1 ? d.operand(0) : none;
  const Operand& arguments = d.operand_count() > callee + 1 ? d.operand(callee + 1) : none;
  const Symbol* const symbol = d.TryFind(d.operand(callee).name);
  if (symbol != nullptr && symbol->kind == Symbol::kRegister)
    return CallThroughPointer(d, d.operand(callee), results, arguments);
  d.Call(d.operand(callee).name, results, arguments);
}

void DecodeReturn(Decoder& d) {
  d.Take("uni");
  d.Return();
}

void DecodeExit(Decoder& d) {
  d.BranchOnGuard();
  d.EmitFlow(Flow::kExit, {}, false);
}

void Trap(Warp& warp, const Step& step) { Fault(warp, step, *LanesOf(warp.active), CUDA_ERROR_LAUNCH_FAILED, "trap"); }

void DecodeTrap(Decoder& d) {
  d.BranchOnGuard();
  d.Emit(Trap, {}, {});
  d.EmitFlow(Flow::kExit, {}, false);
}

void DecodeSleep(Decoder& d) {
  d.Require(d.Take("u32"));
  d.Emit([](Warp& warp, const Step& /*step*/) { ++warp.polls; }, {}, {});
}

void Arrive(Warp& warp, const Step& step) {
  if ((warp.active & (warp.live & (0 - warp.live))) == 0) return;  // The warp's first lane speaks for it.
  const int lane = *LanesOf(warp.active);
  warp.block->Arrive(warp, static_cast<int>(warp.At<uint32_t>(step.slots[0])[lane] % kNamedBarriers),
                     warp.At<uint32_t>(step.slots[1])[lane]);
}

void CountVotes(Warp& warp, const Step& step) {
  SetLanes<uint32_t>(warp, step.slots[0], [&](int /*lane*/) { return warp.barrier_yes_votes; });
}

void AreAllVotesYes(Warp& warp, const Step& step) {
  SetLanes<bool>(warp, step.slots[0], [&](int /*lane*/) { return warp.barrier_yes_votes == warp.barrier_voters; });
}

void IsAnyVoteYes(Warp& warp, const Step& step) {
  SetLanes<bool>(warp, step.slots[0], [&](int /*lane*/) { return warp.barrier_yes_votes > 0; });
}

template <bool kAlwaysAligned>
void DecodeBarrier(Decoder& d) {
  enum { kSync, kArrive, kReduce };
  d.Take("cta");
  const bool aligned = d.Take("aligned") || kAlwaysAligned;
  const int kind = d.RequireOneOf({"sync", "arrive", "red"});
  d.BranchOnGuard();
  if (d.Take("warp")) return d.Converge(d.Read(0, kU32), d.Constant(0), true);
  if (kind == kArrive) {
    d.Converge(d.Constant(kAllLanes), d.Constant(0));
    d.Emit(Arrive, {}, {d.Read(0, kU32), d.Read(1, kU32)});
  } else if (kind == kSync) {
    d.EmitFlow(
        Flow::kBarrier,
        {d.Read(0, kU32), d.operand_count() > 1 ? d.Read(1, kU32) : d.Constant(0), d.Constant(0, Width::kPredicate)},
        aligned);
  } else {
    const int operation = d.RequireOneOf({"popc", "and", "or"});
    const Type type = d.TakeType();
    d.Require(type == (operation == 0 ? kU32 : kPred));
    const bool has_count = d.operand_count() > 3;
    d.EmitFlow(Flow::kBarrier,
               {d.Read(1, kU32), has_count ? d.Read(2, kU32) : d.Constant(0), d.Read(has_count ? 3 : 2, kPred)},
               aligned);
    d.Write(0, type, d.Compute(std::array{CountVotes, AreAllVotesYes, IsAnyVoteYes}[operation], WidthOf(type), {}));
  }
}

}  // namespace

void AddControlOpcodes(Opcodes& opcodes) {
  opcodes.insert({
      {"bra", DecodeBranch},
      {"brx", DecodeIndexedBranch},
      {"call", DecodeCall},
      {"ret", DecodeReturn},
      {"exit", DecodeExit},
      {"trap", DecodeTrap},
      {"brkpt", DecodeTrap},
      {"nanosleep", DecodeSleep},
      {"bar", DecodeBarrier<true>},
      {"barrier", DecodeBarrier<false>},
  });
}

}  // namespace mydev::sim
