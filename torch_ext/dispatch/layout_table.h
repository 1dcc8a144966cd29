// Sparse, nested and quantized tensors have dispatch keys, and so op tables, of their own. Most of ATen's kernels for
// them only call dense ops on the tensors' parts. Those serve any device, though they are registered only for the CPU
// and CUDA.
#pragma once

#include <string_view>

#include "torch_ext/dispatch/op_table.h"

namespace torch_mydev {

class LayoutTable : public OpTable {
 public:
  // For DispatchKey::Sparse, SparseCsr, NestedTensor or Quantized.
  explicit LayoutTable(c10::DispatchKey functionality);

  // Gives every op that the CPU has for the layout, and that has no kernel yet, the CPU's own kernel if `portable`
  // lists it, or else the CPU road. The list is of names between spaces; each covers overloads and in-place forms.
  void AddRemaining(std::string_view portable);

 private:
  c10::DispatchKey key_;
  c10::DispatchKey cpu_key_;
};

}  // namespace torch_mydev
