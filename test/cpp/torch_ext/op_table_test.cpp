#include "torch_ext/dispatch/op_table.h"

#include <ATen/ops/ones.h>
#include <gmock/gmock.h>

#include "csrc/cuda/pointwise/copy.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/mydev.h"

namespace torch_mydev {
namespace {

// Replaces our kernel. It declines at once, or after a write.
bool writes_first = false;

at::Tensor& DecliningRrelu(const at::Tensor& self, at::Tensor&, const at::Scalar&, const at::Scalar&, bool,
                           std::optional<at::Generator>, at::Tensor& out) {
  const mydev::Tensor target = Out(out);
  if (writes_first) Check(mydev::cuda::Fill(target, 7.0, OpStream()));
  RequireDType(self.scalar_type(), kBools);
  return out;
}

TEST(OpTable, AKernelCannotDeclineOnceItHasChangedAnInput) {
  Init();
  if (mydev::GetEngine().traits().host_memory) GTEST_SKIP() << "Host kernels decline by their result.";
  OpTable::For(c10::DispatchKey::Dense).Add("rrelu_with_noise.out", &DecliningRrelu);
  const auto rrelu = [](const at::Tensor& self, at::Tensor out) {
    at::Tensor noise = self.clone();
    return internal::FindOp("rrelu_with_noise.out")
        .typed<decltype(DecliningRrelu)>()
        .call(self, noise, 0.5, 0.5, false, std::nullopt, out)
        .cpu();
  };
  const at::Tensor x = at::ones({3}, c10::kPrivateUse1).neg();
  const at::Tensor expected = at::ones({3}).mul(-0.5);

  writes_first = true;
  EXPECT_TRUE(rrelu(x, x.clone()).equal(expected)) << "the CPU overwrites an output that it does not read";
  const at::Tensor y = x.clone();
  EXPECT_THAT([&] { rrelu(y, y); },
              testing::ThrowsMessage<c10::NotImplementedError>(testing::HasSubstr("'self' is already partly written")));
  writes_first = false;
  EXPECT_TRUE(rrelu(x, x).equal(expected));
}

}  // namespace
}  // namespace torch_mydev
