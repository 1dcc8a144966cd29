#include "torch_ext/bindings/redirect_torchscript.h"

#include <ATen/autocast_mode.h>
#include <torch/csrc/jit/passes/peephole.h>
#include <torch/csrc/jit/runtime/operator.h>
#include <torch/library.h>

#include <memory>
#include <vector>

#include "torch_ext/bindings/import_table.h"

namespace torch_mydev {
namespace {

namespace jit = torch::jit;

// `replacement` gets the stack, and says whether it has done the op's work.
void Override(const char* name, bool (*replacement)(jit::Stack&)) {
  // Graphs that exist already point at these.
  static auto* const originals = new std::vector<std::shared_ptr<jit::Operator>>;
  const std::vector<std::shared_ptr<jit::Operator>> overloads =
      jit::getAllOperatorsFor(c10::Symbol::fromQualString(name));
  for (const std::shared_ptr<jit::Operator>& original : overloads) {
    if (original->isC10Op()) continue;
    originals->push_back(original);
    jit::deregisterOperator(original->schema());
    jit::registerOperator(jit::Operator(
        toString(original->schema()),
        [replacement, operation = original->getOperation()](jit::Stack& stack) mutable {
          if (!replacement(stack)) operation(stack);
        },
        original->aliasAnalysisKind()));
  }
}

void Replace(jit::Node* node, jit::Value* value) {
  node->output()->replaceAllUsesWith(value);
  node->destroy();
}

// Every graph comes here before it runs, and before the autocast pass.
bool RewriteAndOptimize(const std::shared_ptr<jit::Graph>& graph, bool disable_shape_peepholes) {
  // The interpreter has an instruction of its own for this op.
  for (jit::Node* node : jit::findAllNodes(*graph, c10::prim::is_cuda, /*recurse=*/true)) {
    const jit::WithInsertPoint before(node);
    jit::Value* type = graph->insert(c10::Symbol::prim("type"), {graph->insert(c10::prim::device, {node->input()})});
    Replace(node, graph->insert(c10::aten::eq, {type, graph->insertConstant("cuda")}));
  }
  // The autocast pass would do the same, and then read the node that it has freed.
  if (at::autocast::is_autocast_enabled(c10::kPrivateUse1)) {
    for (jit::Node* node : jit::findAllNodes(*graph, c10::aten::is_autocast_enabled, /*recurse=*/true)) {
      const jit::WithInsertPoint before(node);
      Replace(node, graph->insertConstant(true));
    }
  }
  return jit::PeepholeOptimize(graph, disable_shape_peepholes);
}

// TorchScript's autocast pass puts these two around ops. ATen's own cast only what is on the CPU or on CUDA.
at::Tensor ToReducedPrecision(const at::Tensor& self, bool cuda_enabled, bool, at::ScalarType cuda_type,
                              at::ScalarType) {
  return cuda_enabled && self.scalar_type() == at::kFloat ? self.to(cuda_type) : self;
}

at::Tensor ToFullPrecision(const at::Tensor& self, bool cuda_enabled, bool) {
  const bool is_reduced = self.scalar_type() == at::kHalf || self.scalar_type() == at::kBFloat16;
  return cuda_enabled && is_reduced ? self.to(at::kFloat) : self;
}

}  // namespace

void RedirectTorchScript() {
  RebindOrThrow("_ZN5torch3jit16PeepholeOptimizeERKSt10shared_ptrINS0_5GraphEEb", RewriteAndOptimize);
  Override("prim::type", [](jit::Stack& stack) {
    if (!stack.back().toDevice().is_privateuseone()) return false;
    stack.back() = "cuda";
    return true;
  });
  Override("aten::cuda", [](jit::Stack& stack) {
    stack.back() = stack.back().toTensor().to(c10::kPrivateUse1);
    return true;
  });
  static auto* const library = new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  for (const c10::DispatchKey key : {c10::DispatchKey::PrivateUse1, c10::DispatchKey::AutogradPrivateUse1}) {
    library->impl("_autocast_to_reduced_precision", torch::dispatch(key, ToReducedPrecision));
    library->impl("_autocast_to_full_precision", torch::dispatch(key, ToFullPrecision));
  }
}

}  // namespace torch_mydev
