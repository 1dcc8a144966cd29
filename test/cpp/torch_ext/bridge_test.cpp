#include <ATen/FunctionalTensorWrapper.h>
#include <ATen/ScalarOps.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "torch_ext/bridge/devices.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/bridge/tensors.h"
#include "torch_ext/bridge/transfer.h"
#include "torch_ext/bridge/types.h"
#include "torch_ext/mydev.h"

namespace torch_mydev::bridge {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Tensors = std::vector<at::Tensor>;

at::Tensor Ramp(int64_t count) { return at::arange(count, at::kFloat); }
at::Tensor Ramp(int64_t count, int device) { return Ramp(count).to(ToAtenDevice(device)); }

std::vector<float> Values(const at::Tensor& tensor) {
  const at::Tensor host = tensor.cpu().contiguous();
  return {host.const_data_ptr<float>(), host.const_data_ptr<float>() + host.numel()};
}

std::string Message(const absl::Status& status) { return std::string(status.message()); }

class Bridge : public ::testing::Test {
  void SetUp() override { Init(); }
};

TEST_F(Bridge, KnowsOurTensors) {
  EXPECT_TRUE(IsMydevTensor(Ramp(2, 11)));
  EXPECT_FALSE(IsMydevTensor(Ramp(2)));
  EXPECT_FALSE(IsMydevTensor(at::Tensor()));
}

TEST_F(Bridge, GetsAViewWithItsGeometryAndMemory) {
  const at::Tensor view = Ramp(12, 11).view({3, 4}).slice(0, 1).t();
  const mydev::Tensor tensor = Check(GetTensor(view));
  EXPECT_EQ(tensor.data(), view.data_ptr());
  EXPECT_EQ(tensor.device(), 11);
  EXPECT_EQ(tensor.dtype(), mydev::DType::kFloat32);
  EXPECT_THAT(tensor.sizes(), ElementsAre(4, 2));
  EXPECT_THAT(tensor.strides(), ElementsAre(1, 4));
}

TEST_F(Bridge, RefusesWhatTheBackendCannotDescribe) {
  EXPECT_THAT(Message(GetTensor(Ramp(2)).status()), HasSubstr("it is on cpu"));
  EXPECT_THAT(Message(GetTensor(at::Tensor()).status()), HasSubstr("it is undefined"));
  EXPECT_THAT(Message(GetTensor(Ramp(2, 0)._neg_view()).status()), HasSubstr("resolve_neg"));
}

TEST_F(Bridge, TryGetGivesNothingForOtherTensors) {
  EXPECT_EQ(TryGetTensor(Ramp(5, 0))->numel(), 5);
  EXPECT_FALSE(TryGetTensor(Ramp(5)));
  EXPECT_FALSE(TryGetTensor(at::Tensor()));
}

TEST_F(Bridge, AListsErrorNamesTheIndex) {
  EXPECT_EQ(Check(GetTensors(Tensors{Ramp(1, 0), Ramp(2, 1)}))[1].numel(), 2);
  EXPECT_THAT(Message(GetTensors(Tensors{Ramp(1, 0), Ramp(1, 0), Ramp(1)}).status()), HasSubstr("index 2"));
}

TEST_F(Bridge, AnInputsErrorNamesTheParameterAndTheCure) {
  EXPECT_TRUE(GetInputTensor(Ramp(1, 0), "weight").ok());
  EXPECT_THAT(Message(GetInputTensor(Ramp(1), "weight").status()),
              AllOf(HasSubstr("'weight'"), HasSubstr("Move it with .to(\"mydev\")")));
}

TEST_F(Bridge, WrappedNumbersAndZeroDimCpuTensorsAreScalars) {
  constexpr int64_t kLarge = (int64_t{1} << 60) + 1;
  EXPECT_EQ(TryGetScalar(at::native::wrapped_scalar_tensor(kLarge)), mydev::Scalar(kLarge));
  EXPECT_EQ(TryGetScalar(at::native::wrapped_scalar_tensor(0.1)), mydev::Scalar(0.1));
  EXPECT_EQ(TryGetScalar(Ramp(4)[3]), mydev::Scalar(3.0));
  EXPECT_FALSE(TryGetScalar(Ramp(1)));
  EXPECT_FALSE(TryGetScalar(Ramp(4, 0)[3]));
}

TEST_F(Bridge, GetOrCreateCopiesOnlyWhatIsElsewhere) {
  const at::Tensor there = Ramp(3, 10);
  EXPECT_EQ(Check(GetOrCreateTensor(there, 10)).data(), there.data_ptr());
  for (const at::Tensor& elsewhere : {Ramp(3), Ramp(3, 1)}) {
    const mydev::Tensor created = Check(GetOrCreateTensor(elsewhere, 10));
    EXPECT_EQ(created.device(), 10);
    EXPECT_THAT(Values(ToAten(created)), ElementsAre(0, 1, 2));
  }
  EXPECT_THAT(Values(ToAten(Check(GetOrCreateTensor(at::native::wrapped_scalar_tensor(2.5), 0))).to(at::kFloat)),
              ElementsAre(2.5));
  EXPECT_THAT(Message(GetOrCreateTensor(Ramp(3), 40).status()), HasSubstr("40"));
}

TEST_F(Bridge, GetOrCreateKeepsAbsentTensorsAbsent) {
  EXPECT_FALSE(Check(GetOrCreateTensor(std::optional<at::Tensor>(), 0)));
  EXPECT_FALSE(Check(GetOrCreateTensor(std::optional(at::Tensor()), 0)));
  EXPECT_EQ(Check(GetOrCreateTensor(std::optional(Ramp(2)), 3))->device(), 3);
}

TEST_F(Bridge, GetOrCreateGathersAListOnOneDevice) {
  const std::vector<mydev::Tensor> tensors = Check(GetOrCreateTensors(Tensors{Ramp(1), Ramp(2, 5)}, 2));
  ASSERT_EQ(tensors.size(), 2);
  EXPECT_EQ(tensors[0].device(), 2);
  EXPECT_EQ(tensors[1].device(), 2);
  EXPECT_THAT(Message(GetOrCreateTensors(Tensors{Ramp(1), at::Tensor()}, 2).status()), HasSubstr("index 1"));
}

TEST_F(Bridge, ABackendTensorReturnsToAtenAndKeepsItsMemoryAlive) {
  const at::Tensor back = ToAten(Check(GetTensor(Ramp(6, 11))).Narrow(0, 2, 3));
  const at::Tensor would_reuse_the_memory = at::zeros({6}, back.options());
  EXPECT_EQ(back.device().str(), "mydev:11");
  EXPECT_THAT(Values(back), ElementsAre(2, 3, 4));
}

TEST_F(Bridge, ReplacingChangesSizesAndMemory) {
  const at::Tensor target = Ramp(2, 0);
  const at::Tensor contents = Ramp(6, 0).slice(0, 1, 6, 2);
  Check(ReplaceTensor(target, Check(GetTensor(contents))));
  EXPECT_EQ(target.data_ptr(), contents.data_ptr());
  EXPECT_THAT(Values(target), ElementsAre(1, 3, 5));
}

TEST_F(Bridge, ReplacingAListChangesAllOrNothing) {
  const Tensors targets{Ramp(1, 0), Ramp(1, 1)};
  EXPECT_THAT(Message(ReplaceTensors(targets, Check(GetTensors(Tensors{Ramp(2, 0), Ramp(3, 0)})))),
              AllOf(HasSubstr("index 1"), HasSubstr("mydev:1")));
  EXPECT_FALSE(ReplaceTensors(targets, {}).ok());
  EXPECT_EQ(targets[0].numel(), 1);
  Check(ReplaceTensors(targets, Check(GetTensors(Tensors{Ramp(2, 0), Ramp(3, 1)}))));
  EXPECT_THAT(Values(targets[1]), ElementsAre(0, 1, 2));
}

TEST_F(Bridge, ListsGoToTheCpuWithTheirGapsInPlace) {
  const at::Tensor already = Ramp(1);
  const Tensors moved = ToCpu(Tensors{at::Tensor(), Ramp(2, 3), already});
  ASSERT_EQ(moved.size(), 3);
  EXPECT_FALSE(moved[0].defined());
  EXPECT_TRUE(moved[1].is_cpu() && moved[1].equal(Ramp(2)));
  EXPECT_TRUE(moved[2].is_same(already));

  const auto optionals = ToCpu(std::vector<std::optional<at::Tensor>>{std::nullopt, at::Tensor(), Ramp(2, 3)});
  ASSERT_EQ(optionals.size(), 3);
  EXPECT_FALSE(optionals[0].has_value());
  EXPECT_FALSE(optionals[1]->defined());
  EXPECT_TRUE(optionals[2]->is_cpu());
}

TEST_F(Bridge, UpdatesOnlyTheIndicesNamed) {
  const Tensors destinations{Ramp(2, 0), Ramp(2, 1)};
  const Tensors sources{Ramp(2).add(5), Ramp(3).add(7)};
  EXPECT_EQ(UpdateTensors(destinations, sources, {0, 2}).code(), absl::StatusCode::kOutOfRange);
  Check(UpdateTensors(destinations, sources, {1}));
  EXPECT_THAT(Values(destinations[0]), ElementsAre(0, 1));
  EXPECT_THAT(Values(destinations[1]), ElementsAre(7, 8, 9));
}

TEST_F(Bridge, FindsTheDeviceOfAnything) {
  EXPECT_EQ(GetDevice(Ramp(1, 11)), 11);
  EXPECT_EQ(GetDevice(std::optional(Ramp(1, 4))), 4);
  EXPECT_EQ(GetDevice(Tensors{at::Tensor(), Ramp(1), Ramp(1, 10)}), 10);
  EXPECT_EQ(GetDevice(at::TensorOptions().device(c10::Device("mydev:7"))), 7);
  EXPECT_EQ(GetDevice(std::optional(c10::Device("mydev:11"))), 11);

  EXPECT_FALSE(GetDevice(Ramp(1)));
  EXPECT_FALSE(GetDevice(std::optional<at::Tensor>()));
  EXPECT_FALSE(GetDevice(Tensors{Ramp(1)}));
  EXPECT_FALSE(GetDevice(at::TensorOptions()));
  EXPECT_FALSE(GetDevice(c10::Device("cpu")));

  const c10::DeviceGuard guard(ToAtenDevice(9));
  EXPECT_EQ(GetDevice(c10::Device("mydev")), 9);
}

TEST_F(Bridge, FindsTheRootOfAChainOfViews) {
  const at::Tensor root = Ramp(12, 0);
  EXPECT_TRUE(GetRootBase(root.view({3, 4}).t()[1]).is_same(root));
  EXPECT_TRUE(GetRootBase(root).is_same(root));
}

TEST_F(Bridge, SyncsAndUnwrapsFunctionalizationWrappers) {
  const at::Tensor wrapper = at::functionalization::impl::to_functional_tensor(Ramp(4, 2));
  const at::Tensor stale_view = wrapper.view({2, 2});
  wrapper.add_(10);
  EXPECT_TRUE(IsMydevTensor(stale_view));
  EXPECT_THAT(Values(ToAten(Check(GetTensor(stale_view)))), ElementsAre(10, 11, 12, 13));

  Check(ReplaceTensor(wrapper, Check(GetTensor(Ramp(4, 2)))));
  EXPECT_THAT(Values(ToAten(Check(GetTensor(stale_view)))), ElementsAre(0, 1, 2, 3));
}

TEST_F(Bridge, AStatusCodePicksTheException) {
  EXPECT_THROW(Check(MYDEV_ERROR(kOutOfRange, "index")), c10::IndexError);
  EXPECT_THROW(Check(MYDEV_ERROR(kResourceExhausted, "memory")), c10::OutOfMemoryError);
  EXPECT_THROW(Check(MYDEV_ERROR(kUnimplemented, "kernel")), c10::NotImplementedError);
  EXPECT_THAT([] { Check(MYDEV_ERROR(kInternal, "number ", 7)); }, ThrowsMessage<c10::Error>(HasSubstr("number 7")));
}

}  // namespace
}  // namespace torch_mydev::bridge
