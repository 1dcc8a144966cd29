// Elementwise ops: one device function, and one line that registers it.
//
//   AddPointwise<at::meta::structured_sigmoid>(table, "sigmoid", "out", {{"math.cuh", "sigmoid"}, kFloats});
#pragma once

#include <ATen/TensorIterator.h>

#include "csrc/cuda/pointwise/elementwise.h"
#include "torch_ext/aten/stubs.h"
#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {

// What becomes of a number that is an operand of a float16 or bfloat16 op.
enum class Numbers : uint8_t {
  kRounded,  // To the op's dtype, as a tensor would be: so `x == 0.1` can hold.
  kExact,    // It keeps the precision of the compute type: so `x * 1e-10` need not be zero.
};

// For DeviceFunction::vectorize.
inline constexpr bool kNoVectors = false;

struct Pointwise {
  // Calls the function on the iterator's inputs and then `extra`. It returns the first output, and assigns any others
  // through references that come last.
  void Run(const at::TensorIteratorBase& iterator, absl::Span<const mydev::cuda::Operand> extra = {}) const;

  // As a structured kernel: the op's Scalar arguments follow its tensors, unless meta() made them operands.
  template <class... Arguments>
  void operator()(const Prepared& prepared, const Arguments&... arguments) const {
    constexpr int kTensors = (std::is_same_v<Arguments, at::Tensor> + ...);
    c10::SmallVector<const at::Scalar*, 4> scalars;
    if (prepared.iterator().ninputs() == kTensors) (Collect(arguments, scalars), ...);
    RunWithScalars(prepared.iterator(), scalars);
  }

  mydev::cuda::DeviceFunction function;
  DTypeSet dtypes;  // Of the operands, after promotion.
  Numbers numbers = Numbers::kRounded;

 private:
  static void Collect(const at::Scalar& scalar, c10::SmallVectorImpl<const at::Scalar*>& scalars) {
    scalars.push_back(&scalar);
  }
  static void Collect(const at::Tensor& /*tensor*/, c10::SmallVectorImpl<const at::Scalar*>& /*scalars*/) {}
  void RunWithScalars(const at::TensorIteratorBase& iterator, c10::ArrayRef<const at::Scalar*> scalars) const;
};

template <class Meta>
void AddPointwise(OpTable& table, const std::string& name, const std::string& out_overload, const Pointwise& op) {
  AddStructured<Meta>(table, name, out_overload, op);
}

// Fills the stub of an op that ReuseAten registers. The stub's numbers follow the iterator's inputs.
template <class Stub, class Iterator, class... Values>
void AddPointwise(at::native::DispatchStub<void (*)(Iterator&, Values...), Stub>& stub, const Pointwise& op) {
  static const Pointwise kOp = op;
  stub.set_privateuse1_dispatch_ptr([](Iterator& iterator, Values... values) {
    kOp.Run(iterator, {mydev::cuda::Operand(bridge::GetScalar(values))...});
  });
}

// The ErrorSink through which a device function refuses a value.
mydev::cuda::Operand ErrorOperand(std::string_view message);

// A tensor, or the number in a 0-dim CPU tensor, as an operand of a loop of dtype `type`.
mydev::cuda::Operand ToOperand(const at::Tensor& tensor, at::ScalarType type, Numbers numbers = Numbers::kRounded);

}  // namespace torch_mydev
