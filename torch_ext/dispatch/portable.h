// Much of ATen is written for any device: it checks the arguments, and then calls other ops or a dispatch stub. Such
// an op needs only its name here, and its stub filled in; its errors are then the CPU's own.
#pragma once

#include <ATen/native/DispatchStub.h>

#include <functional>
#include <initializer_list>

#include "torch_ext/cuda/pointwise/pointwise.h"

namespace torch_mydev {

inline constexpr DTypeSet kNonBoolReals = kIntegers | kFloats;
// For DeviceFunction::vectorize.
inline constexpr bool kNoVectors = false;

// The ErrorSink through which a device function refuses a value.
mydev::cuda::Operand ErrorOperand(std::string_view message);

// Whether the two have one shape, and their elements one order in memory.
bool HaveSameLayout(const at::Tensor& a, const at::Tensor& b);

using BoxedFunction = std::function<void(const OpFacts&, torch::jit::Stack&)>;

// Registers a boxed kernel, which opens its own OpScope. Unlike OpTable::Add, it costs no build time for a signature.
void AddBoxed(OpTable& table, const std::string& name, BoxedFunction kernel);

// Runs what ATen registers for the CPU on our tensors as they are. Only for kernels that never touch memory themselves.
void RunPortable(const OpFacts& facts, torch::jit::Stack& stack);
void AddPortable(OpTable& table, std::initializer_list<const char*> names);

// The stub's numbers follow the iterator's inputs.
template <class Stub, class Iterator, class... Values>
void SetStub(at::native::DispatchStub<void (*)(Iterator&, Values...), Stub>& stub, const Pointwise& op) {
  static const Pointwise kOp = op;
  stub.set_privateuse1_dispatch_ptr([](Iterator& iterator, Values... values) {
    kOp.Run(iterator, {mydev::cuda::Operand(bridge::GetScalar(values))...});
  });
}

// Registers a structured op with the impl() of its at::native class, which must leave the work to a stub.
template <class Native>
void AddPortableStructured(OpTable& table, const std::string& name, const std::string& out_overload) {
  AddStructured<Native>(table, name, out_overload, [](const Prepared& prepared, const auto&... arguments) {
    static_cast<Native&>(prepared.iterator()).impl(arguments..., prepared.output());
  });
}

}  // namespace torch_mydev
