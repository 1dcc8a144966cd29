// Strict mode's watch over the registers that wgmma writes. Compilers copy them before the wait and count on ptxas to
// remove the copies, so a mov passes the group's number on, and any other use must come after the wait for that group.
// A hidden register starts as -1, like every register in strict mode, which is before any group.
#include <algorithm>

#include "csrc/sim/isa/decoder.h"

namespace mydev::sim {
namespace {

bool IsWgmma(const Statement& statement) { return statement.text.starts_with("wgmma.mma_async"); }
bool IsCopy(const Statement& statement) { return statement.text.starts_with("mov.") && statement.operands.size() == 2; }

std::span<const Operand> Parts(const Operand& operand) {
  return operand.items.empty() ? std::span(&operand, 1) : std::span(operand.items);
}

void NameOpenGroup(Warp& warp, const Step& step) {
  SetLanes<int32_t>(warp, step.slots[0], [group = warp.committed_products + 1](int /*lane*/) { return group; });
}

void RequireFinished(Warp& warp, const Step& step) {
  const int lane = *LanesOf(warp.active);
  if (warp.At<int32_t>(step.slots[0])[lane] > warp.finished_products) {
    Fault(warp, step, lane, CUDA_ERROR_LAUNCH_FAILED,
          "an accumulator of wgmma is read before wgmma.wait_group has waited for it");
  }
}

}  // namespace

ProductGroups FindAccumulators(Decoder& decoder, const Function& function) {
  ProductGroups groups;
  if (!decoder.kernel().strict || std::ranges::none_of(function.body, IsWgmma)) return groups;
  std::vector<const Operand*> reached;
  std::unordered_multimap<std::string_view, const Operand*> copies;
  for (const Statement& statement : function.body) {
    if (IsWgmma(statement) && !statement.operands.empty()) reached.push_back(statement.operands.data());
    if (!IsCopy(statement)) continue;
    for (const Operand& source : Parts(statement.operands[1])) copies.emplace(source.name, statement.operands.data());
  }
  for (size_t i = 0; i < reached.size(); ++i) {
    for (const Operand& part : Parts(*reached[i])) {
      if (part.name.empty() || part.name == "_" || groups.contains(part.name)) continue;
      groups[part.name] = decoder.Temporary(Width::k32);  // So that it does not count as one of the thread's.
      for (auto [copy, end] = copies.equal_range(part.name); copy != end; ++copy) reached.push_back(copy->second);
    }
  }
  return groups;
}

void WatchAccumulators(Decoder& decoder, const Statement& statement, const ProductGroups& groups) {
  if (groups.empty() || statement.operands.empty()) return;
  const auto for_each_watched = [&](const Operand& operand, auto visit) {
    for (const Operand& part : Parts(operand)) {
      if (const auto found = groups.find(part.name); found != groups.end()) visit(found->second);
    }
  };
  const auto later = [&](Value a, Value b) {
    return decoder.Fast([](int32_t x, int32_t y) { return std::max(x, y); }, a, b);
  };
  Value group = decoder.Constant(0);
  for (const Operand& source : std::span(statement.operands).subspan(1)) {
    for_each_watched(source, [&](Value watched) {
      if (IsCopy(statement)) {
        group = later(group, watched);
      } else {
        decoder.Emit(RequireFinished, {}, {watched});
      }
    });
  }
  if (IsWgmma(statement)) group = decoder.Compute(NameOpenGroup, Width::k32, {});
  for_each_watched(statement.operands[0], [&](Value watched) { decoder.Move(watched, decoder.Copy(group)); });
}

}  // namespace mydev::sim
