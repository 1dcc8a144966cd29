#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>

#include <atomic>

#include "csrc/runtime/capture.h"
#include "csrc/runtime/runtime.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/device/streams.h"
#include "torch_ext/dispatch/alias.h"
#include "torch_ext/distributed/transports.h"

namespace torch_mydev::distributed {
namespace {

// A plan's steps on the CPU.
class CpuSteps {
 public:
  explicit CpuSteps(const Plan& plan) : steps(plan.steps) {
    if (plan.device->is_cpu()) return;
    const mydev::Stream stream = mydev::CurrentStream(plan.device->index());
    Check(mydev::RefuseDuringCapture(stream, "communicate through Gloo"));
    if (!mydev::GetEngine().traits().host_memory)
      upload_stream_ = ToTorchStream(Check(mydev::StreamFromPool(stream.device)));
    for (Step& step : steps) {
      const bool in_place = step.input.is_same(step.output);
      const at::Tensor output = step.output;
      step.input = Cross(step.input, /*with_contents=*/true);
      step.output = in_place ? step.input : Cross(output, /*with_contents=*/false);
      if (upload_stream_ && output.defined()) uploads_.emplace_back(output, step.output);
    }
    if (upload_stream_) ToTorchStream(stream).synchronize();
  }

  // Once Gloo has finished them all.
  void Deliver(Work& work) {
    const c10::OptionalStreamGuard guard(upload_stream_);
    try {
      const UntrackedScope untracked;
      for (const std::function<void()>& ending : endings) ending();
      for (const auto& [to, from] : uploads_) to.copy_(from, /*non_blocking=*/true);
    } catch (const std::exception&) {
      return work.Fail(std::current_exception());
    }
    // Gloo may keep this object for a while, and the tensors should not wait for that.
    steps.clear();
    endings.clear();
    uploads_.clear();
    work.Complete();
  }

  std::vector<Step> steps;
  std::vector<std::function<void()>> endings;

 private:
  at::Tensor Cross(const at::Tensor& tensor, bool with_contents) const {
    if (!tensor.defined()) return tensor;
    if (!upload_stream_) return host::AliasScope(tensor.device().index()).Alias(tensor);
    at::Tensor pinned = at::empty(tensor.sizes(), at::TensorOptions(tensor.dtype()).pinned_memory(true));
    return with_contents ? pinned.copy_(tensor, /*non_blocking=*/true) : pinned;
  }

  std::optional<c10::Stream> upload_stream_;
  std::vector<std::pair<at::Tensor, at::Tensor>> uploads_;
};

class GlooTransport final : public Transport {
 public:
  explicit GlooTransport(c10::intrusive_ptr<c10d::Backend> gloo) : gloo_(std::move(gloo)) {}

  void Start(const c10::intrusive_ptr<Work>& work) override {
    // Gloo's threads cannot write inference tensors.
    const c10::InferenceMode no_inference(false);
    const UntrackedScope untracked;
    bool has_futures = true;
    for (const Step& step : work->plan.steps) {
      if (!step.is_point_to_point()) continue;
      has_futures = false;
      TORCH_CHECK_VALUE(step.peer != gloo_->getRank(), work->plan.name,
                        "(): a rank cannot be its own peer over Gloo. Use copy_() instead.");
    }
    const auto cpu = std::make_shared<CpuSteps>(work->plan);
    std::vector<c10::intrusive_ptr<c10d::Work>> started;
    started.reserve(cpu->steps.size());
    for (Step& step : cpu->steps) started.push_back(Begin(step, work->plan.timeout, cpu->endings));
    if (has_futures) return DeliverFromGloosThread(work, cpu, started);
    work->hooks.finish = [cpu, started](Work& waited, std::chrono::milliseconds timeout) {
      for (size_t i = 0; i < started.size(); ++i) {
        started[i]->wait(timeout);
        if (cpu->steps[i].kind == Step::kReceive) waited.source_rank = started[i]->sourceRank();
      }
      cpu->Deliver(waited);
    };
  }

 private:
  static void DeliverFromGloosThread(const c10::intrusive_ptr<Work>& work, const std::shared_ptr<CpuSteps>& cpu,
                                     const std::vector<c10::intrusive_ptr<c10d::Work>>& started) {
    // The first failure makes it negative, so the work ends only once.
    const auto unfinished = std::make_shared<std::atomic<int64_t>>(started.size());
    for (const c10::intrusive_ptr<c10d::Work>& step : started) {
      step->getFuture()->addCallback([work, cpu, unfinished](c10::ivalue::Future& future) {
        if (future.hasError()) {
          if (unfinished->exchange(-1) > 0) work->Fail(future.exception_ptr());
        } else if (--*unfinished == 0) {
          cpu->Deliver(*work);
        }
      });
    }
  }

  c10::intrusive_ptr<c10d::Work> Begin(Step& step, std::chrono::milliseconds timeout,
                                       std::vector<std::function<void()>>& endings) {
    std::vector<at::Tensor> buffer = {step.input.defined() ? step.input : step.output};
    switch (step.kind) {
      case Step::kBroadcast:
        if (step.input.defined() && step.output.defined()) step.output.copy_(step.input);
        return gloo_->broadcast(buffer, {.rootRank = step.peer, .timeout = timeout});
      case Step::kAllGather: {
        const int64_t size = gloo_->getSize();
        std::vector<std::vector<at::Tensor>> parts = {step.output.view({size, step.input.numel()}).unbind()};
        return gloo_->allgather(parts, buffer, {.timeout = timeout});
      }
      case Step::kAllToAll:
        return gloo_->alltoall_base(step.output, step.input, step.output_bytes, step.input_bytes, {.timeout = timeout});
      case Step::kSend:
        return gloo_->send(buffer, step.peer, step.tag);
      case Step::kReceive:
        return step.peer == kAnyRank ? gloo_->recvAnysource(buffer, step.tag)
                                     : gloo_->recv(buffer, step.peer, step.tag);
      default:
        return BeginReduction(step, timeout, endings);
    }
  }

  // Gloo reduces only in place, on every rank, and has neither a reduce-scatter nor, in older releases, an average.
  c10::intrusive_ptr<c10d::Work> BeginReduction(const Step& step, std::chrono::milliseconds timeout,
                                                std::vector<std::function<void()>>& endings) {
    const at::Tensor& output = step.output;
    std::vector<at::Tensor> buffer = {step.input.is_same(output) ? output : step.input.clone()};
    if (output.defined() && !output.is_same(buffer[0])) {
      const int64_t start = step.kind == Step::kReduceScatter ? gloo_->getRank() * output.numel() : 0;
      endings.emplace_back([output, part = buffer[0].narrow(0, start, output.numel())] { output.copy_(part); });
    }
    const bool averages = step.reduction == c10d::ReduceOp::AVG;
    if (averages && output.defined()) {
      endings.emplace_back([output, size = gloo_->getSize()] {
        output.div_(size, output.is_floating_point() ? std::nullopt : std::optional<std::string_view>("trunc"));
      });
    }
    const c10d::ReduceOp op = averages ? c10d::ReduceOp::SUM : step.reduction;
    if (step.kind != Step::kReduce) return gloo_->allreduce(buffer, {.reduceOp = op, .timeout = timeout});
    return gloo_->reduce(buffer, {.reduceOp = op, .rootRank = step.peer, .timeout = timeout});
  }

  c10::intrusive_ptr<c10d::Backend> gloo_;
};

}  // namespace

std::unique_ptr<Transport> NewGlooTransport(c10::intrusive_ptr<c10d::Backend> gloo) {
  return std::make_unique<GlooTransport>(std::move(gloo));
}

}  // namespace torch_mydev::distributed
