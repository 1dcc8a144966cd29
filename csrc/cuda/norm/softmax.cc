#include "csrc/cuda/norm/softmax.h"

#include "csrc/cuda/pointwise/copy.h"
#include "csrc/cuda/pointwise/elementwise.h"
#include "csrc/cuda/reduce/reduce_loop.h"
#include "csrc/cuda/reduce/rows.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

constexpr std::string_view kSoftmaxFile = "softmax.cuh";

int64_t RowLength(const Tensor& tensor, int dim) { return tensor.rank() == 0 ? 1 : tensor.size(dim); }

bool GoesByRows(const Tensor& tensor, int dim) {
  if (tensor.rank() == 0) return true;
  return Product(tensor.sizes().subspan(dim + 1)) == 1 &&
         SuitsOneBlockEach(tensor.numel() / tensor.size(dim), tensor.size(dim));
}

RowLaunch RowsAlong(const Tensor& tensor, int dim, int operands) {
  return PlanRows(tensor, tensor.numel() / RowLength(tensor, dim), RowLength(tensor, dim), operands);
}

absl::StatusOr<Tensor> OneForEachRow(const Tensor& tensor, int dim, Stream stream) {
  return Empty(ReducedSizes(tensor.sizes(), OneDim(dim)), ComputeType(tensor.dtype()), stream);
}

}  // namespace

absl::Status Softmax(SoftmaxKind kind, const Tensor& input, int dim, const Tensor& out, Stream stream) {
  if (input.numel() == 0) return absl::OkStatus();
  if (GoesByRows(input, dim)) {
    MYDEV_ASSIGN_OR_RETURN(const Tensor rows, Contiguous(input, stream));
    MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel(kSoftmaxFile, "softmax_rows", input.dtype(), out.dtype()));
    const RowLaunch launch = RowsAlong(rows, dim, 1);
    return WriteContiguous(out, out.dtype(), stream, [&](const Tensor& target) {
      return kernel.Launch(stream, launch.shape, launch.plan, kind, rows.data(), target.data());
    });
  }
  MYDEV_ASSIGN_OR_RETURN(const Tensor max, OneForEachRow(input, dim, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor factor, OneForEachRow(input, dim, stream));
  MYDEV_RETURN_IF_ERROR(
      Reduce({kSoftmaxFile, Instantiate("SoftmaxStatsOp", max.dtype()), 2 * max.element_size(), ParamsOf(kind)},
             {input}, OneDim(dim), {max, factor}, stream));
  return Map({kSoftmaxFile, "softmax_element"}, max.dtype(), out,
             {input, max, factor, Operand::Struct("SoftmaxKind", kind)}, stream);
}

absl::Status SoftmaxBackward(SoftmaxKind kind, const Tensor& grad, const Tensor& output, int dim,
                             const Tensor& grad_input, Stream stream) {
  if (grad.numel() == 0) return absl::OkStatus();
  if (GoesByRows(grad, dim)) {
    MYDEV_ASSIGN_OR_RETURN(const Tensor grad_rows, Contiguous(grad, output.dtype(), stream));
    MYDEV_ASSIGN_OR_RETURN(const Tensor output_rows, Contiguous(output, stream));
    MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                           GetKernel(kSoftmaxFile, "softmax_grad_rows", output.dtype(), grad_input.dtype()));
    const RowLaunch launch = RowsAlong(grad_rows, dim, 2);
    return WriteContiguous(grad_input, grad_input.dtype(), stream, [&](const Tensor& target) {
      return kernel.Launch(stream, launch.shape, launch.plan, kind, grad_rows.data(), output_rows.data(),
                           target.data());
    });
  }
  MYDEV_ASSIGN_OR_RETURN(const Tensor sum, OneForEachRow(output, dim, stream));
  MYDEV_RETURN_IF_ERROR(
      Reduce({kSoftmaxFile, Instantiate("SoftmaxGradSumOp", sum.dtype()), sum.element_size(), ParamsOf(kind)},
             {grad, output}, OneDim(dim), {sum}, stream));
  return Map({kSoftmaxFile, "softmax_grad_element"}, sum.dtype(), grad_input,
             {grad, output, sum, Operand::Struct("SoftmaxKind", kind)}, stream);
}

}  // namespace mydev::cuda
