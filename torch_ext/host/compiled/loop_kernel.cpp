#include "torch_ext/host/compiled/loop_kernel.h"

#include <algorithm>

#include "csrc/runtime/capture.h"
#include "torch_ext/device/graph.h"
#include "torch_ext/device/host_graph.h"

namespace torch_mydev::host {
namespace {

HostGraph* GraphCapturing(c10::ArrayRef<c10::IValue> operands) {
  if (!mydev::IsAnyStreamCapturing()) return nullptr;
  const auto* found = std::ranges::find_if(
      operands, [](const c10::IValue& operand) { return operand.isTensor() && operand.toTensor().is_privateuseone(); });
  return found == operands.end() ? nullptr : Graph::CapturingOnHost(found->toTensor().device().index());
}

void RunLoops(const LoopKernel& kernel, c10::ArrayRef<c10::IValue> operands) {
  c10::SmallVector<Word, 16> words;
  for (const char kind : kernel.signature) {
    const c10::IValue& operand = operands[words.size()];
    words.push_back(operand.isTensor() ? Word{DataOf(operand.toTensor(), kind)} : NumberAsWord(operand, kind));
  }
  kernel.entry(words.data());
}

}  // namespace

void LoopKernel::Launch(c10::ArrayRef<c10::IValue> operands) const {
  HostGraph* const graph = GraphCapturing(operands);
  if (!graph) return RunLoops(*this, operands);
  graph->Add(
      [kernel = *this](torch::jit::Stack& stack) {
        RunLoops(kernel, stack);
        stack.clear();
      },
      operands.vec());
}

}  // namespace torch_mydev::host
