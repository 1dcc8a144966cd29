#include "csrc/runtime/device_mapper.h"

#include <atomic>
#include <charconv>
#include <utility>

#include "csrc/runtime/runtime.h"

namespace mydev {
namespace {

constexpr int kNotChosen = -1;

std::atomic<int> default_device = 0;
thread_local int chosen_device = kNotChosen;

int OrDefault(int chosen) { return chosen == kNotChosen ? DefaultDevice() : chosen; }

}  // namespace

int DeviceCount() { return GetEngine().device_count(); }

absl::Status CheckDevice(int ordinal) {
  const int count = DeviceCount();
  MYDEV_REQUIRE(ordinal >= 0 && ordinal < count, kInvalidArgument, "invalid device ordinal: there is no ",
                DeviceName(ordinal), ". The ", Name(GetEngine().kind()), " engine has ", count,
                count == 1 ? " device, mydev:0" : Cat(" devices, mydev:0 to ", DeviceName(count - 1)),
                ". For more, set MYDEV_DEVICE_COUNT (host and sim) or CUDA_VISIBLE_DEVICES (cuda) before starting.");
  return absl::OkStatus();
}

std::string DeviceName(int ordinal) { return Cat(kDeviceType, ":", ordinal); }

absl::StatusOr<int> DeviceOrdinal(std::string_view name) {
  if (name == kDeviceType) return CurrentDevice();
  const std::string_view digits = name.substr(name.find(':') + 1);
  int ordinal = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), ordinal);
  MYDEV_REQUIRE(name == DeviceName(ordinal), kInvalidArgument, "'", name,
                "' is not the name of a device. Write 'mydev' or a name such as 'mydev:0'.");
  MYDEV_RETURN_IF_ERROR(CheckDevice(ordinal));
  return ordinal;
}

int DefaultDevice() { return default_device.load(std::memory_order_relaxed); }

absl::StatusOr<int> SetDefaultDevice(int ordinal) {
  MYDEV_RETURN_IF_ERROR(CheckDevice(ordinal));
  return default_device.exchange(ordinal, std::memory_order_relaxed);
}

int CurrentDevice() { return OrDefault(chosen_device); }

absl::StatusOr<int> SetCurrentDevice(int ordinal) {
  MYDEV_RETURN_IF_ERROR(CheckDevice(ordinal));
  return SetCurrentDeviceUnchecked(ordinal);
}

int SetCurrentDeviceUnchecked(int ordinal) noexcept { return OrDefault(std::exchange(chosen_device, ordinal)); }

DeviceGuard::DeviceGuard(int ordinal) : previous_(std::exchange(chosen_device, ordinal)) {}
DeviceGuard::~DeviceGuard() { chosen_device = previous_; }

}  // namespace mydev
