// Fake quantisation, for quantisation-aware training. ATen checks the arguments, except for the fused observer.
#include <ATen/TensorIterator.h>
#include <ATen/ops/aminmax.h>
#include <ATen/ops/empty_like.h>

#include <limits>

#include "csrc/cuda/pointwise/elementwise.h"
#include "torch_ext/aten/fake_quant_stubs.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

using mydev::DType;
using mydev::cuda::Operand;

constexpr std::string_view kFakeQuantizeFile = "fake_quantize.cuh";

struct Levels {
  int64_t least;
  int64_t most;
};

// The kernel converts it as it reads, so that this costs no launch.
Operand ReadAs(const at::Tensor& tensor, DType dtype) {
  Operand operand(In(tensor));
  operand.dtype = dtype;
  return operand;
}

Operand OnlyElementAs(const at::Tensor& tensor, const char* name, DType dtype) {
  TORCH_CHECK(tensor.numel() == 1, "fake_quantize: expected '", name, "' to have one element, but it has ",
              tensor.numel());
  return ReadAs(tensor.reshape({}), dtype);
}

Operand AlwaysEnabled() { return Operand::Exact(true, DType::kBool); }

void FakeQuantize(const at::Tensor& input, const Operand& scale, const Operand& zero_point, const Operand& is_enabled,
                  Levels levels, bool per_channel, const at::Tensor& out, const at::Tensor& mask) {
  RequireDType(input.scalar_type(), kFloats);
  const DType compute = mydev::ComputeType(DTypeOf(input.scalar_type()));
  const bool is_wide = per_channel && compute == DType::kFloat64;
  Check(mydev::cuda::Map(
      {kFakeQuantizeFile, is_wide ? "fake_quantize<double>" : "fake_quantize<float>"}, compute, Out(out),
      {In(input), scale, zero_point, is_enabled, levels.least, levels.most, Operand::Result(Out(mask))}, OpStream()));
}

void FakeQuantizeByNumbers(at::Tensor& out, at::Tensor& mask, const at::Tensor& input, float scale, int64_t zero_point,
                           int64_t least, int64_t most) {
  FakeQuantize(input, Operand::Exact(double{scale}, DType::kFloat32), Operand::Exact(zero_point, DType::kInt64),
               AlwaysEnabled(), {least, most}, /*per_channel=*/false, out, mask);
}

void FakeQuantizeByTensors(at::Tensor& out, at::Tensor& mask, const at::Tensor& input, const at::Tensor& scale,
                           const at::Tensor& zero_point, const at::Tensor& is_enabled, int64_t least, int64_t most) {
  FakeQuantize(
      input, OnlyElementAs(scale, "scale", DType::kFloat32), OnlyElementAs(zero_point, "zero_point", DType::kInt32),
      OnlyElementAs(is_enabled, "fake_quant_enabled", DType::kBool), {least, most}, /*per_channel=*/false, out, mask);
}

void FakeQuantizeChannels(at::TensorIterator& values, at::TensorIterator& mask, int64_t least, int64_t most) {
  FakeQuantize(values.input(0), ReadAs(values.input(1), DType::kFloat32), Operand::Exact(In(values.input(2))),
               AlwaysEnabled(), {least, most}, /*per_channel=*/true, values.output(), mask.output());
}

void LearnableGrads(const at::TensorIterator& iterator, const Operand& scale, const Operand& zero_point, Levels levels,
                    double factor) {
  Check(mydev::cuda::Map({kFakeQuantizeFile, "fake_quantize_grads"}, DType::kFloat32, Out(iterator.output(0)),
                         {In(iterator.input(0)), In(iterator.input(1)), scale, zero_point, levels.least, levels.most,
                          factor, Operand::Result(Out(iterator.output(1))), Operand::Result(Out(iterator.output(2)))},
                         OpStream()));
}

// The two switches are read on the device, so nothing waits.
TensorPair ObserveAndFakeQuantize(const at::Tensor& self, const at::Tensor& observer_on,
                                  const at::Tensor& fake_quant_on, at::Tensor& running_min, at::Tensor& running_max,
                                  at::Tensor& scale, at::Tensor& zero_point, double weight, int64_t least, int64_t most,
                                  int64_t axis, bool per_channel, bool symmetric) {
  constexpr const char* kName = "fused_moving_avg_obs_fake_quant(): ";
  TORCH_CHECK(axis < self.dim() && (axis >= 0 || !per_channel), kName,
              "ch_axis must be < self.dim(), and not negative");
  TORCH_CHECK(least < most, kName, "`quant_min` should be less than `quant_max`.");
  TORCH_CHECK(running_min.dtype() == running_max.dtype(), kName, "running_min and running_max must have one dtype");
  for (const at::Tensor& tensor : {self, running_min, scale}) RequireDType(tensor.scalar_type(), kFloats);
  const int64_t channels = per_channel ? self.size(axis) : 1;
  if (per_channel && running_min.numel() == 0) {
    running_min.resize_(channels).fill_(std::numeric_limits<float>::infinity());
    running_max.resize_(channels).fill_(-std::numeric_limits<float>::infinity());
    scale.resize_(channels).fill_(1);
    zero_point.resize_(channels).zero_();
  }
  const auto state = [&](const at::Tensor& tensor, const char* name) {
    TORCH_CHECK(tensor.numel() == channels, kName, "expected '", name, "' to have ", channels,
                " elements, one for each channel, but it has ", tensor.numel());
    return Operand::Address(Out(tensor.view(channels)));
  };
  const Operand quantizes = OnlyElementAs(fake_quant_on, "fake_quant_on", DType::kBool);
  const auto [low, high] =
      per_channel ? at::aminmax(self.movedim(axis, 0).reshape({channels, -1}), 1) : at::aminmax(self);
  Check(mydev::cuda::ForEach(
      {kFakeQuantizeFile, "observe_range", /*vectorize=*/false}, DType::kFloat32, {channels},
      {state(running_min, "running_min"), state(running_max, "running_max"), state(scale, "scale"),
       state(zero_point, "zero_point"), In(low), In(high), OnlyElementAs(observer_on, "observer_on", DType::kBool),
       quantizes, weight, Operand::Exact(least, DType::kInt32), Operand::Exact(most, DType::kInt32),
       Operand::Exact(symmetric, DType::kBool)},
      OpStream()));

  at::DimVector along_axis(self.dim(), 1);
  if (per_channel) along_axis[axis] = channels;
  const at::Tensor out = at::empty_like(self);
  const at::Tensor mask = at::empty_like(self, at::kBool);
  const bool has_real_zero = per_channel && zero_point.is_floating_point();
  FakeQuantize(self, ReadAs(scale.view(along_axis), DType::kFloat32),
               ReadAs(zero_point.view(along_axis), has_real_zero ? DType::kFloat32 : DType::kInt32), quantizes,
               {least, most}, per_channel, out, mask);
  return {out, mask};
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::native;
  fake_quant_tensor_cachemask_stub.set_privateuse1_dispatch_ptr(&FakeQuantizeByNumbers);
  fake_quant_tensor_cachemask_tensor_qparams_stub.set_privateuse1_dispatch_ptr(&FakeQuantizeByTensors);
  fake_quant_per_channel_cachemask_stub.set_privateuse1_dispatch_ptr(&FakeQuantizeChannels);
  fake_quant_grad_learnable_tensor_stub.set_privateuse1_dispatch_ptr(
      [](at::TensorIterator& iterator, float scale, float /*inverse*/, int64_t zero_point, int64_t least, int64_t most,
         float factor) { LearnableGrads(iterator, double{scale}, zero_point, {least, most}, factor); });
  fake_quant_grad_learnable_channel_stub.set_privateuse1_dispatch_ptr(
      [](at::TensorIterator& iterator, int64_t least, int64_t most, float factor) {
        LearnableGrads(iterator, In(iterator.input(2)), In(iterator.input(3)), {least, most}, factor);
      });
  ReuseAten(table,
            {"fake_quantize_per_tensor_affine_cachemask", "fake_quantize_per_channel_affine_cachemask",
             "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", "_fake_quantize_learnable_per_tensor_affine",
             "_fake_quantize_learnable_per_tensor_affine_backward", "_fake_quantize_learnable_per_channel_affine",
             "_fake_quantize_learnable_per_channel_affine_backward"});
  table.Add("_fused_moving_avg_obs_fq_helper", &ObserveAndFakeQuantize);
}

}  // namespace torch_mydev
