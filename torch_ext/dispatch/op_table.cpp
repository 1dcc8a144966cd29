#include "torch_ext/dispatch/op_table.h"

#include <utility>
#include <vector>

#include "torch_ext/dispatch/cpu_allocator.h"
#include "torch_ext/dispatch/fallback.h"

namespace torch_mydev {
namespace {

using internal::TablePart;

std::vector<std::pair<TablePart, void (*)(OpTable&)>>& TableParts() {
  static std::vector<std::pair<TablePart, void (*)(OpTable&)>> parts;
  return parts;
}

std::optional<c10::OperatorHandle> TryFindOp(std::string_view name) {
  const size_t dot = name.find('.');
  return c10::Dispatcher::singleton().findSchema(
      {mydev::Cat("aten::", name.substr(0, dot)), std::string(dot == name.npos ? "" : name.substr(dot + 1))});
}

// Unlike CpuRoadKernel, reads its schema only once.
class RegisteredCpuRoad final : public c10::OperatorKernel {
 public:
  explicit RegisteredCpuRoad(const c10::OperatorHandle& op) : facts_(op) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) {
    const OpScope scope(facts_, torch::jit::last(*stack, op.schema().arguments().size()));
    RunOnCpu(facts_, scope.device(), "", *stack);
  }

 private:
  OpFacts facts_;
};

struct CpuRoadInScope final : c10::OperatorKernel {
  CpuRoadInScope(const OpFacts& facts, int device, std::string reason)
      : facts(facts), device(device), reason(std::move(reason)) {}

  void operator()(const c10::OperatorHandle& /*op*/, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) const {
    RunOnCpu(facts, device, reason, *stack);
  }

  const OpFacts& facts;
  int device;
  std::string reason;
};

// Many CPU kernels have a slower composite twin, which the dispatcher would prefer to our fallback.
void AddRemainingCpuKernels(OpTable& table) {
  using c10::DispatchKey;
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    if (!name.name.starts_with("aten::")) continue;
    const std::optional<c10::OperatorHandle> op = c10::Dispatcher::singleton().findSchema(name);
    if (op && op->hasKernelForDispatchKey(DispatchKey::CPU) && !op->hasKernelForDispatchKey(DispatchKey::PrivateUse1) &&
        !op->hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd)) {
      table.AddCpuRoad(c10::toString(name).substr(std::string_view("aten::").size()));
    }
  }
  // Its composite kernel refuses devices that it does not know.
  table.AddCpuRoad("mode.values");
  // Its composite kernel calls the device's stub without the dispatcher.
  table.AddCpuRoad("conj_physical_");
}

}  // namespace

namespace internal {

c10::OperatorHandle FindOp(std::string_view name) {
  const std::optional<c10::OperatorHandle> op = TryFindOp(name);
  TORCH_CHECK(op, "torch_mydev registers aten::", name, ", which this PyTorch does not have.");
  return *op;
}

c10::BoxedKernel CpuRoadFor(const OpFacts& facts, int device, const Unsupported& reason) {
  return c10::BoxedKernel::makeFromFunctor(std::make_unique<CpuRoadInScope>(facts, device, reason.msg()));
}

bool DeclareTablePart(TablePart part, void (*add)(OpTable&)) {
  TableParts().emplace_back(part, add);
  return true;
}

}  // namespace internal

void OpTable::AddCpuRoad(const std::string& name) {
  AddBare(name, torch::CppFunction::makeFromBoxedFunctor(std::make_unique<RegisteredCpuRoad>(internal::FindOp(name))));
}

void OpTable::AddBare(const std::string& name, torch::CppFunction kernel) {
  library_.impl(name.c_str(), std::move(kernel));
}

bool OpTable::Exists(std::string_view name) { return TryFindOp(name).has_value(); }

void InstallOpTable() {
  // Never destroyed: that would unregister the kernels under tensors that are still alive at exit.
  static auto* library =
      new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
  OpTable table(*library);
  const bool on_host = mydev::GetEngine().traits().host_memory;
  for (const auto& [part, add] : TableParts()) {
    if (part != (on_host ? TablePart::kCuda : TablePart::kHost)) add(table);
  }
  if (on_host) {
    host::InstallCpuAllocator();
    AddRemainingCpuKernels(table);
  }
}

}  // namespace torch_mydev
