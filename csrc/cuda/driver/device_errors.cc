#include "csrc/cuda/driver/device_errors.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_replace.h"
#include "csrc/cuda/driver/driver.h"
#include "csrc/cuda/driver/error_delivery.h"
#include "csrc/runtime/allocators.h"
#include "csrc/runtime/runtime.h"
#include "csrc/runtime/threads.h"

namespace mydev::cuda {
namespace {

using device::ErrorOrigin;

int32_t StreamNumber(Stream stream) { return static_cast<int32_t>(stream.id * kMaxDevices + stream.device); }
int DeviceOfStream(int32_t number) { return number % kMaxDevices; }

void Advance(VectorClock& clock, const VectorClock& other) {
  for (const auto& [stream, ticket] : other) {
    auto* const known = std::ranges::find(clock, stream, &VectorClock::value_type::first);
    if (known == clock.end()) {
      clock.emplace_back(stream, ticket);
    } else {
      known->second = std::max(known->second, ticket);
    }
  }
}

struct Site {
  absl::StatusCode code;
  std::string message;
  std::string op;

  absl::Status ErrorOf(const device::ErrorRecord& record) const {
    // An assertion's text is the user's, and has no placeholders.
    const std::string text =
        code == absl::StatusCode::kFailedPrecondition
            ? message
            : absl::StrReplaceAll(message, {{"$0", Cat(record.values[0])}, {"$1", Cat(record.values[1])}});
    return MakeError(code, Cat(op, op.empty() ? "" : "(): ", text, " (found by a kernel on mydev:",
                               DeviceOfStream(record.origin.stream), ", so reported at the next synchronisation)"));
  }
};

struct PendingError {
  absl::Status status;
  ErrorOrigin origin;  // Without a ticket, it is of the whole device.
  std::vector<uint32_t> told_threads;

  bool WasTold(uint32_t thread) const { return std::ranges::find(told_threads, thread) != told_threads.end(); }
  bool IsOver() const { return WasTold(origin.thread) || (!told_threads.empty() && !IsThreadAlive(origin.thread)); }
  bool ComesBefore(const VectorClock& clock) const {
    return std::ranges::any_of(clock, [&](const auto& entry) {
      if (origin.ticket == 0) return DeviceOfStream(entry.first) == DeviceOfStream(origin.stream);
      return entry.first == origin.stream && entry.second >= origin.ticket;
    });
  }
};

struct StreamHistory {
  VectorClock awaited;
  std::optional<ErrorOrigin> open;  // The ticket that further launches may share.
};

// Where a graph's kernels read their origin, in pinned memory so that every device of the graph can.
struct ReplayCell {
  using Words = std::array<uint32_t, sizeof(ErrorOrigin) / sizeof(uint32_t)>;

  ErrorOrigin* origin = nullptr;
  std::optional<Words> queued;
};

struct DeviceLog {
  std::atomic<device::ErrorLog*> on_host = nullptr;  // Set last.
  device::ErrorSink sink{};
};

class ErrorRegistry {
 public:
  // Guards all but a log that is set up. Nothing calls the driver under it, since that may wait for the device.
  std::mutex mutex;
  std::array<DeviceLog, kMaxDevices> logs;
  absl::flat_hash_map<int32_t, StreamHistory> streams;
  absl::flat_hash_map<void*, VectorClock> events;
  std::map<std::weak_ptr<Capture>, ReplayCell, std::owner_less<>> replay_cells;
  std::vector<PendingError> errors;

  int32_t SiteNumber(absl::StatusCode code, std::string_view message, std::string_view op) {
    const auto known = site_numbers_.find({code, mydev::internal::Piece(message), mydev::internal::Piece(op)});
    if (known != site_numbers_.end()) return known->second;
    sites_.push_back({code, std::string(message), std::string(op)});
    return site_numbers_[{code, sites_.back().message, sites_.back().op}] = static_cast<int32_t>(sites_.size());
  }

  ErrorOrigin OriginOfLaunch(Stream stream, uint32_t thread) {
    std::optional<ErrorOrigin>& open = streams[StreamNumber(stream)].open;
    if (open && open->thread == thread) return *open;
    ReadLog(stream.device);
    return open.emplace(ErrorOrigin{++last_ticket_, StreamNumber(stream), thread});
  }

  // Later launches get a later ticket.
  VectorClock ReadClock(int32_t stream) {
    StreamHistory& history = streams[stream];
    history.open.reset();
    VectorClock clock = history.awaited;
    Advance(clock, {{stream, last_ticket_}});
    return clock;
  }

  void ReadLog(int device) {
    device::ErrorLog* const log = logs[device].on_host.load(std::memory_order_acquire);
    if (log == nullptr) return;
    const std::atomic_ref has_news(log->has_news);
    if (has_news.load() == 0) return;
    has_news = 0;
    for (device::ErrorRecord& record : log->records) {
      const std::atomic_ref site(record.site);
      const size_t number = site.load();
      if (number == 0) continue;
      errors.push_back({number <= sites_.size()
                            ? sites_[number - 1].ErrorOf(record)
                            : MYDEV_ERROR(kInternal, "A kernel overwrote the error log of mydev:", device),
                        record.origin});
      site = 0;
    }
  }

 private:
  std::deque<Site> sites_;  // Site n is at index n - 1. The keys below view these strings.
  absl::flat_hash_map<std::tuple<absl::StatusCode, absl::string_view, absl::string_view>, int32_t> site_numbers_;
  int64_t last_ticket_ = 0;
};

ErrorRegistry& GetErrorRegistry() {
  static auto* const registry = new ErrorRegistry;
  return *registry;
}

absl::StatusOr<const ErrorOrigin*> ReplayOriginOf(const CapturePtr& capture) {
  ErrorRegistry& registry = GetErrorRegistry();
  std::unique_lock lock(registry.mutex);
  if (const auto known = registry.replay_cells.find(capture); known != registry.replay_cells.end()) {
    return known->second.origin;
  }
  lock.unlock();
  MYDEV_ASSIGN_OR_RETURN(const BufferPtr cell, AllocatePinned(sizeof(ErrorOrigin)));
  KeepForReplay(*capture, cell);
  lock.lock();
  std::erase_if(registry.replay_cells, [](const auto& entry) { return entry.first.expired(); });
  return registry.replay_cells.emplace(capture, ReplayCell{static_cast<ErrorOrigin*>(cell->data())})
      .first->second.origin;
}

}  // namespace

absl::Status PrepareErrorLog(int device) {
  DeviceLog& log = GetErrorRegistry().logs[device];
  if (log.on_host.load(std::memory_order_acquire) != nullptr) return absl::OkStatus();
  static std::mutex preparing;
  const std::lock_guard lock(preparing);
  if (log.on_host != nullptr) return absl::OkStatus();
  constexpr size_t kClaimBytes = device::kErrorRecords * sizeof(uint64_t);
  if (log.sink.claims == nullptr) {
    CUdeviceptr claims = 0;
    MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(device, MemAlloc, &claims, kClaimBytes));
    log.sink.claims = reinterpret_cast<uint64_t*>(claims);
  }
  MYDEV_RETURN_IF_ERROR(
      MYDEV_DRIVER_CALL(device, MemsetD8Async, DevicePointer(log.sink.claims), 0, kClaimBytes, nullptr));
  // The other streams are not ordered with the null stream.
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(device, StreamSynchronize, nullptr));
  void* memory = nullptr;
  CUdeviceptr mapped = 0;
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(device, MemHostAlloc, &memory, sizeof(device::ErrorLog),
                                          CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
  if (absl::Status status = MYDEV_DRIVER_CALL(device, MemHostGetDevicePointer, &mapped, memory, 0); !status.ok()) {
    status.Update(MYDEV_DRIVER_CALL(device, MemFreeHost, memory));
    return status;
  }
  log.sink.log = reinterpret_cast<device::ErrorLog*>(mapped);
  log.on_host = new (memory) device::ErrorLog{};
  return absl::OkStatus();
}

absl::StatusOr<device::ErrorSink> GetErrorSink(Stream stream, absl::StatusCode code, std::string_view message) {
  MYDEV_RETURN_IF_ERROR(PrepareErrorLog(stream.device));
  ErrorRegistry& registry = GetErrorRegistry();
  device::ErrorSink sink = registry.logs[stream.device].sink;
  if (const CapturePtr capture = CaptureOf(stream)) {
    MYDEV_ASSIGN_OR_RETURN(sink.replayed, ReplayOriginOf(capture));
  }
  const uint32_t thread = ServedThread();
  const std::lock_guard lock(registry.mutex);
  sink.origin = registry.OriginOfLaunch(stream, thread);
  sink.site = registry.SiteNumber(code, message, CurrentOpName());
  return sink;
}

absl::StatusOr<device::ErrorSink> GetIndexErrorSink(Stream stream) {
  return GetErrorSink(stream, absl::StatusCode::kOutOfRange, "index $0 is out of bounds for a dimension with size $1");
}

absl::Status NoteReplay(const CapturePtr& capture, Stream stream) {
  ErrorRegistry& registry = GetErrorRegistry();
  const uint32_t thread = ServedThread();
  std::unique_lock lock(registry.mutex);
  const auto found = registry.replay_cells.find(capture);
  if (found == registry.replay_cells.end()) return absl::OkStatus();
  ReplayCell& cell = found->second;
  const auto words = std::bit_cast<ReplayCell::Words>(registry.OriginOfLaunch(stream, thread));
  const std::optional<ReplayCell::Words> before = std::exchange(cell.queued, std::nullopt);
  lock.unlock();
  // Usually only the ticket's lower half has changed.
  for (size_t i = 0; i < words.size(); ++i) {
    if (before && (*before)[i] == words[i]) continue;
    MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(stream.device, MemsetD32Async,
                                            DevicePointer(cell.origin) + i * sizeof(uint32_t), words[i], 1,
                                            NativeStream(stream)));
  }
  lock.lock();
  cell.queued = words;
  return absl::OkStatus();
}

void NoteEventRecorded(void* event, Stream stream) {
  ErrorRegistry& registry = GetErrorRegistry();
  const std::lock_guard lock(registry.mutex);
  registry.events[event] = registry.ReadClock(StreamNumber(stream));
}

void NoteEventAwaited(void* event, Stream stream) {
  ErrorRegistry& registry = GetErrorRegistry();
  const std::lock_guard lock(registry.mutex);
  Advance(registry.streams[StreamNumber(stream)].awaited, registry.events[event]);
}

void NoteEventDestroyed(void* event) {
  ErrorRegistry& registry = GetErrorRegistry();
  const std::lock_guard lock(registry.mutex);
  registry.events.erase(event);
}

VectorClock ClockOfStream(Stream stream) {
  ErrorRegistry& registry = GetErrorRegistry();
  const std::lock_guard lock(registry.mutex);
  return registry.ReadClock(StreamNumber(stream));
}

VectorClock ClockOfDevice(int device) {
  ErrorRegistry& registry = GetErrorRegistry();
  const std::lock_guard lock(registry.mutex);
  VectorClock clock = registry.ReadClock(StreamNumber(DefaultStream(device)));
  std::vector<int32_t> numbers;
  for (const auto& [number, history] : registry.streams) {
    if (DeviceOfStream(number) == device) numbers.push_back(number);
  }
  for (const int32_t number : numbers) Advance(clock, registry.ReadClock(number));
  return clock;
}

VectorClock ClockOfEvent(void* event) {
  ErrorRegistry& registry = GetErrorRegistry();
  const std::lock_guard lock(registry.mutex);
  return registry.events[event];
}

absl::Status TakeError(const VectorClock& finished) {
  ErrorRegistry& registry = GetErrorRegistry();
  const uint32_t thread = ServedThread();
  std::vector<PendingError>& errors = registry.errors;
  const std::lock_guard lock(registry.mutex);
  for (const auto& [stream, ticket] : finished) registry.ReadLog(DeviceOfStream(stream));
  std::erase_if(errors, std::mem_fn(&PendingError::IsOver));
  // One exception stands for all that this wait covers: the later ones may be mere effects of the first.
  const PendingError* first = nullptr;
  for (PendingError& error : errors) {
    if (error.WasTold(thread) || !error.ComesBefore(finished)) continue;
    error.told_threads.push_back(thread);
    if (first == nullptr || error.origin.ticket < first->origin.ticket) first = &error;
  }
  return first != nullptr ? first->status : absl::OkStatus();
}

void ReportErrorFromHost(int device, uint32_t thread, const absl::Status& error) {
  ErrorRegistry& registry = GetErrorRegistry();
  const std::lock_guard lock(registry.mutex);
  registry.errors.push_back({error, {.stream = StreamNumber(DefaultStream(device)), .thread = thread}});
}

}  // namespace mydev::cuda
