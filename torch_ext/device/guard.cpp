// Devices, streams and events as PyTorch's generic code sees them: guards, autograd, torch.Stream, torch.accelerator.
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "csrc/runtime/capture.h"
#include "csrc/runtime/device_mapper.h"
#include "csrc/runtime/event.h"
#include "csrc/runtime/runtime.h"
#include "csrc/runtime/synchronize.h"
#include "csrc/startup.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/device/autograd_threads.h"
#include "torch_ext/device/registration.h"
#include "torch_ext/device/startup.h"

#include "torch_ext/bridge/devices.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {
namespace {

mydev::Event& AsEvent(void* event) { return *static_cast<mydev::Event*>(event); }

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return c10::kPrivateUse1; }
  // Autograd asks in every program. Users' questions go to the hooks.
  c10::DeviceIndex deviceCount() const noexcept override { return HasStarted() ? mydev::DeviceCount() : 0; }

  c10::Device getDevice() const override { return bridge::ToAtenDevice(mydev::CurrentDevice()); }
  c10::Device exchangeDevice(c10::Device device) const override {
    return bridge::ToAtenDevice(mydev::SetCurrentDeviceUnchecked(ResolveDeviceIndex(device.index())));
  }
  void setDevice(c10::Device device) const override { exchangeDevice(device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) mydev::SetCurrentDeviceUnchecked(device.index());
  }
  c10::DeviceCapability getDeviceCapability(c10::Device device) const override {
    ResolveDeviceIndex(device.index());
    c10::DeviceCapability capability;
    auto& types = capability.capability_data.supported_scalar_types;
    types.has_QInt8 = types.has_QUInt8 = types.has_QInt32 = types.has_QUInt4x2 = types.has_QUInt2x4 = 0;
    return capability;
  }

  c10::Stream getStream(c10::Device device) const override {
    const int ordinal = ResolveDeviceIndex(device.index());
    PrepareAutograd();
    return ToTorchStream(mydev::CurrentStream(ordinal));
  }
  c10::Stream getDefaultStream(c10::Device device) const override {
    return ToTorchStream(mydev::DefaultStream(ResolveDeviceIndex(device.index())));
  }
  c10::Stream getNewStream(c10::Device device, int priority) const override {
    return ToTorchStream(Check(mydev::StreamFromPool(ResolveDeviceIndex(device.index()), priority)));
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool urgent) const override {
    return getNewStream(device, urgent ? -1 : 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return ToTorchStream(mydev::SetCurrentStream(FromTorchStream(stream)));
  }
  bool queryStream(const c10::Stream& stream) const override { return Check(mydev::IsDone(FromTorchStream(stream))); }
  void synchronizeStream(const c10::Stream& stream) const override {
    Check(mydev::Synchronize(FromTorchStream(stream)));
  }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    Check(mydev::SynchronizeDevice(ResolveDeviceIndex(index)));
  }
  // Not marked `override`: the oldest PyTorch that we support lacks these.
  void waitStream(const c10::Stream& waiter, const c10::Stream& source) const {
    mydev::Event event(mydev::GetEngine(), /*timing=*/false);
    Check(event.Record(FromTorchStream(source)));
    Check(event.Block(FromTorchStream(waiter)));
  }
  void* getStreamNativeHandle(c10::Stream stream) const { return FromTorchStream(stream).native; }
  bool isStreamCapturing(const c10::Stream& stream) const {
    return HasStarted() && mydev::CaptureOf(FromTorchStream(stream)) != nullptr;
  }
  void recordDataPtrOnStream(const c10::DataPtr& pointer, const c10::Stream& stream) const override {
    c10::getDeviceAllocator(type())->recordStream(pointer, stream);
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex, c10::EventFlag flag) const override {
    const mydev::Stream ours = FromTorchStream(stream);
    const bool timing = (static_cast<unsigned>(flag) & 1U) != 0;  // The bit has no name that all releases know.
    if (!*event) *event = new mydev::Event(mydev::GetEngine(), timing);
    Check(AsEvent(*event).Record(ours));
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (event) Check(AsEvent(event).Block(FromTorchStream(stream)));
  }
  bool queryEvent(void* event) const override {
    EnsureStarted();
    if (!event) return true;
    const bool done = Check(AsEvent(event).IsDone());
    if (done) Check(AsEvent(event).TakeError());
    return done;
  }
  void synchronizeEvent(void* event) const override {
    EnsureStarted();
    if (!event) return;
    Check(AsEvent(event).Synchronize());
    Check(AsEvent(event).TakeError());
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    EnsureStarted();
    TORCH_CHECK(start && end, "Both events must be recorded before they are timed.");
    return Check(AsEvent(start).MillisecondsUntil(AsEvent(end)));
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override { delete static_cast<mydev::Event*>(event); }
};

}  // namespace

int ResolveDeviceIndex(int index) {
  EnsureStarted();
  if (index < 0) return mydev::CurrentDevice();
  if (index >= mydev::DeviceCount()) Throw(mydev::CheckDevice(index));
  return index;
}

int PeekDeviceIndex(int index) {
  if (HasStarted() || index >= AvailableDeviceCount()) return ResolveDeviceIndex(index);
  return index < 0 ? mydev::CurrentDevice() : index;
}

int AvailableDeviceCount() noexcept { return mydev::CountDevices().value_or(0); }

mydev::Stream FromTorchStream(c10::Stream stream) {
  TORCH_CHECK(stream.device_type() == c10::kPrivateUse1, "expected a mydev stream, but got one on ", stream.device());
  return Check(mydev::StreamFromId(ResolveDeviceIndex(stream.device_index()), stream.id()));
}

void RegisterGuard() { c10::impl::registerDeviceGuard(c10::kPrivateUse1, new Guard); }

}  // namespace torch_mydev
