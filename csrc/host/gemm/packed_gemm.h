// A cache-blocked GEMM, which packs one block of b at a time for the micro-kernel.
#pragma once

#include "csrc/host/gemm/gemm.h"
#include "csrc/host/gemm/packing.h"

namespace mydev::host {

// As Multiply(), with `b` in place of the GEMM's own.
absl::Status PackedGemm(const Processor& processor, const Gemm& gemm, const Packer& b);
// Whether PackedGemm() has less work with the transposed result, b^T a^T, which has the same bits.
bool IsFasterTransposed(const InstructionSet& isa, const Gemm& gemm);

}  // namespace mydev::host
