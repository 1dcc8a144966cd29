// Assertions on a tensor that do not wait for it. A failure is raised by the next synchronisation.
#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/pointwise/elementwise.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

void Assert(const at::Tensor& self, std::string_view message) {
  TORCH_CHECK(self.numel() != 0, "Boolean value of Tensor with no values is ambiguous");
  TORCH_CHECK(self.numel() == 1, "Boolean value of Tensor with more than one value is ambiguous");
  const mydev::Tensor value = In(self);
  const mydev::device::ErrorSink sink = Check(mydev::cuda::GetErrorSink(
      OpStream(), absl::StatusCode::kFailedPrecondition, message.empty() ? "Assertion is failed" : message));
  Check(mydev::cuda::ForEach({"assertion.cuh", "assert_true", /*vectorize=*/false}, mydev::DType::kBool, value.sizes(),
                             {value, mydev::cuda::Operand::Struct("ErrorSink", sink)}, OpStream()));
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("_assert_async.msg", &Assert);
  table.Add("_assert_async",
            [](const at::Tensor& self) { Assert(self, "Expected Tensor with single nonzero value, but got zero"); });
}

}  // namespace torch_mydev
