#include <ATen/core/CachingHostAllocator.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>

#include "csrc/cuda/driver/foreign_memory.h"
#include "csrc/runtime/allocators.h"
#include "csrc/runtime/device_mapper.h"
#include "csrc/startup.h"
#include "torch_ext/bridge/devices.h"
#include "torch_ext/device/allocator.h"
#include "torch_ext/device/generator.h"
#include "torch_ext/device/registration.h"
#include "torch_ext/device/startup.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {
namespace {

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  void init() const override { StartForAten(); }
  bool isAvailable() const override { return mydev::CheckAvailable().ok(); }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return HasStarted(); }

  c10::DeviceIndex deviceCount() const override { return AvailableDeviceCount(); }
  c10::DeviceIndex getCurrentDevice() const override { return mydev::CurrentDevice(); }
  void setCurrentDevice(c10::DeviceIndex index) const override { exchangeDevice(index); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    return mydev::SetCurrentDeviceUnchecked(ResolveDeviceIndex(index));
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override { return exchangeDevice(index); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return DefaultGenerator(PeekDeviceIndex(index));
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override { return NewGenerator(index); }

  bool isPinnedPtr(const void* data) const override {
    return mydev::FindPinned(data) || (HasStarted() && mydev::cuda::IsForeignPinned(data).value_or(false));
  }
  at::Allocator* getPinnedMemoryAllocator() const override { return at::getHostAllocator(c10::kPrivateUse1); }

  at::Device getDeviceFromPtr(void* data) const override {
    EnsureStarted();
    return bridge::ToAtenDevice(mydev::DeviceOfPointer(data).value_or(mydev::CurrentDevice()));
  }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    ResizeStorage(storage, bytes);
  }
};

}  // namespace

void RegisterHooks() { at::RegisterPrivateUse1HooksInterface(new Hooks); }

}  // namespace torch_mydev
