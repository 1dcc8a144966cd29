#include "torch_ext/dispatch/reuse_aten.h"

#include "torch_ext/bridge/tensors.h"

namespace torch_mydev {
namespace {

void CallAtenKernelOrFallBack(const OpFacts& facts, torch::jit::Stack& stack) {
  // A boxed call may move from its arguments.
  const c10::SmallVector<c10::IValue, 6> arguments(facts.ArgumentsOn(stack));
  const size_t first = stack.size() - arguments.size();
  try {
    CallAtenKernel(facts, stack);
  } catch (const Unsupported& reason) {
    stack.resize(first);
    stack.insert(stack.end(), arguments.begin(), arguments.end());
    FallBackAfter(reason, facts, stack);
  }
}

// The device that the call asks for, or else that of its first tensor on mydev.
std::optional<c10::Device> DeviceOf(c10::ArrayRef<c10::IValue> arguments) {
  std::optional<c10::Device> found;
  for (const c10::IValue& value : arguments) {
    if (value.isDevice() && value.toDevice().is_privateuseone()) return value.toDevice();
    const c10::IValue& first = value.isTensorList() && !value.toListRef().empty() ? value.toListRef().front() : value;
    if (!found && first.isTensor() && bridge::IsMydevTensor(first.toTensor())) found = first.toTensor().device();
  }
  return found;
}

}  // namespace

void CallAtenKernel(const OpFacts& facts, torch::jit::Stack& stack) {
  facts.op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
}

void ReuseAten(OpTable& table, const std::vector<std::string>& names) {
  const c10::DispatchKey key = table.cpu_key();
  // Other layouts get no OpScope: the dense ops on their parts check the devices, and copy_ must be able to cross them.
  const auto on_parts = [key](const OpFacts& facts, torch::jit::Stack& stack) {
    // ATen makes the parts of a new sparse tensor on the current device.
    const c10::OptionalDeviceGuard guard(DeviceOf(facts.ArgumentsOn(stack)));
    facts.op.callBoxedForDispatchKey(key, stack);
  };
  for (const std::string& name : names) {
    key == c10::DispatchKey::CPU ? table.Add(name, &CallAtenKernelOrFallBack) : table.Add(name, on_parts, kNoScope);
  }
}

}  // namespace torch_mydev
