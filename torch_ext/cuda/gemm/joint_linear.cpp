// The op that python/torch_mydev/compile/linears.py puts into compiled graphs.
#include <torch/library.h>

#include <vector>

#include "csrc/cuda/gemm/joint_gemv.h"
#include "torch_ext/cuda/gemm/matmul.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

at::Tensor JointLinear(const at::Tensor& input, at::TensorList weights) {
  const at::ScalarType type = input.scalar_type();
  TORCH_CHECK(input.dim() == 2 && (type == at::kFloat || type == at::kHalf || type == at::kBFloat16),
              "_joint_linear(): 'input' must be a matrix of float32, float16 or bfloat16, but is ", type, " of shape ",
              input.sizes(), ".");
  std::vector<mydev::Tensor> matrices;
  int64_t columns = 0;
  for (const at::Tensor& weight : weights) {
    TORCH_CHECK(weight.dim() == 2 && weight.size(1) == input.size(1) && weight.scalar_type() == type,
                "_joint_linear(): each of 'weights' must be a matrix of ", type, " with rows of ", input.size(1),
                ", but one is ", weight.scalar_type(), " of shape ", weight.sizes(), ".");
    matrices.push_back(In(weight));
    columns += weight.size(0);
  }
  at::Tensor out = NewTensor({input.size(0), columns}, at::kFloat);
  Check(mydev::cuda::JointLinear(Out(out), In(input), matrices, type == at::kFloat && AllowsTf32(), OpStream()));
  return out;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(mydev, library) {
  library.def("_joint_linear(Tensor input, Tensor[] weights) -> Tensor", {at::Tag::flexible_layout});
}

MYDEV_CUDA_OPS(table) { table.Add("mydev::_joint_linear", &JointLinear); }

}  // namespace torch_mydev
