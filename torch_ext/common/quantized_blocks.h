// Ops on weights that stay in GGUF's quantised blocks:
//
//   mydev::block_linear(Tensor input, Tensor blocks, str format, Tensor? bias=None) -> Tensor
//   mydev::dequantize_blocks(Tensor blocks, str format, ScalarType dtype) -> Tensor
//
// The schemas, shapes and gradient are here. Each engine adds its kernels with table.Add("mydev::block_linear", ...).
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

namespace torch_mydev {

// Each checks all of an op's arguments but their devices, and returns the op's contiguous, unwritten result.
//
// After that, `blocks` is contiguous uint8 with whole blocks in each row, and the floating-point operands share one of
// float32, bfloat16 and float16. `input` and `bias` may have any strides, `blocks` any address, and any size may be 0.
at::Tensor BlockLinearResult(const at::Tensor& input, const at::Tensor& blocks, std::string_view format,
                             const std::optional<at::Tensor>& bias);
at::Tensor DequantizeBlocksResult(const at::Tensor& blocks, std::string_view format, at::ScalarType dtype);

}  // namespace torch_mydev
