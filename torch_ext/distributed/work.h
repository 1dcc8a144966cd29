// The handle of a plan in flight, and what a transport must do for it.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/Event.h>
#include <c10/core/GradMode.h>

#include <functional>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "torch_ext/distributed/plan.h"

namespace torch_mydev::distributed {

// Collectives write parameters and inference tensors alike, and autograd knows nothing of it.
struct UntrackedScope {
  c10::AutoGradMode no_grad{false};
  at::AutoDispatchBelowADInplaceOrView below_autograd;
};

class Work final : public c10d::Work {
 public:
  // What a transport may add to a work before it returns it.
  struct Hooks {
    // For steps that end only when they are waited for. It is called once, and completes the work or throws.
    std::function<void(Work&, std::chrono::milliseconds timeout)> finish;
    // Throws if work that is complete for the host has since failed on the device.
    std::function<void()> check;
  };

  Work(int rank, c10d::OpType type) : c10d::Work(rank, type) {}

  // Once the plan is whole.
  void Prepare();
  // Once the steps' outputs are written, or queued to be on the device's current stream. Any thread may call these.
  void Complete();
  void Fail(const std::exception_ptr& error);

  bool isCompleted() override;
  bool wait(std::chrono::milliseconds timeout) override;
  void synchronize() override;
  void blockCurrentStream() override { wait(kNoTimeout); }
  int sourceRank() const override { return source_rank; }
  std::vector<at::Tensor> result() override { return plan.results; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

  Plan plan;
  Hooks hooks;
  int source_rank = kAnyRank;

 private:
  bool IsDoneOnDevice() const;

  c10::intrusive_ptr<c10::ivalue::Future> future_;
  c10::Event done_{c10::kPrivateUse1};
};

class Transport {
 public:
  virtual ~Transport() = default;

  // Starts the work's plan after what is queued on the current stream.
  virtual void Start(const c10::intrusive_ptr<Work>& work) = 0;
  // Waits for whatever has been left to the device.
  virtual void Drain() {}
  virtual void Shutdown() {}
  virtual void Abort() {}
};

}  // namespace torch_mydev::distributed
