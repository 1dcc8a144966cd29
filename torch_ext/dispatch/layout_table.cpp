#include "torch_ext/dispatch/layout_table.h"

#include <string>

#include "torch_ext/dispatch/portable.h"

namespace torch_mydev {
namespace {

using c10::BackendComponent;
using c10::DispatchKey;

DispatchKey KeyFor(DispatchKey functionality, BackendComponent backend) {
  return c10::toRuntimePerBackendFunctionalityKey(functionality, backend);
}

// Never destroyed, like the dense table.
torch::Library& NewLibrary(DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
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

LayoutTable::LayoutTable(DispatchKey functionality)
    : OpTable(NewLibrary(KeyFor(functionality, BackendComponent::PrivateUse1Bit))),
      key_(KeyFor(functionality, BackendComponent::PrivateUse1Bit)),
      cpu_key_(KeyFor(functionality, BackendComponent::CPUBit)) {}

void LayoutTable::AddRemaining(std::string_view portable) {
  constexpr std::string_view kNamespace = "aten::";
  const std::string listed = mydev::Cat(" ", portable, " ");
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNamesForDispatchKey(cpu_key_)) {
    const std::optional<c10::OperatorHandle> op = c10::Dispatcher::singleton().findSchema(name);
    if (!op || !name.name.starts_with(kNamespace) || op->hasKernelForDispatchKey(key_)) continue;
    std::string_view base = std::string_view(name.name).substr(kNamespace.size());
    if (base.ends_with('_')) base.remove_suffix(1);
    const std::string overload = c10::toString(name).substr(kNamespace.size());
    if (listed.find(mydev::Cat(" ", base, " ")) != std::string::npos) {
      // No OpScope: the dense ops that the kernel calls check the devices, and copy_ must be able to cross them.
      AddBoxed(*this, overload, [key = cpu_key_](const OpFacts& facts, torch::jit::Stack& stack) {
        // ATen makes the parts of a new sparse tensor on the current device.
        const c10::OptionalDeviceGuard guard(DeviceOf(torch::jit::last(stack, facts.op.schema().arguments().size())));
        facts.op.callBoxedForDispatchKey(key, stack);
      });
    } else {
      AddCpuRoad(overload);
    }
  }
}

}  // namespace torch_mydev
