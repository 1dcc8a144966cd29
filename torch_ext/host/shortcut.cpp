#include "torch_ext/host/shortcut.h"

#include "csrc/runtime/device_mapper.h"
#include "torch_ext/device/graph.h"
#include "torch_ext/dispatch/fallback.h"

namespace torch_mydev::host::internal {
namespace {

struct Road final : c10::OperatorKernel {
  explicit Road(const OpFacts& facts) : facts(facts) {}

  void operator()(const c10::OperatorHandle& /*op*/, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) const {
    RunOnCpu(facts, mydev::CurrentDevice(), "", *stack);
  }

  OpFacts facts;
};

}  // namespace

bool IsCapturing() { return Graph::CapturingOnHost(mydev::CurrentDevice()) != nullptr; }

c10::BoxedKernel RoadFromScope(const OpFacts& facts) {
  return c10::BoxedKernel::makeFromFunctor(std::make_unique<Road>(facts));
}

}  // namespace torch_mydev::host::internal
