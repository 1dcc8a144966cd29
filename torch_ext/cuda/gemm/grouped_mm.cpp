#include "torch_ext/common/grouped_mm.h"

#include <ATen/ops/bmm.h>

#include "csrc/cuda/gemm/grouped_gemm.h"
#include "torch_ext/cuda/gemm/matmul.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

at::Tensor GroupedMm(const at::Tensor& a, const at::Tensor& b, OptionalTensor ends, OptionalTensor bias,
                     std::optional<at::ScalarType> type) {
  at::Tensor out = GroupedProductResult(a, b, ends, bias, type);
  if (!IsPresent(ends)) return at::bmm_out(out, a, b);
  Check(mydev::cuda::GroupedGemm(Out(out), In(a), In(b), In(*ends), AllowsTf32(), OpStream()));
  return out;
}

}  // namespace

MYDEV_CUDA_OPS(table) { table.Add("_grouped_mm", &GroupedMm); }

}  // namespace torch_mydev
