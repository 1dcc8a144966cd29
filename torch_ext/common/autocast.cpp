// torch.autocast("mydev"), with the lists of ops that ATen keeps for CUDA. One boxed kernel for each policy stands in
// for ATen's wrapper templates, which are slow to compile.
#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <span>

namespace torch_mydev {
namespace {

constexpr c10::DeviceType kDevice = c10::kPrivateUse1;

using CastArguments = std::span<c10::IValue>;

void CastTensors(CastArguments arguments, at::ScalarType type) {
  for (c10::IValue& value : arguments) {
    if (value.isTensor()) {
      value = at::autocast::cached_cast(type, value.toTensor(), kDevice);
    } else if (value.isTensorList()) {
      const std::vector<at::Tensor> tensors = value.toTensorVector();
      value = at::autocast::cached_cast(type, at::TensorList(tensors), kDevice);
    }
  }
}

CastArguments ArgumentsOf(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  return CastArguments(stack).last(op.schema().arguments().size());
}

void Lower(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  CastTensors(ArgumentsOf(op, stack), at::autocast::get_autocast_dtype(kDevice));
  op.callBoxed(stack);
}

void InFloat(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  CastTensors(ArgumentsOf(op, stack), at::kFloat);
  op.callBoxed(stack);
}

void InWidest(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  at::ScalarType widest = at::autocast::get_autocast_dtype(kDevice);
  for (const c10::IValue& value : ArgumentsOf(op, stack)) {
    if (value.isTensor()) widest = at::autocast::prioritize(widest, value.toTensor(), kDevice);
  }
  CastTensors(ArgumentsOf(op, stack), widest);
  op.callBoxed(stack);
}

void DefaultToFloat(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const CastArguments arguments = ArgumentsOf(op, stack);
  c10::IValue& dtype = arguments[*op.schema().argumentIndexWithName("dtype")];
  if (dtype.isNone() && at::autocast::is_eligible(arguments[0].toTensor(), kDevice)) dtype = at::kFloat;
  op.callBoxed(stack);
}

// These overloads of norm have twins that take a dtype.
void NormInFloat(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const char* twin = op.operator_name().overload_name == "Scalar" ? "ScalarOpt_dtype" : "ScalarOpt_dim_dtype";
  const at::ScalarType type =
      at::autocast::type_from_firstarg(kDevice, at::kFloat, ArgumentsOf(op, stack)[0].toTensor());
  stack.emplace_back(type);
  c10::Dispatcher::singleton().findSchemaOrThrow("aten::norm", twin).callBoxed(stack);
}

void RefuseBinaryCrossEntropy(const c10::OperatorHandle& /*op*/, torch::jit::Stack& /*stack*/) {
  TORCH_CHECK(false,
              "binary_cross_entropy() and BCELoss are unsafe to autocast: their gradients overflow float16. Drop the "
              "sigmoid before them, and use binary_cross_entropy_with_logits() or BCEWithLogitsLoss.");
}

template <void (*kPolicy)(const c10::OperatorHandle&, torch::jit::Stack&)>
void Autocast(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard inside(c10::DispatchKey::AutocastPrivateUse1);
  kPolicy(op, *stack);
}

template <void (*kPolicy)(const c10::OperatorHandle&, torch::jit::Stack&)>
void AddPolicy(torch::Library& library, std::initializer_list<const char*> names) {
  for (const char* name : names) library.impl(name, torch::CppFunction::makeFromBoxedFunction<&Autocast<kPolicy>>());
}

}  // namespace

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) { library.fallback(torch::CppFunction::makeFallthrough()); }

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, library) {
#define MYDEV_OP_NAME(op, ...) (#op __VA_OPT__("." #__VA_ARGS__)),
  AddPolicy<&Lower>(library, {AT_FORALL_LOWER_PRECISION_FP(MYDEV_OP_NAME)});
  AddPolicy<&InFloat>(library, {AT_FORALL_FP32(MYDEV_OP_NAME)});
  AddPolicy<&DefaultToFloat>(library, {AT_FORALL_FP32_SET_OPT_DTYPE(MYDEV_OP_NAME)});
  AddPolicy<&InWidest>(library, {AT_FORALL_PROMOTE(MYDEV_OP_NAME)});
#undef MYDEV_OP_NAME
  // The encoder's fast path, which only CUDA's autocast turns off.
  AddPolicy<&Lower>(library, {"_addmm_activation"});
  AddPolicy<&NormInFloat>(library, {"norm.Scalar", "norm.ScalarOpt_dim"});
  AddPolicy<&RefuseBinaryCrossEntropy>(library, {"binary_cross_entropy"});
}

TORCH_LIBRARY_IMPL(mydev, AutocastPrivateUse1, library) { AddPolicy<&Lower>(library, {"block_linear"}); }

}  // namespace torch_mydev
