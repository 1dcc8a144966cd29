#include "csrc/cuda/device_errors.h"

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_replace.h"
#include "csrc/cuda/driver.h"
#include "csrc/cuda/error_delivery.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

struct Site {
  absl::StatusCode code;
  std::string message;
  std::string op;
};

struct DeviceFlag {
  std::atomic<device::ErrorRecord*> host_record = nullptr;  // Set last.
  device::ErrorSink sink{};
  std::atomic<absl::Status*> host_error = nullptr;  // Owned by whoever takes it out.
};

struct Registry {
  std::mutex mutex;
  std::deque<Site> sites;  // Site n is at index n - 1. The keys below view these strings.
  absl::flat_hash_map<std::tuple<absl::StatusCode, absl::string_view, absl::string_view>, int32_t> site_numbers;
  std::array<DeviceFlag, kMaxDevices> flags;
};

Registry& GetRegistry() {
  static auto* registry = new Registry;
  return *registry;
}

int32_t SiteNumber(absl::StatusCode code, std::string_view message, std::string_view op) {
  Registry& registry = GetRegistry();
  const std::lock_guard lock(registry.mutex);
  const auto known = registry.site_numbers.find({code, mydev::internal::Piece(message), mydev::internal::Piece(op)});
  if (known != registry.site_numbers.end()) return known->second;
  registry.sites.push_back({code, std::string(message), std::string(op)});
  const Site& site = registry.sites.back();
  return registry.site_numbers[{code, site.message, site.op}] = static_cast<int32_t>(registry.sites.size());
}

// Waits, because the other streams are not ordered with the null stream.
absl::Status ClearClaim(int device, int32_t* claim) {
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(device, MemsetD8Async, DevicePointer(claim), 0, sizeof(*claim), nullptr));
  return MYDEV_DRIVER_CALL(device, StreamSynchronize, nullptr);
}

}  // namespace

absl::Status PrepareErrorRecord(int device) {
  DeviceFlag& flag = GetRegistry().flags[device];
  if (flag.host_record.load(std::memory_order_acquire) != nullptr) return absl::OkStatus();
  const std::lock_guard lock(GetRegistry().mutex);
  if (flag.host_record != nullptr) return absl::OkStatus();
  if (flag.sink.claim == nullptr) {
    CUdeviceptr claim = 0;
    MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(device, MemAlloc, &claim, sizeof(int32_t)));
    flag.sink.claim = reinterpret_cast<int32_t*>(claim);
  }
  MYDEV_RETURN_IF_ERROR(ClearClaim(device, flag.sink.claim));
  void* record = nullptr;
  CUdeviceptr mapped = 0;
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(device, MemHostAlloc, &record, sizeof(device::ErrorRecord),
                                          CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
  if (absl::Status status = MYDEV_DRIVER_CALL(device, MemHostGetDevicePointer, &mapped, record, 0); !status.ok()) {
    status.Update(MYDEV_DRIVER_CALL(device, MemFreeHost, record));
    return status;
  }
  flag.sink.record = reinterpret_cast<device::ErrorRecord*>(mapped);
  flag.host_record = new (record) device::ErrorRecord{};
  return absl::OkStatus();
}

void FlagErrorFromHost(int device, const absl::Status& error) {
  delete GetRegistry().flags[device].host_error.exchange(new absl::Status(error));
}

absl::Status TakeFlaggedError(int device) {
  Registry& registry = GetRegistry();
  DeviceFlag& flag = registry.flags[device];
  if (const std::unique_ptr<absl::Status> error{flag.host_error.exchange(nullptr)}) return *error;
  device::ErrorRecord* record = flag.host_record.load(std::memory_order_acquire);
  if (record == nullptr) return absl::OkStatus();
  const std::atomic_ref flagged_site(record->site);
  if (flagged_site.load(std::memory_order_relaxed) == 0) return absl::OkStatus();

  const std::lock_guard lock(registry.mutex);
  const size_t number = flagged_site.exchange(0);
  if (number == 0) return absl::OkStatus();  // Another thread took it.
  const std::string first = Cat(record->values[0]);
  const std::string second = Cat(record->values[1]);
  if (absl::Status cleared = ClearClaim(device, flag.sink.claim); !cleared.ok()) {
    flagged_site = static_cast<int32_t>(number);  // Or the claim would stay taken, and hide every later error.
    return cleared;
  }
  MYDEV_REQUIRE(number <= registry.sites.size(), kInternal, "A kernel overwrote the error record of mydev:", device);
  const Site& site = registry.sites[number - 1];
  // An assertion's text is the user's, and has no placeholders.
  const std::string message = site.code == absl::StatusCode::kFailedPrecondition
                                  ? site.message
                                  : absl::StrReplaceAll(site.message, {{"$0", first}, {"$1", second}});
  return MakeError(site.code, Cat(site.op, site.op.empty() ? "" : "(): ", message, " (found by a kernel on mydev:",
                                  device, ", so reported at the next synchronisation)"));
}

absl::StatusOr<device::ErrorSink> GetErrorSink(int device, absl::StatusCode code, std::string_view message) {
  MYDEV_RETURN_IF_ERROR(PrepareErrorRecord(device));
  device::ErrorSink sink = GetRegistry().flags[device].sink;
  sink.site = SiteNumber(code, message, CurrentOpName());
  return sink;
}

absl::StatusOr<device::ErrorSink> GetIndexErrorSink(int device) {
  return GetErrorSink(device, absl::StatusCode::kOutOfRange, "index $0 is out of bounds for a dimension with size $1");
}

}  // namespace mydev::cuda
