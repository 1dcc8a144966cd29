// Embeddings and embedding bags, with their gradients.
#include "csrc/cuda/index/embedding.h"

#include <ATen/OpMathType.h>
#include <ATen/TensorUtils.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/scalar_tensor.h>

#include "csrc/cuda/pointwise/elementwise.h"
#include "torch_ext/cuda/index/indexing.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

using mydev::cuda::Combine;
using mydev::cuda::Order;
using mydev::cuda::SelectSlices;
using mydev::device::BagMode;

void CheckIndexType(const char* op, const at::Tensor& tensor, const char* name, int position) {
  at::checkScalarTypes(op, {tensor, name, position}, {at::kLong, at::kInt});
}

at::Tensor Embedding(const at::Tensor& weight, const at::Tensor& indices, int64_t /*padding_row*/,
                     bool /*scale_by_frequency*/, bool /*sparse*/) {
  TORCH_CHECK(weight.dim() == 2, "'weight' must be 2-D");
  CheckIndexType("embedding", indices, "indices", 1);
  const mydev::cuda::Selection rows = SelectSlices(In(weight), 0, In(indices));
  at::Tensor out = NewTensor(bridge::ToIntArrayRef(rows.base.sizes()), weight.scalar_type());
  Check(mydev::cuda::Gather(Out(out), rows, OpStream()));
  return out;
}

at::Tensor EmbeddingBackward(const at::Tensor& grad, const at::Tensor& indices, int64_t rows, int64_t padding_row,
                             bool scale_by_frequency) {
  CheckIndexType("embedding_backward", indices, "indices", 2);
  RequireDType(grad.scalar_type(), kFloats | kComplexes);
  at::DimVector sizes(indices.sizes());
  sizes.push_back(grad.size(-1));
  const at::ScalarType type = scale_by_frequency ? at::toOpMathType(grad.scalar_type()) : grad.scalar_type();
  const at::Tensor sums = NewTensor({rows, grad.size(-1)}, type).zero_();
  Scatter(SelectSlices(Out(sums), 0, In(indices)), In(grad.reshape(sizes)), Combine::kAdd, Order::kFixed);
  if (padding_row >= 0 && padding_row < rows) sums.select(0, padding_row).zero_();
  if (scale_by_frequency) {
    const at::Tensor counts = NewTensor({rows}, at::kLong).zero_();
    Scatter(SelectSlices(Out(counts), 0, In(indices)), In(at::scalar_tensor(1, counts.options())), Combine::kAdd);
    sums.div_(counts.clamp_min_(1).unsqueeze(1));
  }
  return sums.to(grad.scalar_type());
}

// A row that is named twice is scaled once, because all rows are read before any is written.
at::Tensor& Renormalize(at::Tensor& weight, const at::Tensor& indices, double max_norm, double norm_type) {
  at::checkDim("embedding_renorm_", at::TensorArg(weight, "self", 1), 2);
  CheckIndexType("embedding_renorm_", indices, "indices", 2);
  const c10::List<std::optional<at::Tensor>> chosen({indices});
  const at::Tensor rows = weight.index(chosen);
  const at::Tensor norms = at::linalg_vector_norm(rows, norm_type, -1, /*keepdim=*/true).to(at::kDouble);
  const at::Tensor scales = norms.add(1e-7).reciprocal_().mul_(max_norm).where(norms.gt(max_norm), 1);
  return weight.index_put_(chosen, rows.mul_(scales.to(at::toOpMathType(weight.scalar_type()))));
}

void CheckBags(const at::Tensor& weight, const at::Tensor& indices, const at::Tensor& offsets, int64_t mode,
               const std::optional<at::Tensor>& scales) {
  TORCH_CHECK(indices.dim() == 1 || indices.dim() == 2,
              "input has to be a 1D or 2D Tensor, but got Tensor of dimension ", indices.dim());
  TORCH_CHECK(offsets.dim() == 1, "offsets has to be a 1D Tensor, but got Tensor of dimension ", offsets.dim());
  TORCH_CHECK(weight.dim() == 2, "weight has to be a 2D Tensor, but got Tensor of dimension ", weight.dim());
  TORCH_CHECK(mode >= 0 && mode <= 2, "embedding_bag: mode has to be 0 (sum), 1 (mean) or 2 (max), but got ", mode);
  CheckIndexType("embedding_bag", indices, "indices", 1);
  at::checkScalarTypes("embedding_bag", {weight, "weight", 1}, {at::kHalf, at::kBFloat16, at::kFloat, at::kDouble});
  if (!IsPresent(scales)) return;
  TORCH_CHECK(mode == 0, "embedding_bag: per_sample_weights only supported with mode='sum'");
  TORCH_CHECK(scales->scalar_type() == weight.scalar_type() && scales->sizes() == indices.sizes(),
              "embedding_bag: expected per_sample_weights to have the dtype of weight and the shape of input");
}

// Besides the output: the bag of each index, the size of each bag and the rows of the maxima, shaped as on CUDA.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> EmbeddingBag(
    const at::Tensor& weight, const at::Tensor& given_indices, const at::Tensor& given_offsets,
    bool /*scale_by_frequency*/, int64_t mode, bool /*sparse*/, const std::optional<at::Tensor>& scales,
    bool include_last_offset, int64_t padding_row) {
  const at::ScalarType index_type = at::promoteTypes(given_indices.scalar_type(), given_offsets.scalar_type());
  const at::Tensor offsets = given_offsets.to(index_type).contiguous();
  at::Tensor indices = given_indices.to(index_type).contiguous();
  CheckBags(weight, indices, offsets, mode, scales);
  indices = indices.view(-1);
  const int64_t bags = offsets.numel() - (include_last_offset ? 1 : 0);
  TORCH_CHECK(bags >= 0, "include_last_offset: number of offset should be at least 1");

  const auto bag_mode = static_cast<BagMode>(mode);
  const at::Tensor out = NewTensor({bags, weight.size(1)}, weight.scalar_type());
  const at::Tensor bag_of_index = NewTensor(indices.sizes(), index_type);
  const at::Tensor sizes = NewTensor(offsets.sizes(), index_type).zero_();
  const at::Tensor argmax = bag_mode == BagMode::kMax ? NewTensor(out.sizes(), index_type) : NewTensor({0}, index_type);
  Check(mydev::cuda::EmbeddingBag(
      {In(weight), In(indices), In(offsets), IsPresent(scales) ? std::optional(In(scales->contiguous())) : std::nullopt,
       bag_mode, padding_row, Out(out), Out(sizes), Out(argmax)},
      OpStream()));
  Check(mydev::cuda::FindBags(Out(bag_of_index), In(offsets), OpStream()));
  return {out, bag_of_index, sizes, argmax};
}

// The gradient of each index's bag. Indices after a last offset are in no bag, and get zero.
at::Tensor GradientOfEachIndex(const at::Tensor& grad, const at::Tensor& bag_of_index) {
  return at::cat({grad, grad.new_zeros({1, grad.size(1)})}).index_select(0, bag_of_index);
}

at::Tensor EmbeddingBagBackward(const at::Tensor& grad, const at::Tensor& indices, const at::Tensor& bag_of_index,
                                const at::Tensor& sizes, const at::Tensor& argmax, int64_t rows,
                                bool scale_by_frequency, int64_t mode, const std::optional<at::Tensor>& scales,
                                int64_t padding_row) {
  const auto bag_mode = static_cast<BagMode>(mode);
  if (bag_mode == BagMode::kMax) {
    at::Tensor sums = grad.new_zeros({rows, grad.size(1)});
    TORCH_CHECK(argmax.sizes() == grad.sizes(),
                "embedding_bag_backward: expected maximum_indices of the shape of grad");
    Scatter(mydev::cuda::SelectElements(Out(sums), 0, In(argmax.clamp_min(0))), In(grad.where(argmax.ge(0), 0)),
            Combine::kAdd, Order::kFixed);
    return sums;
  }
  const at::Tensor per_row =
      bag_mode == BagMode::kMean ? grad.div(sizes.narrow(0, 0, grad.size(0)).clamp_min(1).unsqueeze(1)) : grad;
  const at::Tensor per_index = GradientOfEachIndex(per_row, bag_of_index);
  if (IsPresent(scales)) per_index.mul_(scales->unsqueeze(1));
  return EmbeddingBackward(per_index, indices, rows, padding_row, scale_by_frequency);
}

at::Tensor ScalesBackward(const at::Tensor& grad, const at::Tensor& weight, const at::Tensor& indices,
                          const at::Tensor& /*offsets*/, const at::Tensor& bag_of_index, int64_t mode,
                          int64_t padding_row) {
  TORCH_CHECK(mode == 0, "embedding_bag_backward: per_sample_weights only supported for mode='sum'");
  const at::Tensor products = GradientOfEachIndex(grad, bag_of_index)
                                  .to(at::toOpMathType(grad.scalar_type()))
                                  .mul_(weight.index_select(0, indices));
  return products.sum(1).where(indices.ne(padding_row), 0).to(grad.scalar_type());
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("embedding", &Embedding);
  table.Add("embedding_dense_backward", &EmbeddingBackward);
  table.Add("embedding_renorm_", &Renormalize);
  table.Add("_embedding_bag", &EmbeddingBag);
  table.Add("_embedding_bag_forward_only", &EmbeddingBag);
  ReuseAten(table, {"_embedding_bag_backward"});
  table.Add("_embedding_bag_dense_backward", &EmbeddingBagBackward);
  table.Add("_embedding_bag_per_sample_weights_backward", &ScalesBackward);
}

}  // namespace torch_mydev
