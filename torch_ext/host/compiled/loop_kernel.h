// A kernel that torch.compile has generated for the host engine. See python/torch_mydev/compile/host.py.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <cstdint>
#include <string>

namespace torch_mydev::host {

// An argument, as the generated code takes it.
union Word {
  const void* pointer;
  int64_t integer;
  float real;
};

struct LoopKernel {
  // Runs it, or records it in the stream's graph. The operands are tensors and numbers.
  void Launch(c10::ArrayRef<c10::IValue> operands) const;

  // Its library is never unloaded.
  void (*entry)(const Word* arguments);
  // A letter for each parameter. r: data to read   w: data to write   i: int64   f: float
  std::string signature;
};

inline const char* DataOf(const at::Tensor& tensor, char kind) {
  return static_cast<const char*>(kind == 'w' ? tensor.mutable_data_ptr() : tensor.const_data_ptr());
}

inline Word NumberAsWord(const c10::IValue& number, char kind) {
  return kind == 'i' ? Word{.integer = number.toInt()} : Word{.real = number.toScalar().toFloat()};
}

}  // namespace torch_mydev::host
