// A shortcut is a host kernel for the common case of an op. It declines anything else, bad arguments included, and the
// call takes the CPU road. Unlike throwing Unsupported, declining costs nothing.
#pragma once

#include <string>
#include <utility>

#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace internal {

// Takes the CPU road from inside an OpScope.
c10::BoxedKernel RoadFromScope(const OpFacts& facts);

// Then the road records the call.
bool IsCapturing();

template <class Result, class Attempt, class... Arguments>
class ShortcutKernel final {
 public:
  ShortcutKernel(const std::string& name, Attempt (*attempt)(Arguments...))
      : facts_(torch_mydev::internal::FindOp(name)), road_(RoadFromScope(facts_)), attempt_(attempt) {}

  Result operator()(Arguments... arguments) const {
    const OpScope scope(facts_, arguments...);
    if (!IsCapturing()) {
      if (Attempt result = attempt_(arguments...)) return *std::move(result);
    }
    return c10::impl::BoxedKernelWrapper<Result(Arguments...)>::call(road_, facts_.op, {}, arguments...);
  }

 private:
  OpFacts facts_;
  c10::BoxedKernel road_;
  Attempt (*attempt_)(Arguments...);
};

}  // namespace internal

// `attempt` has the op's arguments. It returns an optional result or, for an op that returns its argument, a pointer.
template <class Attempt, class... Arguments>
void AddShortcut(OpTable& table, const std::string& name, Attempt (*attempt)(Arguments...)) {
  if (!HasOwnKernels()) return;
  using Value = decltype(*std::declval<Attempt>());
  using Result = std::conditional_t<std::is_pointer_v<Attempt>, Value, std::decay_t<Value>>;
  table.AddBare(name, torch::CppFunction(internal::ShortcutKernel<Result, Attempt, Arguments...>(name, attempt)));
}

}  // namespace torch_mydev::host
