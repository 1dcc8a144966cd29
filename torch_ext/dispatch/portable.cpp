#include "torch_ext/dispatch/portable.h"

#include "csrc/cuda/driver/device_errors.h"
#include "torch_ext/dispatch/fallback.h"

namespace torch_mydev {
namespace {

class BoxedFunctor final : public c10::OperatorKernel {
 public:
  BoxedFunctor(const c10::OperatorHandle& op, BoxedFunction kernel) : facts_(op), kernel_(std::move(kernel)) {}

  void operator()(const c10::OperatorHandle& /*op*/, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) const {
    kernel_(facts_, *stack);
  }

 private:
  OpFacts facts_;
  BoxedFunction kernel_;
};

void RunPortableInScope(const OpFacts& facts, torch::jit::Stack& stack) {
  const size_t count = facts.op.schema().arguments().size();
  const size_t first = stack.size() - count;
  const OpScope scope(facts, torch::jit::last(stack, count));
  // A boxed call may move from its arguments.
  const c10::SmallVector<c10::IValue, 6> arguments(stack.begin() + first, stack.end());
  try {
    RunPortable(facts, stack);
  } catch (const Unsupported& reason) {
    stack.resize(first);
    stack.insert(stack.end(), arguments.begin(), arguments.end());
    RunOnCpu(facts, scope.device(), reason.msg(), stack);
  }
}

}  // namespace

mydev::cuda::Operand ErrorOperand(std::string_view message) {
  return mydev::cuda::Operand::Struct(
      "ErrorSink", Check(mydev::cuda::GetErrorSink(OpStream(), absl::StatusCode::kInvalidArgument, message)));
}

bool HaveSameLayout(const at::Tensor& a, const at::Tensor& b) {
  if (a.sizes() != b.sizes()) return false;
  for (int64_t dim = 0; dim < a.dim(); ++dim) {
    if (a.size(dim) > 1 && a.stride(dim) != b.stride(dim)) return false;
  }
  return true;
}

void AddBoxed(OpTable& table, const std::string& name, BoxedFunction kernel) {
  table.AddBare(name, torch::CppFunction::makeFromBoxedFunctor(
                          std::make_unique<BoxedFunctor>(internal::FindOp(name), std::move(kernel))));
}

void RunPortable(const OpFacts& facts, torch::jit::Stack& stack) {
  facts.op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
}

void AddPortable(OpTable& table, std::initializer_list<const char*> names) {
  for (const char* name : names) AddBoxed(table, name, &RunPortableInScope);
}

}  // namespace torch_mydev
