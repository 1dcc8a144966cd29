#include "csrc/runtime/stream.h"

#include <array>
#include <map>

#include "csrc/runtime/device_mapper.h"
#include "csrc/runtime/fork.h"
#include "csrc/runtime/runtime.h"
#include "csrc/runtime/stream_pool.h"

namespace mydev {
namespace {

// Ids: the default stream, the ordinary pool, the urgent pool, then adopted streams.
constexpr int64_t kPoolSize = 32;
constexpr int64_t kFirstUrgentId = 1 + kPoolSize;
constexpr int64_t kFirstAdoptedId = kFirstUrgentId + kPoolSize;

struct DeviceStreams {
  std::map<int64_t, void*> native_by_id;
  std::array<int64_t, 2> handed_out{};  // Ordinary, urgent.
  int64_t next_adopted_id = kFirstAdoptedId;
};

struct Streams {
  ForkSafeMutex mutex;
  std::array<DeviceStreams, kMaxDevices> devices;
};

Streams& GetStreams() {
  static auto* const registry = new Streams;
  return *registry;
}

// An entry with id 0 stands for that device's default stream.
thread_local std::array<Stream, kMaxDevices> current_streams;

}  // namespace

Stream CurrentStream(int device) {
  const Stream& stream = current_streams[device];
  return {device, stream.id, stream.native};
}

Stream SetCurrentStream(Stream stream) {
  const Stream previous = CurrentStream(stream.device);
  current_streams[stream.device] = stream;
  return previous;
}

absl::StatusOr<Stream> StreamFromPool(int device, int priority) {
  MYDEV_RETURN_IF_ERROR(CheckDevice(device));
  Streams& registry = GetStreams();
  const std::lock_guard lock(registry.mutex);
  DeviceStreams& streams = registry.devices[device];
  const bool urgent = priority < 0;
  const int64_t id = (urgent ? kFirstUrgentId : 1) + streams.handed_out[urgent]++ % kPoolSize;
  if (!streams.native_by_id.contains(id)) {
    MYDEV_ASSIGN_OR_RETURN(streams.native_by_id[id], GetEngine().CreateStream(device, urgent ? -1 : 0));
  }
  return Stream{device, id, streams.native_by_id[id]};
}

absl::StatusOr<Stream> StreamFromId(int device, int64_t id) {
  MYDEV_RETURN_IF_ERROR(CheckDevice(device));
  if (id == 0) return DefaultStream(device);
  Streams& registry = GetStreams();
  const std::lock_guard lock(registry.mutex);
  const auto& known = registry.devices[device].native_by_id;
  const auto found = known.find(id);
  MYDEV_REQUIRE(found != known.end(), kInvalidArgument, DeviceName(device), " has no stream with id ", id,
                ". Make one with torch.mydev.Stream().");
  return Stream{device, id, found->second};
}

absl::StatusOr<Stream> StreamFromNative(int device, void* native) {
  MYDEV_RETURN_IF_ERROR(CheckDevice(device));
  if (native == nullptr) return DefaultStream(device);
  Streams& registry = GetStreams();
  const std::lock_guard lock(registry.mutex);
  DeviceStreams& streams = registry.devices[device];
  for (const auto& [id, known] : streams.native_by_id) {
    if (known == native) return Stream{device, id, native};
  }
  const int64_t id = streams.next_adopted_id++;
  streams.native_by_id[id] = native;
  return Stream{device, id, native};
}

int StreamPriority(Stream stream) { return stream.id >= kFirstUrgentId && stream.id < kFirstAdoptedId ? -1 : 0; }

}  // namespace mydev
