#include "torch_ext/distributed/work.h"

#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <thread>
#include "torch_ext/bridge/storage.h"

namespace torch_mydev::distributed {
namespace {

c10::Stream CurrentStreamOf(c10::Device device) { return c10::impl::VirtualGuardImpl(device.type()).getStream(device); }

bool IsOnDevice(const Plan& plan) { return plan.device && !plan.device->is_cpu(); }

}  // namespace

void Work::Prepare() {
  for (const Step& step : plan.steps) Materialize(step.output);
  std::vector<c10::Device> devices;
  if (IsOnDevice(plan)) devices.push_back(*plan.device);
  future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
}

void Work::Complete() {
  const c10::OptionalDeviceGuard guard(plan.device);
  try {
    const UntrackedScope untracked;
    for (const auto& [to, from] : plan.copies_after) to.copy_(from);
    if (IsOnDevice(plan)) {
      const c10::Stream stream = CurrentStreamOf(*plan.device);
      const c10::impl::VirtualGuardImpl device(stream.device_type());
      // Their owners may free them as soon as this returns, while the stream has yet to use them.
      const auto keep = [&](const at::Tensor& tensor) {
        if (tensor.defined()) device.recordDataPtrOnStream(tensor.storage().data_ptr(), stream);
      };
      for (const auto& [to, from] : plan.copies_after) keep(to);
      for (const Step& step : plan.steps) {
        keep(step.input);
        keep(step.output);
      }
      done_.record(stream);
    }
  } catch (const std::exception&) {
    return Fail(std::current_exception());
  }
  plan.steps.clear();
  plan.copies_after.clear();
  future_->markCompleted(plan.results);
  finish();
}

void Work::Fail(const std::exception_ptr& error) {
  future_->setError(error);
  finish(error);
}

bool Work::IsDoneOnDevice() const {
  const bool done = done_.query();
  if (hooks.check) hooks.check();
  return done;
}

bool Work::isCompleted() { return c10d::Work::isCompleted() && (exception() || IsDoneOnDevice()); }

bool Work::wait(std::chrono::milliseconds timeout) {
  TORCH_CHECK(future_, "This work is part of a batch that has not ended. Wait for it after the batch.");
  const auto start = std::chrono::steady_clock::now();
  if (const auto finish_steps = std::exchange(hooks.finish, nullptr)) {
    try {
      finish_steps(*this, timeout);
    } catch (const std::exception&) {
      Fail(std::current_exception());
    }
  }
  c10d::Work::wait(timeout);
  // As with torch.cuda, the host waits for the device only when it is given a timeout.
  while (timeout != kNoTimeout && !IsDoneOnDevice()) {
    TORCH_CHECK_WITH(DistBackendError, std::chrono::steady_clock::now() - start < timeout, plan.name,
                     "(): timed out after ", timeout.count(), " ms.");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

void Work::synchronize() {
  c10d::Work::synchronize();
  if (hooks.check) hooks.check();
  if (IsOnDevice(plan)) done_.block(CurrentStreamOf(*plan.device));
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture() {
  TORCH_CHECK(future_ && !hooks.finish, plan.name, "(): this work has no future. Call wait() instead.");
  return future_;
}

}  // namespace torch_mydev::distributed
