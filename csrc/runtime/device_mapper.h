// The local devices: their ordinals and names, and which one each thread is using.
// The engine must have started: in a LibTorch program, call torch_mydev::Init() first.
#pragma once

#include <string>
#include <string_view>

#include "csrc/core/status.h"

namespace mydev {

inline constexpr char kDeviceType[] = "mydev";

// Ordinals run from 0 to one less than this.
int DeviceCount();

// Fails, with the cure, unless a device has this ordinal.
absl::Status CheckDevice(int ordinal);

// "mydev:11" for 11, whether or not that device exists.
std::string DeviceName(int ordinal);
// 11 for "mydev:11", and the current device for "mydev". Fails for other text, or a device that does not exist.
absl::StatusOr<int> DeviceOrdinal(std::string_view name);

// The device of every thread that has not chosen its own; 0 at first.
int DefaultDevice();
// Returns the previous one. Fails, and changes nothing, unless the device exists.
absl::StatusOr<int> SetDefaultDevice(int ordinal);

// The device that the calling thread has chosen, or else the default device.
int CurrentDevice();
// Returns the previous one. Fails, and changes nothing, unless the device exists.
absl::StatusOr<int> SetCurrentDevice(int ordinal);
// The same, for an ordinal that is known to be good.
int SetCurrentDeviceUnchecked(int ordinal) noexcept;

// Makes a device current until the end of the scope. It does not check that the device exists: CheckDevice() does.
class DeviceGuard {
 public:
  explicit DeviceGuard(int ordinal);
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard();

 private:
  int previous_;
};

}  // namespace mydev
