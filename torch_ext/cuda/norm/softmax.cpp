#include "csrc/cuda/norm/softmax.h"

#include <ATen/ops/_log_softmax_backward_data_meta.h>
#include <ATen/ops/_log_softmax_meta.h>
#include <ATen/ops/_softmax_backward_data_meta.h>
#include <ATen/ops/_softmax_meta.h>

#include <limits>

#include "torch_ext/cuda/reduce/reduce.h"
#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {
namespace {

using mydev::cuda::SoftmaxKind;

at::Tensor Softmax(SoftmaxKind kind, const at::Tensor& self, int64_t dim, at::Tensor out) {
  if (self.numel() > 0) Check(mydev::cuda::Softmax(kind, In(self, kFloats), WrapDim(self, dim), Out(out), OpStream()));
  return out;
}

at::Tensor SoftmaxBackward(SoftmaxKind kind, const at::Tensor& grad, const at::Tensor& output, int64_t dim,
                           at::Tensor grad_input) {
  TORCH_CHECK(grad.sizes() == output.sizes(), "softmax backward: 'grad_output' has sizes ", grad.sizes(),
              ", but must have those of 'output', ", output.sizes(), ".");
  if (grad.numel() == 0) return grad_input;
  Check(mydev::cuda::SoftmaxBackward(kind, In(grad, kFloats), In(output, kFloats), WrapDim(grad, dim), Out(grad_input),
                                     OpStream()));
  return grad_input;
}

template <class Forward, class Backward>
void AddSoftmax(OpTable& table, const std::string& name, SoftmaxKind kind) {
  AddStructured<Forward>(table, name, "out",
                         [kind](const Prepared& prepared, const at::Tensor& self, int64_t dim, bool) {
                           Softmax(kind, self, dim, prepared.output());
                         });
  AddStructured<Backward>(
      table, name + "_backward_data", "out",
      [kind](const Prepared& prepared, const at::Tensor& grad, const at::Tensor& output, int64_t dim, at::ScalarType) {
        SoftmaxBackward(kind, grad, output, dim, prepared.output());
      });
}

at::Tensor SafeSoftmax(const at::Tensor& self, int64_t dim, std::optional<at::ScalarType> type) {
  const at::Tensor input = type ? self.to(*type) : self;
  return Softmax(SoftmaxKind::kSafe, input, dim, NewTensor(input.sizes(), input.scalar_type()));
}

// Type 0 is an attention mask [target, source], type 1 a padding mask [batch, source], type 2 has the input's sizes.
at::Tensor MaskedSoftmax(const at::Tensor& self, const at::Tensor& mask, std::optional<int64_t> dim,
                         std::optional<int64_t> mask_type) {
  TORCH_CHECK(mask.scalar_type() == at::kBool, "Mask should be a boolean tensor");
  TORCH_CHECK(mask_type, "Mask Type should be defined");
  TORCH_CHECK(*mask_type >= 0 && *mask_type <= 2,
              "Mask Type should be 0 (src_mask) or 1 (src_key_padding_mask), or 2 (default_mask)");
  const bool of_attention = mask.dim() == 2 && self.dim() == 4 && *mask_type != 2;
  TORCH_CHECK(of_attention || mask.sizes() == self.sizes(), "For mask_type == 2 mask shape should match input shape");
  const at::Tensor hidden = of_attention && *mask_type == 1 ? mask.unsqueeze(1).unsqueeze(1) : mask;
  return self.masked_fill(hidden, -std::numeric_limits<double>::infinity()).softmax(dim.value_or(-1));
}

at::Tensor MaskedSoftmaxBackward(const at::Tensor& grad, const at::Tensor& output, const at::Tensor& mask,
                                 std::optional<int64_t> dim) {
  TORCH_CHECK(mask.scalar_type() == at::kBool, "Mask should be a boolean tensor");
  TORCH_CHECK(mask.sizes() == grad.sizes(), "Mask shape should match grad shape");
  return SoftmaxBackward(SoftmaxKind::kPlain, grad.masked_fill(mask, 0), output.masked_fill(mask, 0), dim.value_or(-1),
                         NewTensor(grad.sizes(), grad.scalar_type()));
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::meta;
  AddSoftmax<structured__softmax, structured__softmax_backward_data>(table, "_softmax", SoftmaxKind::kPlain);
  AddSoftmax<structured__log_softmax, structured__log_softmax_backward_data>(table, "_log_softmax", SoftmaxKind::kLog);
  table.Add("_safe_softmax", &SafeSoftmax);
  table.Add("_masked_softmax", &MaskedSoftmax);
  table.Add("_masked_softmax_backward", &MaskedSoftmaxBackward);
}

}  // namespace torch_mydev
