// Nested tensors: the strided layout, and the dense ops that the jagged layout, written in Python, is built on.
#include <ATen/NestedTensorImpl.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/native_layer_norm.h>
#include <ATen/ops/searchsorted.h>

#include "torch_ext/aten/tensor_impls.h"
#include "torch_ext/common/encoder_attention.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

constexpr std::string_view kReused =
    "_nested_tensor_size _nested_tensor_strides _nested_tensor_storage_offsets _nested_from_padded_and_nested_example "
    "to_padded_tensor values unbind alias detach clone copy _to_copy empty_like ones_like is_same_size is_pinned "
    "_pin_memory cat chunk narrow select _nested_select_backward split_with_sizes squeeze unsqueeze transpose view "
    "abs add sub mul div neg sgn sin cos sqrt tanh relu gelu gelu_backward silu silu_backward threshold_backward "
    "eq ge gt all isinf isnan isneginf isposinf logical_not where masked_fill fill zero normal native_dropout "
    "native_dropout_backward embedding linear linear_backward matmul matmul_backward bmm _softmax _safe_softmax "
    "_softmax_backward_data _transformer_encoder_layer_fwd";

// The normalised dimensions are regular, so the buffer is a matrix with one row for each of their blocks.
std::tuple<at::Tensor, at::Tensor, at::Tensor> NestedLayerNorm(const at::Tensor& input, at::IntArrayRef shape,
                                                               const std::optional<at::Tensor>& weight,
                                                               const std::optional<at::Tensor>& bias, double epsilon) {
  const at::Tensor packed = input.contiguous();
  const at::native::NestedTensorImpl* impl = at::native::get_nested_tensor_impl(packed);
  const int64_t first = input.dim() - std::ssize(shape);
  for (int64_t i = 0; i < std::ssize(shape); ++i) {
    TORCH_CHECK(first > 0 && impl->opt_size(first + i) == shape[i], "layer_norm(): normalized_shape ", shape,
                " must be the last sizes of every component of the nested tensor");
  }
  at::DimVector rows(shape);
  rows.insert(rows.begin(), -1);
  auto [out, mean, inverse_deviation] =
      at::native_layer_norm(impl->get_buffer().view(rows), shape, weight, bias, epsilon);
  return {at::native::wrap_buffer(out.reshape(-1), impl->get_nested_sizes()), mean.view(-1),
          inverse_deviation.view(-1)};
}

const at::Tensor& OnlyOffsets(at::TensorList offsets) {
  TORCH_CHECK(offsets.size() == 1 && offsets[0].dim() == 1, mydev::CurrentOpName(),
              "(): only one jagged dimension, with 1-D offsets, is supported");
  return offsets[0];
}

at::Tensor JaggedToPadded(const at::Tensor& values, at::TensorList all_offsets, at::IntArrayRef max_lengths,
                          double padding) {
  const at::Tensor offsets = OnlyOffsets(all_offsets).unsqueeze(1);
  const at::Tensor rows = offsets.slice(0, 0, -1).add(at::arange(max_lengths.at(0), offsets.options()));
  at::DimVector one_row(values.sizes());
  one_row[0] = 1;
  // Through a double tensor, because a padding that is too large for the dtype is no error here.
  const at::Tensor filler = values.new_full(one_row, padding, values.options().dtype(at::kDouble)).to(values.dtype());
  return at::cat({values, filler}).index({rows.where(rows.lt(offsets.slice(0, 1)), values.size(0))});
}

at::Tensor PaddedToJagged(const at::Tensor& padded, at::TensorList all_offsets, std::optional<int64_t> total_length) {
  const at::Tensor offsets = OnlyOffsets(all_offsets).contiguous();
  const at::Tensor rows = at::arange(total_length ? *total_length : offsets[-1].item<int64_t>(), offsets.options());
  const at::Tensor sequences = at::searchsorted(offsets.slice(0, 1), rows, /*out_int32=*/false, /*right=*/true);
  return padded.index({sequences, rows.sub(offsets.index_select(0, sequences))});
}

}  // namespace

MYDEV_COMMON_OPS(table) {
  ReuseAten(table, {"_nested_view_from_buffer", "_nested_compute_contiguous_strides_offsets", "_nested_from_padded",
                    "_nested_tensor_from_mask", "_nested_tensor_from_mask_left_aligned"});
  OpTable& nested = OpTable::For(c10::DispatchKey::NestedTensor);
  nested.Add("native_layer_norm", &NestedLayerNorm);
  AddEncoderAttention(nested);
  ReuseAten(nested, nested.Missing(kReused));
}

MYDEV_CUDA_OPS(table) {
  table.Add("_jagged_to_padded_dense_forward", &JaggedToPadded);
  table.Add("_padded_dense_to_jagged_forward", &PaddedToJagged);
}

}  // namespace torch_mydev
