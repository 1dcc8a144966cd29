// Products with quantised weights: GGUF's blocks, PyTorch's int8 rows and int4 tiles, and bitsandbytes' NF4 and FP4.
#include <ATen/ops/linear.h>

#include <algorithm>
#include <bit>

#include "csrc/host/quant/linear.h"
#include "torch_ext/common/codebook.h"
#include "torch_ext/common/int4_tiles.h"
#include "torch_ext/common/quantized_blocks.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/host/compiled/launch.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

using mydev::host::kChunk;
using mydev::host::PackedWeights;

// A contiguous tensor that lies wholly in its storage.
at::Tensor Readable(const at::Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  Check(bridge::CheckWithinStorage(tensor));
  return tensor.resolve_neg().contiguous();
}

at::Tensor ReadableFloats(const at::Tensor& tensor) { return Converted(Readable(tensor), at::kFloat); }

const uint8_t* BytesOf(const at::Tensor& tensor) { return static_cast<const uint8_t*>(tensor.const_data_ptr()); }

const mydev::host::QuantKernels& QuantKernelsFor(const mydev::host::Processor& processor, std::string_view format) {
  const mydev::host::QuantKernels* kernels = FindQuantKernels(processor.isa, format);
  TORCH_CHECK(kernels, "the host engine has no decoder for ", format, ". Expand the weights first.");
  return *kernels;
}

// With no kernels of our own, ATen multiplies by a panel of expanded weights at a time.
at::Tensor PanelProduct(at::Tensor out, const at::Tensor& input, std::string_view format, const PackedWeights& weights,
                        const std::optional<at::Tensor>& bias) {
  constexpr int64_t kPanelWeights = 1 << 19;
  const mydev::host::Processor processor = GetProcessor();
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::Tensor x = input.to(at::kFloat);
  const int64_t step = std::max<int64_t>(kPanelWeights / weights.depth, 1);
  for (int64_t row = 0; row < weights.columns; row += step) {
    const int64_t end = std::min(row + step, weights.columns);
    const at::Tensor panel = NewTensor({end - row, weights.depth}, at::kFloat);
    Dequantize(processor, QuantKernelsFor(processor, format), weights, {row, end}, MutableElements(panel));
    const at::Tensor sums = at::linear(x, panel);
    out.slice(-1, row, end).copy_(IsPresent(bias) ? sums.add_(bias->slice(0, row, end)) : sums);
  }
  return out;
}

// Needs no size of zero.
at::Tensor PackedProduct(at::Tensor out, const at::Tensor& input, std::string_view format, const PackedWeights& weights,
                         const std::optional<at::Tensor>& bias) {
  if (!HasOwnKernels()) return PanelProduct(std::move(out), input, format, weights, bias);
  const mydev::host::Processor processor = GetProcessor();
  const at::Tensor x = Readable(input);
  const std::optional<at::Tensor> addend = IsPresent(bias) ? std::optional(ReadableFloats(*bias)) : std::nullopt;
  const mydev::host::QuantLinear linear = {.x = Elements(x),
                                           .rows = x.numel() / weights.depth,
                                           .kernels = &QuantKernelsFor(processor, format),
                                           .weights = weights,
                                           .bias = Floats(addend),
                                           .out = MutableElements(out)};
  const PackedWeights& from = linear.weights;
  Launch<mydev::host::QuantLinear, mydev::host::Multiply>(
      linear, out, linear.x.data, linear.bias, linear.out.data, from.data, from.scales, from.code, from.scale_indices,
      from.scale_code, from.scale_offset, from.scales_and_zeros.data);
  return out;
}

at::Tensor NewLinearResult(const at::Tensor& input, int64_t columns) {
  at::DimVector sizes(input.sizes());
  sizes.back() = columns;
  return NewTensor(sizes, input.scalar_type());
}

void DecodeInto(const at::Tensor& out, std::string_view format, const PackedWeights& weights) {
  const mydev::host::Processor processor = GetProcessor();
  const at::Tensor decoded =
      HasOwnKernels() || out.scalar_type() == at::kFloat ? out : NewTensor(out.sizes(), at::kFloat);
  Dequantize(processor, QuantKernelsFor(processor, format), weights, {0, weights.columns}, MutableElements(decoded));
  if (!decoded.is_same(out)) out.copy_(decoded);
}

PackedWeights RowsOf(const at::Tensor& bytes, int64_t depth) {
  Check(bridge::CheckWithinStorage(bytes));
  return {BytesOf(bytes), bytes.size(-1), bytes.numel() / bytes.size(-1), depth};
}

at::Tensor DequantizeBlocks(const at::Tensor& blocks, std::string_view format, at::ScalarType dtype) {
  at::Tensor out = DequantizeBlocksResult(blocks, format, dtype);
  if (out.numel() > 0) DecodeInto(out, format, RowsOf(blocks, out.size(-1)));
  return out;
}

at::Tensor BlockLinear(const at::Tensor& input, const at::Tensor& blocks, std::string_view format,
                       const std::optional<at::Tensor>& bias) {
  at::Tensor out = BlockLinearResult(input, blocks, format, bias);
  if (out.numel() == 0) return out;
  if (input.numel() == 0) return IsPresent(bias) ? out.copy_(*bias) : out.zero_();
  return PackedProduct(std::move(out), input, format, RowsOf(blocks, input.size(-1)), bias);
}

// As a std::optional, so that a capture records the call.
std::optional<at::Tensor> Int4Product(const at::Tensor& input, const at::Tensor& tiles, int64_t group_size,
                                      const at::Tensor& scales_and_zeros) {
  at::Tensor out = Int4ProductResult(input, tiles, group_size, scales_and_zeros);
  if (input.numel() == 0 || out.numel() == 0) return out.zero_();
  const at::Tensor bytes = Readable(tiles);
  const at::Tensor pairs = Readable(scales_and_zeros);
  const PackedWeights weights = {.data = BytesOf(bytes),
                                 .row_bytes = input.size(1) / 2,
                                 .columns = out.size(1),
                                 .depth = input.size(1),
                                 .block_shift = std::countr_zero<uint64_t>(group_size),
                                 .scales_and_zeros = Elements(pairs)};
  return PackedProduct(std::move(out), input, mydev::Cat("int4_tiles_", 2 * tiles.size(3)), weights, std::nullopt);
}

// What ATen would refuse is left to it.
std::optional<at::Tensor> Int8PackedProduct(const at::Tensor& input, const at::Tensor& weight,
                                            const at::Tensor& scales) {
  if (!IsAddressableReal(input) || !IsAddressable(weight) || !IsAddressable(scales) || input.dim() != 2 ||
      weight.scalar_type() != at::kChar || weight.dim() != 2 || !weight.is_contiguous() ||
      weight.size(1) != input.size(1) || scales.scalar_type() != input.scalar_type() || scales.dim() != 1 ||
      scales.size(0) != weight.size(0)) {
    return std::nullopt;
  }
  const at::Tensor row_scales = ReadableFloats(scales);
  PackedWeights weights = RowsOf(weight, weight.size(1));
  weights.scales = Floats(row_scales);
  return PackedProduct(NewLinearResult(input, weights.columns), input, "int8", weights, std::nullopt);
}

// Calls `use` with the weights in rows of `depth`, unless the decoder cannot take those.
std::optional<at::Tensor> WithCodebookRows(const CodebookWeights& from, int64_t depth,
                                           absl::FunctionRef<at::Tensor(const PackedWeights&)> use) {
  const int64_t count = c10::multiply_integers(from.shape);
  if (count == 0 || depth % kChunk != 0) return std::nullopt;
  const at::Tensor packed = Readable(from.packed);
  const at::Tensor absmax = Readable(from.absmax);
  const at::Tensor code = Readable(from.code);
  const at::Tensor indices = Readable(from.absmax_8bit);
  const at::Tensor scale_code = Readable(from.absmax_code);
  const at::Tensor offset = Readable(from.absmax_offset);
  const bool nested = indices.defined();
  return use({.data = BytesOf(packed),
              .row_bytes = depth / 2,
              .columns = count / depth,
              .depth = depth,
              .scales = Floats(absmax),
              .block_shift = std::countr_zero<uint64_t>(from.blocksize),
              .code = Floats(code),
              .scale_indices = nested ? BytesOf(indices) : nullptr,
              .scale_code = nested ? Floats(scale_code) : nullptr,
              .scale_offset = nested ? Floats(offset) : nullptr});
}

std::optional<at::Tensor> DequantizeCodebook(const CodebookWeights& from, at::ScalarType dtype) {
  // Blocks run on from row to row, so any length of row that divides the whole will do.
  const int64_t count = c10::multiply_integers(from.shape);
  return WithCodebookRows(from, std::min<int64_t>(count & -count, 4096), [&](const PackedWeights& weights) {
    at::Tensor out = NewTensor(from.shape, dtype);
    DecodeInto(out, "4bit", weights);
    return out;
  });
}

std::optional<at::Tensor> CodebookLinear(const at::Tensor& input, const CodebookWeights& from,
                                         const std::optional<at::Tensor>& bias) {
  if (input.numel() == 0) return std::nullopt;
  return WithCodebookRows(from, input.size(-1), [&](const PackedWeights& weights) {
    return PackedProduct(NewLinearResult(input, weights.columns), input, "4bit", weights, bias);
  });
}

}  // namespace

MYDEV_HOST_OPS(table) {
  table.Add("mydev::dequantize_blocks", &DequantizeBlocks);
  table.Add("mydev::block_linear", &BlockLinear);
  table.Add("_weight_int4pack_mm", &Int4Product);
  if (!HasOwnKernels()) return;
  table.Add("_weight_int8pack_mm", &Int8PackedProduct);
  AddCodebookOps(table, {.dequantize = DequantizeCodebook, .linear = CodebookLinear});
}

}  // namespace torch_mydev::host
