#include "torch_ext/mydev.h"

#include <ATen/DeviceAccelerator.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/headeronly/version.h>

#include <cstdint>
#include <cstdio>
#include <string>

#include "torch_ext/bridge/devices.h"
#include "torch_ext/device/startup.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {
namespace {

// Empty under the release of LibTorch that this library was built for.
std::string ReleaseMismatch() {
  const uint64_t loaded = aoti_torch_abi_version();
  if (loaded == TORCH_ABI_VERSION) return {};
  const auto part = [&](int shift) { return std::to_string((loaded >> shift) & 0xff); };
  return "torch_mydev was built for LibTorch " TORCH_VERSION ", but the program loaded " + part(56) + "." + part(48) +
         "." + part(40) + ". Run it with LibTorch " TORCH_VERSION ", or build torch_mydev against the other.";
}

// Runs before the library's registrations, which may crash under another release before Init() can throw.
[[gnu::constructor(101)]] void ReportReleaseMismatch() {
  if (const std::string mismatch = ReleaseMismatch(); !mismatch.empty()) std::fprintf(stderr, "%s\n", mismatch.c_str());
}

c10::Device ExistingDevice(int device) {
  Init();
  return bridge::ToAtenDevice(ResolveDeviceIndex(device));
}

c10::DeviceIndex ExistingIndex(int device) { return ExistingDevice(device).index(); }

int IndexOnMydev(c10::Device device) {
  TORCH_CHECK(device.is_privateuseone(), "MydevGuard: expected a mydev device, but got ", device,
              ". c10::DeviceGuard takes any device.");
  return device.index();
}

c10::impl::VirtualGuardImpl StartedBackend() {
  Init();
  return c10::impl::VirtualGuardImpl(c10::kPrivateUse1);
}

}  // namespace

void Init() {
  const std::string mismatch = ReleaseMismatch();
  TORCH_CHECK(mismatch.empty(), mismatch);
  EnsureStarted();
}

c10::DeviceIndex device_count() noexcept { return AvailableDeviceCount(); }
c10::DeviceIndex current_device() { return ExistingIndex(-1); }
void set_device(int device) { at::accelerator::setDeviceIndex(ExistingIndex(device)); }
void device_synchronize(int device) { at::accelerator::synchronizeDevice(ExistingIndex(device)); }

MydevGuard::MydevGuard(int device) : DeviceGuard(ExistingDevice(device)) {}
MydevGuard::MydevGuard(c10::Device device) : MydevGuard(IndexOnMydev(device)) {}

MydevStream getCurrentStream(int device) { return StartedBackend().getStream(ExistingDevice(device)); }
MydevStream getDefaultStream(int device) { return StartedBackend().getDefaultStream(ExistingDevice(device)); }
void setCurrentStream(MydevStream stream) { StartedBackend().exchangeStream(stream); }
MydevStream getStreamFromPool(bool high_priority, int device) {
  return StartedBackend().getStreamFromGlobalPool(ExistingDevice(device), high_priority);
}

// The flag's bit for timing has no name that all releases know.
MydevEvent::MydevEvent(bool enable_timing)
    : event_(StartedBackend().type(), static_cast<c10::EventFlag>(enable_timing)) {}

c10::CachingDeviceAllocator::DeviceStats getDeviceStats(int device) {
  return at::accelerator::getDeviceStats(ExistingIndex(device));
}
void resetPeakStats(int device) { at::accelerator::resetPeakStats(ExistingIndex(device)); }
void resetAccumulatedStats(int device) { at::accelerator::resetAccumulatedStats(ExistingIndex(device)); }
std::pair<size_t, size_t> getMemoryInfo(int device) { return at::accelerator::getMemoryInfo(ExistingIndex(device)); }

void emptyCache() {
  Init();
  at::accelerator::emptyCache();
}

}  // namespace torch_mydev
