#include "torch_ext/common/quantized_blocks.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <algorithm>
#include <string>
#include <vector>

#include "csrc/core/block_formats.h"

namespace torch_mydev {
namespace {

using mydev::BlockFormat;
using mydev::kBlockFormats;

const BlockFormat& FindBlockFormat(std::string_view op, std::string_view name) {
  const auto* const found = std::ranges::find(kBlockFormats, name, &BlockFormat::name);
  if (found != kBlockFormats.end()) return *found;
  std::string names;
  for (const BlockFormat& format : kBlockFormats) names.append(names.empty() ? "" : ", ").append(format.name);
  TORCH_CHECK_VALUE(false, op, "(): 'format' is '", name, "'. Use one of ", names, ".");
}

// The number of weights in a row.
c10::SymInt CheckBlocks(std::string_view op, const at::Tensor& blocks, std::string_view name) {
  const BlockFormat& format = FindBlockFormat(op, name);
  TORCH_CHECK(blocks.scalar_type() == at::kByte && blocks.dim() > 0, op,
              "(): 'blocks' must hold rows of the file's bytes as uint8, but has dtype ", blocks.scalar_type(),
              " and shape ", blocks.sym_sizes(), ".");
  TORCH_CHECK(blocks.sym_size(-1) % format.bytes == 0, op, "(): 'blocks' has rows of ", blocks.sym_size(-1),
              " bytes, but a ", name, " block has ", format.bytes, ". Pass whole blocks, and their own format.");
  TORCH_CHECK(blocks.is_contiguous(), op, "(): 'blocks' must be contiguous. Call .contiguous() on it.");
  return blocks.sym_size(-1) / format.bytes * format.elements;
}

void CheckBlockDtype(std::string_view op, std::string_view argument, at::ScalarType dtype) {
  TORCH_CHECK(dtype == at::kFloat || dtype == at::kBFloat16 || dtype == at::kHalf, op, "(): '", argument, "' is ",
              dtype, ". Use float32, bfloat16 or float16.");
}

at::Tensor WithLastSize(const at::Tensor& like, c10::SymInt size, at::ScalarType dtype) {
  c10::SymDimVector sizes(like.sym_sizes().begin(), like.sym_sizes().end());
  sizes.back() = std::move(size);
  return like.new_empty_symint(sizes, like.options().dtype(dtype));
}

template <class Signature>
c10::TypedOperatorHandle<Signature> BlockOp(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

at::Tensor CallBlockLinear(const at::Tensor& input, const at::Tensor& blocks, std::string_view format,
                           const std::optional<at::Tensor>& bias) {
  static const auto op = BlockOp<decltype(BlockLinearResult)>("mydev::block_linear");
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return op.call(input, blocks, format, bias);
}

// `grad` times the weights, which are expanded a panel at a time: a whole output layer could take gigabytes.
at::Tensor BlockLinearInputGradient(const at::Tensor& grad, const at::Tensor& blocks, std::string_view format) {
  static const auto dequantize = BlockOp<decltype(DequantizeBlocksResult)>("mydev::dequantize_blocks");
  constexpr int64_t kPanelBytes = int64_t{1} << 22;
  const auto size = [&](int dim) { return blocks.sym_size(dim).guard_int(__FILE__, __LINE__); };
  const int64_t panel_rows = std::max<int64_t>(kPanelBytes / std::max<int64_t>(size(1), 1), 1);
  const auto product = [&](int64_t row) {
    const at::Tensor weights = dequantize.call(blocks.slice(0, row, row + panel_rows), format, grad.scalar_type());
    return grad.slice(-1, row, row + panel_rows).matmul(weights);
  };
  at::Tensor sum = product(0);
  for (int64_t row = panel_rows; row < size(0); row += panel_rows) sum = sum.to(at::kFloat).add(product(row));
  return sum.to(grad.scalar_type());
}

struct BlockLinearFunction : torch::autograd::Function<BlockLinearFunction> {
  // NOLINTBEGIN(readability-identifier-naming): PyTorch's names.
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& blocks, std::string_view format, const std::optional<at::Tensor>& bias) {
    context->save_for_backward({blocks});
    context->saved_data["format"] = std::string(format);
    context->saved_data["bias"] = bias && bias->requires_grad();
    return CallBlockLinear(input, blocks, format, bias);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& grads) {
    const at::Tensor& grad = grads[0];
    torch::autograd::variable_list result(4);
    if (context->needs_input_grad(0)) {
      result[0] = BlockLinearInputGradient(grad, context->get_saved_variables()[0],
                                           context->saved_data["format"].toStringRef());
    }
    if (context->saved_data["bias"].toBool()) result[3] = grad.sum_to_size_symint({grad.sym_size(-1)});
    return result;
  }
  // NOLINTEND(readability-identifier-naming)
};

at::Tensor BlockLinearWithGradient(const at::Tensor& input, const at::Tensor& blocks, std::string_view format,
                                   const std::optional<at::Tensor>& bias) {
  // A tangent goes to the Function too, which refuses it.
  const auto is_tracked = [](const at::Tensor& tensor) {
    return (at::GradMode::is_enabled() && tensor.requires_grad()) || tensor._fw_grad(0).defined();
  };
  if (is_tracked(input) || (bias && bias->defined() && is_tracked(*bias))) {
    return BlockLinearFunction::apply(input, blocks, format, bias);
  }
  return CallBlockLinear(input, blocks, format, bias);
}

}  // namespace

at::Tensor BlockLinearResult(const at::Tensor& input, const at::Tensor& blocks, std::string_view format,
                             const std::optional<at::Tensor>& bias) {
  constexpr std::string_view kOp = "block_linear";
  const c10::SymInt depth = CheckBlocks(kOp, blocks, format);
  CheckBlockDtype(kOp, "input", input.scalar_type());
  TORCH_CHECK(blocks.dim() == 2, kOp, "(): 'blocks' must have a row for each output, but has shape ",
              blocks.sym_sizes(), ".");
  TORCH_CHECK(input.dim() > 0 && input.sym_size(-1) == depth, kOp, "(): 'blocks' of shape ", blocks.sym_sizes(),
              " holds rows of ", depth, " ", format, " weights, but 'input' has shape ", input.sym_sizes(),
              ". Its last size must match.");
  if (bias && bias->defined()) {
    TORCH_CHECK(bias->dim() == 1 && bias->sym_size(0) == blocks.sym_size(0), kOp, "(): 'bias' must have shape [",
                blocks.sym_size(0), "], but has ", bias->sym_sizes(), ".");
    TORCH_CHECK(bias->scalar_type() == input.scalar_type(), kOp, "(): 'bias' is ", bias->scalar_type(),
                " and 'input' is ", input.scalar_type(), ". Convert one with .to().");
  }
  return WithLastSize(input, blocks.sym_size(0), input.scalar_type());
}

at::Tensor DequantizeBlocksResult(const at::Tensor& blocks, std::string_view format, at::ScalarType dtype) {
  constexpr std::string_view kOp = "dequantize_blocks";
  CheckBlockDtype(kOp, "dtype", dtype);
  return WithLastSize(blocks, CheckBlocks(kOp, blocks, format), dtype);
}

TORCH_LIBRARY_FRAGMENT(mydev, library) {
  library.def("block_linear(Tensor input, Tensor blocks, str format, Tensor? bias=None) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.def("dequantize_blocks(Tensor blocks, str format, ScalarType dtype) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.def("_block_formats", [] {
    std::vector<std::string> names(kBlockFormats.size());
    std::ranges::transform(kBlockFormats, names.begin(), &BlockFormat::name);
    return names;
  });
  library.impl("block_linear", c10::DispatchKey::Meta, &BlockLinearResult);
  library.impl("block_linear", c10::DispatchKey::Autograd, &BlockLinearWithGradient);
  library.impl("dequantize_blocks", c10::DispatchKey::Meta, &DequantizeBlocksResult);
  library.impl("dequantize_blocks", c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
}

}  // namespace torch_mydev
