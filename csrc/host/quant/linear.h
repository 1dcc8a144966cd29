// Products with quantised weights, which are read where they lie. No result depends on the number of threads.
#pragma once

#include <cstdint>
#include <string_view>

#include "csrc/host/instruction_set.h"
#include "csrc/host/processor.h"
#include "csrc/host/quant/kernels.h"

namespace mydev::host {

// Null for a format that loops.h does not list. With no instruction set, the result has only `decode`.
const QuantKernels* FindQuantKernels(const InstructionSet* isa, std::string_view format);

// out[rows, columns] = x[rows, depth] * weights^T + bias. Both are contiguous, and no size is zero.
//
// GGUF's formats round each group of x to 8 bits (Q8_0: 16). There an infinity in x makes its row of `out` NaN.
struct QuantLinear {
  TypedPointer x;
  int64_t rows;
  const QuantKernels* kernels;
  PackedWeights weights;
  const float* bias = nullptr;
  MutablePointer out;
};

absl::Status Multiply(const Processor& processor, const QuantLinear& linear);

// out[rows.size(), depth], for a depth of whole chunks. With no instruction set, `out` must be float32.
void Dequantize(const Processor& processor, const QuantKernels& kernels, const PackedWeights& weights, Range rows,
                MutablePointer out);

}  // namespace mydev::host
