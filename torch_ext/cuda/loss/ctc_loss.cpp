#include <ATen/ops/empty.h>

#include <algorithm>
#include <limits>

#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/loss/ctc_loss_params.h"
#include "csrc/cuda/pointwise/elementwise.h"
#include "torch_ext/cuda/reduce/reduce.h"
#include "torch_ext/dispatch/op_table.h"

namespace torch_mydev {
namespace {

namespace cuda = mydev::cuda;
using cuda::Operand;
using mydev::device::CtcSample;

constexpr std::string_view kCtcLossFile = "ctc_loss.cuh";

// The checked arguments, on the device.
class Ctc {
 public:
  Ctc(const at::Tensor& log_probs, const at::Tensor& targets, at::IntArrayRef frames, at::IntArrayRef labels,
      int64_t blank, bool zero_infinity)
      : log_probs_(log_probs.contiguous()), targets_(targets.to(log_probs.device(), at::kLong).contiguous()) {
    RequireDType(log_probs.scalar_type(), {at::kFloat, at::kDouble});
    RequireDType(targets.scalar_type(), {at::kInt, at::kLong});
    TORCH_CHECK(log_probs.numel() > 0, "log_probs tensor must not be empty");
    TORCH_CHECK(log_probs.dim() == 3 && (targets.dim() == 1 || targets.dim() == 2),
                "ctc_loss(): expected 3-D 'log_probs' and 1-D or 2-D 'targets', but got ", log_probs.sizes(), " and ",
                targets.sizes(), ".");
    const int64_t batch = log_probs.size(1);
    TORCH_CHECK(blank >= 0 && blank < log_probs.size(2), "blank must be in label range");
    TORCH_CHECK(std::ssize(frames) == batch, "input_lengths must be of size batch_size");
    TORCH_CHECK(std::ssize(labels) == batch, "target_lengths must be of size batch_size");
    samples_ = DescribeSamples(frames, labels).to(log_probs.device());
    params_ = {log_probs_.const_data_ptr(),
               targets_.const_data_ptr<int64_t>(),
               static_cast<const CtcSample*>(samples_.const_data_ptr()),
               log_probs.size(0),
               batch,
               log_probs.size(2),
               2 * std::ranges::max(labels) + 1,
               blank,
               zero_infinity,
               Check(cuda::GetIndexErrorSink(OpStream()))};
  }

  // From the first frame on, which also gives the losses, or without `losses` from the last frame back.
  at::Tensor Paths(const at::Tensor& losses) const {
    at::Tensor paths = NewTensor({params_.batch, params_.frames, params_.states}, log_probs_.scalar_type());
    paths.fill_(-std::numeric_limits<double>::infinity());
    const cuda::Kernel kernel = Check(cuda::GetKernel(kCtcLossFile, "ctc_paths", DTypeOf(paths.scalar_type())));
    const int64_t threads = std::min<int64_t>(mydev::device::kCtcThreads, mydev::RoundUp(params_.states, 32));
    Check(kernel.Launch(OpStream(), {{params_.batch}, {threads}}, params_, paths.data_ptr(),
                        losses.defined() ? losses.data_ptr() : nullptr));
    return paths;
  }

  at::Tensor Gradient(const at::Tensor& grad, const at::Tensor& losses, const at::Tensor& forward) const {
    const at::Tensor backward = Paths({});
    TORCH_CHECK(forward.sizes() == backward.sizes() && forward.dtype() == backward.dtype(),
                "ctc_loss(): 'log_alpha' does not come from a forward pass with these arguments.");
    const auto by_frame = [](const at::Tensor& paths) {
      return Operand::Address(In(paths.contiguous()).Narrow(2, 0, 1).Transpose(0, 1));
    };
    const auto by_sample = [&](const at::Tensor& values) { return In(values.expand(params_.batch).unsqueeze(1)); };
    at::Tensor out = NewTensor(log_probs_.sizes(), log_probs_.scalar_type());
    Check(cuda::Map({kCtcLossFile, "ctc_grad"}, DTypeOf(out.scalar_type()), Out(out),
                    {In(log_probs_), by_sample(grad), by_sample(losses), by_frame(forward), by_frame(backward),
                     Operand::Offset({1, 0, 0}), Operand::Offset({0, 1, 0}), Operand::Offset({0, 0, 1}),
                     Operand::Struct("CtcParams", params_)},
                    OpStream()));
    return out;
  }

 private:
  at::Tensor DescribeSamples(at::IntArrayRef frames, at::IntArrayRef labels) const {
    at::Tensor table = at::empty({std::ssize(frames), sizeof(CtcSample)}, at::kByte);
    const bool padded = targets_.dim() == 2;
    int64_t total = 0;
    for (int64_t i = 0; i < std::ssize(frames); ++i) {
      TORCH_CHECK(frames[i] >= 0, "Expected input_lengths to have value at least 0, but got value ", frames[i]);
      TORCH_CHECK(frames[i] <= log_probs_.size(0), "Expected input_lengths to have value at most ", log_probs_.size(0),
                  ", but got value ", frames[i]);
      TORCH_CHECK(labels[i] >= 0, "Expected target_lengths to have value at least 0, but got value ", labels[i]);
      TORCH_CHECK(labels[i] <= targets_.size(-1), "Expected tensor to have size at least ", labels[i], " at dimension ",
                  targets_.dim() - 1, ", but got size ", targets_.size(-1), " for argument #2 'targets'");
      static_cast<CtcSample*>(table.data_ptr())[i] = {frames[i], labels[i], padded ? i * targets_.size(1) : total};
      total += labels[i];
    }
    const int64_t expected = padded ? std::ssize(frames) : total;
    TORCH_CHECK(targets_.size(0) == expected, "Expected tensor to have size ", expected,
                " at dimension 0, but got size ", targets_.size(0), " for argument #2 'targets'");
    return table;
  }

  at::Tensor log_probs_;
  at::Tensor targets_;
  at::Tensor samples_;
  mydev::device::CtcParams params_{};
};

at::IntArrayRef OnHost(at::IntArrayRef lengths) { return lengths; }
at::DimVector OnHost(const at::Tensor& lengths) {
  TORCH_CHECK(at::isIntegralType(lengths.scalar_type(), /*includeBool=*/false), "ctc_loss(): lengths must be integral");
  const at::Tensor copy = lengths.to(at::kCPU, at::kLong).contiguous();
  return at::DimVector(at::IntArrayRef(copy.const_data_ptr<int64_t>(), copy.numel()));
}

template <class Lengths>
TensorPair CtcLoss(const at::Tensor& log_probs, const at::Tensor& targets, Lengths frames, Lengths labels,
                   int64_t blank, bool zero_infinity) {
  const Ctc ctc(log_probs, targets, OnHost(frames), OnHost(labels), blank, zero_infinity);
  const at::Tensor losses = NewTensor({log_probs.size(1)}, log_probs.scalar_type());
  return {losses, ctc.Paths(losses)};
}

template <class Lengths>
at::Tensor CtcLossBackward(const at::Tensor& grad, const at::Tensor& log_probs, const at::Tensor& targets,
                           Lengths frames, Lengths labels, const at::Tensor& losses, const at::Tensor& forward,
                           int64_t blank, bool zero_infinity) {
  return Ctc(log_probs, targets, OnHost(frames), OnHost(labels), blank, zero_infinity).Gradient(grad, losses, forward);
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("_ctc_loss", &CtcLoss<at::IntArrayRef>);
  table.Add("_ctc_loss.Tensor", &CtcLoss<const at::Tensor&>);
  table.Add("_ctc_loss_backward", &CtcLossBackward<at::IntArrayRef>);
  table.Add("_ctc_loss_backward.Tensor", &CtcLossBackward<const at::Tensor&>);
}

}  // namespace torch_mydev
