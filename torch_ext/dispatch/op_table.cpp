#include "torch_ext/dispatch/op_table.h"

#include <algorithm>
#include <map>
#include <memory>

#include "csrc/runtime/device_mapper.h"
#include "torch_ext/device/graph.h"
#include "torch_ext/dispatch/cpu_allocator.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

using c10::DispatchKey;
using internal::TablePart;

constexpr std::string_view kNamespace = "aten::";

std::vector<std::pair<TablePart, void (*)(OpTable&)>>& TableParts() {
  static std::vector<std::pair<TablePart, void (*)(OpTable&)>> parts;
  return parts;
}

// Never destroyed: that would unregister the kernels under tensors that are still alive at exit.
std::map<DispatchKey, OpTable*>& Tables() {
  static auto* const tables = new std::map<DispatchKey, OpTable*>;
  return *tables;
}

// Our own ops are named with their namespace, and ATen's without.
bool IsOwnOp(std::string_view name) { return name.starts_with("mydev::"); }

std::optional<c10::OperatorHandle> TryFindOp(std::string_view name) {
  const size_t dot = name.find('.');
  return c10::Dispatcher::singleton().findSchema({mydev::Cat(IsOwnOp(name) ? "" : kNamespace, name.substr(0, dot)),
                                                  std::string(dot == name.npos ? "" : name.substr(dot + 1))});
}

class BoxedAdapter final : public c10::OperatorKernel {
 public:
  BoxedAdapter(const OpFacts& facts, BoxedFunction kernel, bool scoped)
      : facts_(facts), kernel_(std::move(kernel)), scoped_(scoped) {}

  void operator()(const c10::OperatorHandle& /*op*/, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) const {
    std::optional<OpScope> scope;
    if (scoped_) scope.emplace(facts_, facts_.ArgumentsOn(*stack));
    kernel_(facts_, *stack);
  }

 private:
  OpFacts facts_;
  BoxedFunction kernel_;
  bool scoped_;
};

// For the ops that no table has, other libraries' among them.
void FallBackForAnyOp(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  BoxedAdapter(OpFacts(op), &FallBack, /*scoped=*/true)(op, {}, stack);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&FallBackForAnyOp>());
}

}  // namespace

namespace internal {

c10::OperatorHandle FindOp(std::string_view name) {
  const std::optional<c10::OperatorHandle> op = TryFindOp(name);
  TORCH_CHECK(op, "torch_mydev registers aten::", name, ", which this PyTorch does not have.");
  return *op;
}

std::string InPlaceName(const std::string& name) {
  return std::string(name).insert(std::min(name.find('.'), name.size()), "_");
}

std::string OverloadName(const std::string& name, const std::string& overload) {
  return name.substr(0, name.find('.')) + "." + overload;
}

c10::BoxedKernel BoxedFallback(const OpFacts& facts, const Unsupported* reason) {
  BoxedFunction kernel = &FallBack;
  if (reason) kernel = std::bind_front(&FallBackAfter, *reason);
  return c10::BoxedKernel::makeFromFunctor(std::make_unique<BoxedAdapter>(facts, std::move(kernel), /*scoped=*/false));
}

bool IsHostCapturing() { return Graph::CapturingOnHost(mydev::CurrentDevice()) != nullptr; }

bool DeclareTablePart(TablePart part, void (*add)(OpTable&)) {
  TableParts().emplace_back(part, add);
  return true;
}

}  // namespace internal

BoxedFunction OutByCopy(const std::string& name) {
  return [functional = internal::FindOp(name)](const OpFacts& facts, torch::jit::Stack& stack) {
    const std::vector<c10::IValue> outputs = torch::jit::pop(stack, facts.op.schema().returns().size());
    functional.callBoxed(stack);
    for (size_t i = 0; i < outputs.size(); ++i) {
      c10::IValue& slot = torch::jit::peek(stack, i, outputs.size());
      const at::Tensor& result = slot.toTensor();
      const at::Tensor& out = outputs[i].toTensor();
      const bool resized = out.sizes() != result.sizes();
      PrepareOut(out, result.sizes(), result.scalar_type());
      if (resized && result.is_non_overlapping_and_dense()) out.as_strided_(result.sizes(), result.strides());
      out.copy_(result);
      slot = out;
    }
  };
}

OpTable::OpTable(DispatchKey layout)
    : key_(c10::toRuntimePerBackendFunctionalityKey(layout, c10::BackendComponent::PrivateUse1Bit)),
      cpu_key_(c10::toRuntimePerBackendFunctionalityKey(layout, c10::BackendComponent::CPUBit)),
      library_(torch::Library::IMPL, "aten", key_, __FILE__, __LINE__) {}

OpTable& OpTable::For(DispatchKey layout) {
  OpTable*& table = Tables()[layout];
  if (!table) table = new OpTable(layout);
  return *table;
}

void OpTable::Register(const std::string& name, torch::CppFunction kernel) {
  static auto* const own =
      new torch::Library(torch::Library::IMPL, "mydev", DispatchKey::PrivateUse1, __FILE__, __LINE__);
  (IsOwnOp(name) ? *own : library_).impl(name.c_str(), std::move(kernel));
}

void OpTable::Register(const std::string& name, BoxedFunction kernel, bool scoped) {
  Register(name, torch::CppFunction::makeFromBoxedFunctor(
                     std::make_unique<BoxedAdapter>(OpFacts(internal::FindOp(name)), std::move(kernel), scoped)));
}

bool OpTable::Exists(std::string_view name) { return TryFindOp(name).has_value(); }

std::vector<std::string> OpTable::Missing(std::string_view families) const {
  const std::string listed = mydev::Cat(" ", families, " ");
  std::vector<std::string> names;
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNamesForDispatchKey(cpu_key_)) {
    const std::optional<c10::OperatorHandle> op = c10::Dispatcher::singleton().findSchema(name);
    if (!op || !name.name.starts_with(kNamespace) || op->hasKernelForDispatchKey(key_)) continue;
    // Such a dense op gets its gradient from the ops that it is made of.
    if (cpu_key_ == DispatchKey::CPU && op->hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd)) continue;
    std::string_view family = std::string_view(name.name).substr(kNamespace.size());
    if (family.ends_with('_')) family.remove_suffix(1);
    if (families.empty() || listed.find(mydev::Cat(" ", family, " ")) != std::string::npos) {
      names.push_back(c10::toString(name).substr(kNamespace.size()));
    }
  }
  return names;
}

void InstallOpTables() {
  OpTable& dense = OpTable::For(DispatchKey::Dense);
  const bool on_host = mydev::GetEngine().traits().host_memory;
  for (const auto& [part, add] : TableParts()) {
    if (part != (on_host ? TablePart::kCuda : TablePart::kHost)) add(dense);
  }
  // On the host the dense table is filled too: many CPU kernels have a slower composite twin, which the dispatcher
  // would prefer to our fallback.
  for (const auto& [layout, table] : Tables()) {
    if (table == &dense && !on_host) continue;
    for (const std::string& name : table->Missing()) table->Add(name, &FallBack);
  }
  if (on_host) {
    host::InstallCpuAllocator();
    // The composite kernel of the first refuses devices that it does not know. That of the second calls a stub.
    for (const char* name : {"mode.values", "conj_physical_"}) dense.Add(name, &FallBack);
  }
}

}  // namespace torch_mydev
