// The local devices: their ordinals and names, and which one each thread is using.
#pragma once

#include <string>
#include <string_view>

#include "csrc/core/status.h"

namespace mydev {

inline constexpr char kDeviceType[] = "mydev";

int DeviceCount();

// Fails, with the cure, unless a device has this ordinal.
absl::Status CheckDevice(int ordinal);

// 11 <-> "mydev:11". A bare "mydev" is the current device.
std::string DeviceName(int ordinal);
absl::StatusOr<int> DeviceOrdinal(std::string_view name);

// The device of every thread that has not chosen its own; 0 at first. The setter returns the previous one.
int DefaultDevice();
absl::StatusOr<int> SetDefaultDevice(int ordinal);

// The calling thread's device. The setters return the previous one.
int CurrentDevice();
absl::StatusOr<int> SetCurrentDevice(int ordinal);
int SetCurrentDeviceUnchecked(int ordinal) noexcept;

// Makes a device that exists current until the end of the scope.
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
