// Ops on weights of 4 bits that index a codebook, with a scale for each block, as bitsandbytes stores NF4 and FP4:
//
//   mydev::_dequantize_4bit(packed, absmax, code, blocksize, shape, dtype)
//   mydev::_linear_4bit(input, packed, absmax, code, blocksize, shape, bias, absmax_8bit, absmax_code, absmax_offset)
//
// The arguments are those of bitsandbytes' dequantize_4bit and gemm_4bit. The kernels here are made of ATen's ops, and
// serve wherever an engine has none of its own.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace torch_mydev {

struct CodebookWeights {
  at::Tensor packed;
  at::Tensor absmax;
  at::Tensor code;
  int64_t blocksize;
  at::IntArrayRef shape;
  // All or none. With them, block i has the scale `absmax_code[absmax_8bit[i]] * absmax[i / 256] + absmax_offset`.
  at::Tensor absmax_8bit = {};
  at::Tensor absmax_code = {};
  at::Tensor absmax_offset = {};
};

// What an engine supplies. Each gets checked arguments, and may decline.
struct CodebookKernels {
  std::optional<at::Tensor> (*dequantize)(const CodebookWeights& weights, at::ScalarType dtype) = nullptr;
  std::optional<at::Tensor> (*linear)(const at::Tensor& input, const CodebookWeights& weights,
                                      const std::optional<at::Tensor>& bias) = nullptr;
};

class OpTable;

void AddCodebookOps(OpTable& table, CodebookKernels kernels);

}  // namespace torch_mydev
