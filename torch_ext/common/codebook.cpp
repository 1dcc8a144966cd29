#include "torch_ext/common/codebook.h"

#include <ATen/ops/linear.h>
#include <ATen/ops/stack.h>
#include <c10/util/safe_numerics.h>
#include <torch/library.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "torch_ext/bridge/tensors.h"
#include "torch_ext/dispatch/op_table.h"

namespace torch_mydev {
namespace {

constexpr int64_t kNestedBlockSize = 256;

int64_t BlocksOf(int64_t count, int64_t size) { return count / size + (count % size != 0 ? 1 : 0); }

void CheckCodebookWeights(std::string_view op, const CodebookWeights& weights, at::ScalarType dtype) {
  TORCH_CHECK(dtype == at::kFloat || dtype == at::kBFloat16 || dtype == at::kHalf, op, "(): cannot compute in ", dtype,
              ". Use float32, bfloat16 or float16.");
  TORCH_CHECK(weights.blocksize >= 32 && std::has_single_bit<uint64_t>(weights.blocksize), op, "(): 'blocksize' is ",
              weights.blocksize, ". Use a power of two from 32 up.");
  uint64_t count = 0;
  TORCH_CHECK(std::ranges::all_of(weights.shape, [](int64_t size) { return size >= 0; }) &&
                  !c10::safe_multiplies_u64(weights.shape, &count) && count <= std::numeric_limits<int64_t>::max(),
              op, "(): 'shape' is ", weights.shape, ", which no tensor has.");
  const auto check = [&](const char* name, const at::Tensor& tensor, at::ScalarType type, int64_t size) {
    TORCH_CHECK(tensor.defined(), op, "(): 'absmax_8bit' needs '", name, "' too.");
    TORCH_CHECK(tensor.scalar_type() == type && tensor.numel() == size, op, "(): '", name, "' must have ", size,
                " elements of ", type, " for weights of shape ", weights.shape, " in blocks of ", weights.blocksize,
                ", but has ", tensor.numel(), " of ", tensor.scalar_type(), ". Pass the weights' own quant_state.");
  };
  // The bytes may lie in any dtype, filled up to a whole element.
  const auto elements = static_cast<int64_t>(count);
  check("packed", weights.packed, weights.packed.scalar_type(), BlocksOf(elements, 2 * weights.packed.element_size()));
  check("code", weights.code, at::kFloat, 16);
  const int64_t blocks = BlocksOf(elements, weights.blocksize);
  const bool nested = weights.absmax_8bit.defined();
  check("absmax", weights.absmax, at::kFloat, nested ? BlocksOf(blocks, kNestedBlockSize) : blocks);
  if (!nested) return;
  check("absmax_8bit", weights.absmax_8bit, at::kByte, blocks);
  check("absmax_code", weights.absmax_code, at::kFloat, 256);
  check("absmax_offset", weights.absmax_offset, at::kFloat, 1);
}

// code[indices[i]] * scales[i / block_size], flat.
at::Tensor ScaledCodes(const at::Tensor& code, const at::Tensor& indices, const at::Tensor& scales,
                       int64_t block_size) {
  at::Tensor values = code.reshape(-1).index_select(0, indices.reshape(-1).to(at::kInt));
  const int64_t whole = values.size(0) / block_size;
  const at::Tensor flat = scales.reshape(-1);
  values.slice(0, 0, whole * block_size).view({whole, block_size}).mul_(flat.slice(0, 0, whole).unsqueeze(1));
  if (whole < flat.size(0)) values.slice(0, whole * block_size).mul_(flat.slice(0, whole));
  return values;
}

at::Tensor ExpandCodebookWeights(const CodebookWeights& weights, at::ScalarType dtype) {
  const at::Tensor scales = weights.absmax_8bit.defined() ? ScaledCodes(weights.absmax_code, weights.absmax_8bit,
                                                                        weights.absmax, kNestedBlockSize)
                                                                .add_(weights.absmax_offset.reshape(-1))
                                                          : weights.absmax;
  const at::Tensor bytes = weights.packed.contiguous().view(-1).view(at::kByte);
  const at::Tensor nibbles = at::stack({bytes.bitwise_right_shift(4), bytes.bitwise_and(15)}, 1).view(-1);
  return ScaledCodes(weights.code, nibbles.slice(0, 0, c10::multiply_integers(weights.shape)), scales,
                     weights.blocksize)
      .view(weights.shape)
      .to(dtype);
}

auto Dequantize4Bit(CodebookKernels kernels) {
  return [kernels](const at::Tensor& packed, const at::Tensor& absmax, const at::Tensor& code, int64_t blocksize,
                   at::IntArrayRef shape, at::ScalarType dtype) -> at::Tensor {
    const CodebookWeights weights = {packed, absmax, code, blocksize, shape};
    CheckCodebookWeights("dequantize_4bit", weights, dtype);
    std::optional<at::Tensor> result = kernels.dequantize ? kernels.dequantize(weights, dtype) : std::nullopt;
    return result ? *std::move(result) : ExpandCodebookWeights(weights, dtype);
  };
}

auto Linear4Bit(CodebookKernels kernels) {
  using Optional = std::optional<at::Tensor>;
  return [kernels](const at::Tensor& input, const at::Tensor& packed, const at::Tensor& absmax, const at::Tensor& code,
                   int64_t blocksize, at::IntArrayRef shape, const Optional& bias, const Optional& absmax_8bit,
                   const Optional& absmax_code, const Optional& absmax_offset) -> at::Tensor {
    const at::Tensor none;
    const CodebookWeights weights = {packed,
                                     absmax,
                                     code,
                                     blocksize,
                                     shape,
                                     absmax_8bit.value_or(none),
                                     absmax_code.value_or(none),
                                     absmax_offset.value_or(none)};
    CheckCodebookWeights("gemm_4bit", weights, input.scalar_type());
    TORCH_CHECK(shape.size() == 2 && input.dim() > 0 && input.size(-1) == shape[1],
                "gemm_4bit(): the weights have shape ", shape, " and 'input' has ", input.sizes(),
                ". They must be a matrix with the same last size.");
    TORCH_CHECK(!IsPresent(bias) || (bias->dim() == 1 && bias->size(0) == shape[0]),
                "gemm_4bit(): 'bias' must have shape [", shape[0], "], but has ", bias->sizes(), ".");
    const Optional addend = IsPresent(bias) ? Optional(bias->to(input.scalar_type())) : std::nullopt;
    if (Optional result = kernels.linear ? kernels.linear(input, weights, addend) : std::nullopt)
      return *std::move(result);
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    return at::linear(input, ExpandCodebookWeights(weights, input.scalar_type()), addend);
  };
}

}  // namespace

void AddCodebookOps(OpTable& table, CodebookKernels kernels) {
  table.Add("mydev::_dequantize_4bit", Dequantize4Bit(kernels));
  table.Add("mydev::_linear_4bit", Linear4Bit(kernels));
}

TORCH_LIBRARY_FRAGMENT(mydev, library) {
  constexpr c10::DispatchKey kComposite = c10::DispatchKey::CompositeExplicitAutograd;
  library.def(
      "_dequantize_4bit(Tensor packed, Tensor absmax, Tensor code, int blocksize, int[] shape, ScalarType dtype) -> "
      "Tensor",
      torch::dispatch(kComposite, Dequantize4Bit({})));
  library.def(
      "_linear_4bit(Tensor input, Tensor packed, Tensor absmax, Tensor code, int blocksize, int[] shape, "
      "Tensor? bias=None, Tensor? absmax_8bit=None, Tensor? absmax_code=None, Tensor? absmax_offset=None) -> Tensor",
      torch::dispatch(kComposite, Linear4Bit({})));
}

}  // namespace torch_mydev
