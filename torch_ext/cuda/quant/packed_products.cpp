#include <ATen/BlasBackend.h>
#include <ATen/ops/_scaled_mm_v2_ops.h>
#include <c10/util/Metaprogramming.h>
#include <c10/util/accumulate.h>

#include <string>

#include "absl/functional/function_ref.h"
#include "csrc/cuda/quant/packed_gemm.h"
#include "torch_ext/common/codebook.h"
#include "torch_ext/common/int4_tiles.h"
#include "torch_ext/common/quantized_blocks.h"
#include "torch_ext/cuda/gemm/matmul.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

using at::Tensor;

constexpr DTypeSet kActivationTypes{at::kFloat, at::kHalf, at::kBFloat16};

Tensor AsMatrix(const Tensor& tensor) {
  return tensor.reshape({c10::multiply_integers(tensor.sizes().slice(0, tensor.dim() - 1)), tensor.size(-1)});
}

Tensor MultiplyPacked(Tensor out, const Tensor& input, const mydev::cuda::PackedWeights& weights,
                      mydev::cuda::PackedGemmOptions options) {
  options.allow_tf32 = AllowsTf32();
  Check(mydev::cuda::PackedGemm(Out(AsMatrix(out)), In(AsMatrix(input)), weights, options, OpStream()));
  return out;
}

Tensor BlockLinear(const Tensor& input, const Tensor& blocks, std::string_view format, OptionalTensor bias) {
  Tensor out = BlockLinearResult(input, blocks, format, bias);
  return MultiplyPacked(std::move(out), input, {format, In(blocks)}, {.bias = In(bias)});
}

Tensor DequantizeBlocks(const Tensor& blocks, std::string_view format, at::ScalarType type) {
  Tensor out = DequantizeBlocksResult(blocks, format, type);
  Check(mydev::cuda::Dequantize(Out(out), {format, In(blocks)}, OpStream()));
  return out;
}

Tensor Int8Product(const Tensor& input, const Tensor& weights, const Tensor& scales) {
  constexpr const char* kOp = "_weight_int8pack_mm(): ";
  TORCH_CHECK(input.dim() == 2 && kActivationTypes.contains(input.scalar_type()), kOp,
              "'self' must be a matrix of bfloat16, float16 or float32, but is ", input.scalar_type(), " of shape ",
              input.sizes(), ".");
  TORCH_CHECK(weights.scalar_type() == at::kChar && weights.dim() == 2 && weights.size(1) == input.size(1), kOp,
              "'mat2' must be an int8 matrix with rows of ", input.size(1), ", but is ", weights.scalar_type(),
              " of shape ", weights.sizes(), ".");
  TORCH_CHECK(scales.is_floating_point() && scales.dim() == 1 && scales.size(0) == weights.size(0), kOp,
              "'scales' must be floating-point of shape [", weights.size(0), "], but is ", scales.scalar_type(),
              " of shape ", scales.sizes(), ".");
  return MultiplyPacked(NewTensor({input.size(0), weights.size(0)}, input.scalar_type()), input, {"int8", In(weights)},
                        {.column_scales = In(scales)});
}

Tensor Int4Product(const Tensor& input, const Tensor& tiles, int64_t group_size, const Tensor& scales_and_zeros) {
  Tensor out = Int4ProductResult(input, tiles, group_size, scales_and_zeros);
  const std::string format = mydev::Cat("int4_tiles_", 2 * tiles.size(3));
  const int64_t words = tiles.size(1) * 32 * tiles.size(3);
  const Tensor bytes = tiles.contiguous().as_strided({tiles.size(0), words}, {words, 1}).view(at::kByte);
  return MultiplyPacked(std::move(out), input, {format, In(bytes), In(scales_and_zeros)}, {});
}

// Calls `use` with the weights in rows of `depth`, unless the decoder cannot take those.
std::optional<Tensor> WithCodebookRows(const CodebookWeights& from, int64_t depth,
                                       absl::FunctionRef<Tensor(const mydev::cuda::PackedWeights&)> use) {
  const int64_t count = c10::multiply_integers(from.shape);
  if (count == 0 || depth % mydev::cuda::kCodebookRun != 0) return std::nullopt;
  const Tensor bytes = from.packed.contiguous().view(-1).view(at::kByte).slice(0, 0, count / 2).view({-1, depth / 2});
  mydev::cuda::Codebook codebook = {In(from.code), In(from.absmax), from.blocksize};
  if (from.absmax_8bit.defined())
    codebook.nested = {{In(from.absmax_8bit), In(from.absmax_code), In(from.absmax_offset)}};
  return use({.format = "4bit", .bytes = In(bytes), .codebook = std::move(codebook)});
}

std::optional<Tensor> DequantizeCodebook(const CodebookWeights& from, at::ScalarType type) {
  // Blocks run on from row to row, so the whole may be one.
  return WithCodebookRows(from, c10::multiply_integers(from.shape), [&](const mydev::cuda::PackedWeights& weights) {
    Tensor out = NewTensor(from.shape, type);
    Check(mydev::cuda::Dequantize(Out(out), weights, OpStream()));
    return out;
  });
}

std::optional<Tensor> CodebookLinear(const Tensor& input, const CodebookWeights& from, OptionalTensor bias) {
  return WithCodebookRows(from, input.size(-1), [&](const mydev::cuda::PackedWeights& weights) {
    at::DimVector sizes(input.sizes());
    sizes.back() = from.shape[0];
    return MultiplyPacked(NewTensor(sizes, input.scalar_type()), input, weights, {.bias = In(bias)});
  });
}

// One scale, or one for each row (`dim` 0) or column (1) of the result.
mydev::Tensor ScaleVector(const char* name, const Tensor& scale, int dim, int64_t count) {
  const at::DimVector sizes = {dim == 0 ? count : 1, dim == 0 ? 1 : count};
  TORCH_CHECK(scale.scalar_type() == at::kFloat && (scale.numel() == 1 || scale.sizes() == at::IntArrayRef(sizes)),
              mydev::CurrentOpName(), "(): Invalid scaling configuration. '", name,
              "' must be float32, with one element or of shape ", at::IntArrayRef(sizes), ", but is ",
              scale.scalar_type(), " of shape ", scale.sizes(), ". Block-wise scales have no kernel.");
  return In(scale.flatten());
}

Tensor ScaledMm(const Tensor& a, const Tensor& b, const Tensor& scale_a, const Tensor& scale_b, OptionalTensor bias,
                OptionalTensor scale_result, std::optional<at::ScalarType> out_type, bool /*use_fast_accum*/) {
  const std::string_view op = mydev::CurrentOpName();
  TORCH_CHECK(kFloat8s.contains(a.scalar_type()) && kFloat8s.contains(b.scalar_type()), op,
              "(): 'self' and 'mat2' must be float8, but are ", a.scalar_type(), " and ", b.scalar_type(), ".");
  TORCH_CHECK(a.dim() == 2 && b.dim() == 2 && a.size(1) == b.size(0), op,
              "(): 'self' and 'mat2' must be matrices, and their shapes cannot be multiplied (", a.sizes(), " and ",
              b.sizes(), ").");
  TORCH_CHECK(!IsPresent(bias) || bias->numel() == b.size(1), op, "(): 'bias' must have ", b.size(1),
              " elements, but has shape ", bias->sizes(), ".");
  TORCH_CHECK(!IsPresent(scale_result) || scale_result->numel() == 1, op,
              "(): 'scale_result' must have one element, but has shape ", scale_result->sizes(), ".");
  const at::ScalarType type = out_type.value_or(a.scalar_type());
  TORCH_CHECK((kActivationTypes | kFloat8s).contains(type), op, "(): 'out_dtype' is ", type,
              ". Use float32, bfloat16, float16 or a float8.");
  mydev::cuda::PackedGemmOptions options = {.column_scales = ScaleVector("scale_b", scale_b, 1, b.size(1)),
                                            .row_scales = ScaleVector("scale_a", scale_a, 0, a.size(0))};
  // The epilogue adds it in the result's type, which must not round it.
  const bool narrow =
      at::isReducedFloatingType(type) && !kFloat8s.contains(type) && (!IsPresent(bias) || bias->scalar_type() == type);
  if (IsPresent(bias)) options.bias = In(bias->flatten());
  // Either 16-bit float holds every float8 exactly.
  Tensor out =
      MultiplyPacked(NewTensor({a.size(0), b.size(1)}, narrow ? type : at::kFloat), a.to(narrow ? type : at::kHalf),
                     {mydev::Name(DTypeOf(b.scalar_type())), In(b.t())}, std::move(options));
  if (IsPresent(scale_result) && kFloat8s.contains(type)) out.div_(scale_result->flatten());
  return out.to(type);
}

// The kind of list changed when the op became a structured one.
using ScaleList =
    c10::guts::typelist::element_t<2, c10::guts::function_traits<at::_ops::_scaled_mm_v2::schema>::parameter_types>;

Tensor ScaledMmByRecipe(const Tensor& a, const Tensor& b, ScaleList scale_a, at::IntArrayRef recipe_a,
                        at::IntArrayRef /*swizzle_a*/, ScaleList scale_b, at::IntArrayRef recipe_b,
                        at::IntArrayRef /*swizzle_b*/, OptionalTensor bias, std::optional<at::ScalarType> type,
                        at::IntArrayRef contraction, bool use_fast_accum) {
  const auto has_kernel = [](ScaleList scales, at::IntArrayRef recipe) {
    using enum at::blas::ScalingType;
    return scales.size() == 1 && recipe.size() == 1 &&
           (recipe[0] == static_cast<int>(RowWise) ||
            (recipe[0] == static_cast<int>(TensorWise) && scales.front().numel() == 1));
  };
  TORCH_CHECK_VALUE(
      has_kernel(scale_a, recipe_a) && has_kernel(scale_b, recipe_b),
      "_scaled_mm_v2(): Invalid scaling configuration. Give each operand one tensor of scales: TensorWise "
      "with one element, or RowWise.");
  TORCH_CHECK_VALUE(contraction.empty() || (contraction.size() == 2 && (contraction[0] == 1 || contraction[0] == -1) &&
                                            (contraction[1] == 0 || contraction[1] == -2)),
                    "_scaled_mm_v2(): 'contraction_dim' is ", contraction, ". Transpose the operands instead.");
  return ScaledMm(a, b, scale_a.front(), scale_b.front(), bias, std::nullopt, type, use_fast_accum);
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("mydev::block_linear", &BlockLinear);
  table.Add("mydev::dequantize_blocks", &DequantizeBlocks);
  table.Add("_weight_int8pack_mm", &Int8Product);
  table.Add("_weight_int4pack_mm", &Int4Product);
  table.Add("_scaled_mm", "out", &ScaledMm);
  table.Add("_scaled_mm_v2", "out", &ScaledMmByRecipe);
  AddCodebookOps(table, {.dequantize = DequantizeCodebook, .linear = CodebookLinear});
}

}  // namespace torch_mydev
