// Ops on weights that stay in GGUF's quantised blocks:
//
//   mydev::block_linear(Tensor input, Tensor blocks, str format, Tensor? bias=None) -> Tensor
//   mydev::dequantize_blocks(Tensor blocks, str format, ScalarType dtype) -> Tensor
//
// The schemas, shapes and gradient are here. Each engine adds its kernels with table.Add("mydev::block_linear", ...).
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace torch_mydev {

struct BlockFormat {
  std::string_view name;  // GGUF's.
  int64_t elements;
  int64_t bytes;
};

inline constexpr std::array<BlockFormat, 8> kBlockFormats = {{
    {"Q8_0", 32, 34},
    {"Q4_0", 32, 18},
    {"Q4_1", 32, 20},
    {"Q5_0", 32, 22},
    {"Q5_1", 32, 24},
    {"Q4_K", 256, 144},
    {"Q5_K", 256, 176},
    {"Q6_K", 256, 210},
}};

// Each checks all of an op's arguments but their devices, and returns the op's contiguous, unwritten result.
//
// After that, `blocks` is contiguous uint8 with whole blocks in each row, and the floating-point operands share one of
// float32, bfloat16 and float16. `input` and `bias` may have any strides, `blocks` any address, and any size may be 0.
at::Tensor BlockLinearResult(const at::Tensor& input, const at::Tensor& blocks, std::string_view format,
                             const std::optional<at::Tensor>& bias);
at::Tensor DequantizeBlocksResult(const at::Tensor& blocks, std::string_view format, at::ScalarType dtype);

}  // namespace torch_mydev
