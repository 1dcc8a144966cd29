#include "csrc/cuda/driver/cuda_engine.h"

#include <array>
#include <atomic>
#include <cstring>
#include <utility>
#include <vector>

#include "csrc/cuda/driver/driver.h"
#include "csrc/cuda/driver/error_delivery.h"
#include "csrc/cuda/driver/foreign_memory.h"
#include "csrc/runtime/fork.h"
#include "csrc/runtime/warning.h"

namespace mydev::cuda {
namespace {

constexpr int kOldestArchitecture = 75;

CUevent NativeEvent(void* event) { return static_cast<CUevent>(event); }

absl::StatusOr<CUdevice> DeviceHandle(int device) {
  CUdevice handle = 0;
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(kNoDevice, DeviceGet, &handle, device));
  return handle;
}

absl::StatusOr<DeviceProperties> ReadProperties(int device) {
  MYDEV_ASSIGN_OR_RETURN(const CUdevice handle, DeviceHandle(device));
  DeviceProperties properties;
  std::array<char, 256> name{};
  CUuuid uuid{};
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(kNoDevice, DeviceGetName, name.data(), name.size() - 1, handle));
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(kNoDevice, DeviceGetUuid, &uuid, handle));
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(kNoDevice, DeviceTotalMem, &properties.total_memory, handle));
  properties.name = name.data();
  properties.uuid.assign(uuid.bytes, sizeof(uuid.bytes));
  const std::pair<int*, CUdevice_attribute> attributes[] = {
      {&properties.major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
      {&properties.minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
      {&properties.multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
      {&properties.max_threads_per_multiprocessor, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR},
      {&properties.max_shared_memory_per_block, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
      {&properties.l2_cache_bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE}};
  for (const auto& attribute : attributes) {
    MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(kNoDevice, DeviceGetAttribute, attribute.first, attribute.second, handle));
  }
  return properties;
}

template <class Query>
absl::StatusOr<bool> IsDone(int device, std::string_view function, const Query& query) {
  CUresult result = CUDA_SUCCESS;
  MYDEV_RETURN_IF_ERROR(IgnoreShutdown(CallDriver(device, function, [&] {
    result = query();
    return result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result;
  })));
  return result != CUDA_ERROR_NOT_READY;
}

absl::Status AfterWaiting(const VectorClock& awaited, const absl::Status& wait) {
  if (!wait.ok()) return IgnoreShutdown(wait);
  ReleaseFinishedCopies();
  return TakeError(awaited);
}

class CudaEngine final : public Engine {
 public:
  explicit CudaEngine(std::vector<DeviceProperties> devices) : devices_(std::move(devices)) {}

  EngineKind kind() const override { return GetLibraries().kind; }
  EngineTraits traits() const override { return GetLibraries().traits; }
  int device_count() const override { return static_cast<int>(devices_.size()); }
  const DeviceProperties& properties(int device) const override { return devices_[device]; }

  absl::StatusOr<bool> CanAccessPeer(int device, int peer) override {
    MYDEV_ASSIGN_OR_RETURN(const CUdevice handle, DeviceHandle(device));
    MYDEV_ASSIGN_OR_RETURN(const CUdevice peer_handle, DeviceHandle(peer));
    int can = 0;
    MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(kNoDevice, DeviceCanAccessPeer, &can, handle, peer_handle));
    return can != 0;
  }

  absl::StatusOr<MemoryInfo> Memory(int device) override {
    MemoryInfo memory;
    MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(device, MemGetInfo, &memory.free, &memory.total));
    return memory;
  }

  absl::StatusOr<void*> Allocate(int device, size_t bytes) override {
    CUdeviceptr data = 0;
    MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(device, MemAlloc, &data, bytes));
    return reinterpret_cast<void*>(data);
  }

  absl::Status Free(int device, void* data, size_t /*bytes*/) override {
    // The driver promises only that cuMemFree "may" wait for the work that uses the memory.
    MYDEV_RETURN_IF_ERROR(IgnoreShutdown(MYDEV_DRIVER_CALL(device, CtxSynchronize)));
    return IgnoreShutdown(MYDEV_DRIVER_CALL(device, MemFree, DevicePointer(data)));
  }

  absl::StatusOr<void*> AllocatePinned(size_t bytes) override {
    void* data = nullptr;
    MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(AnyActiveDevice(), MemHostAlloc, &data, bytes, CU_MEMHOSTALLOC_PORTABLE));
    return data;
  }

  absl::Status FreePinned(void* data, size_t /*bytes*/) override {
    return IgnoreShutdown(MYDEV_DRIVER_CALL(AnyActiveDevice(), MemFreeHost, data));
  }

  absl::Status Copy(Location to, Location from, size_t bytes, Stream stream) override {
    if (bytes == 0) return absl::OkStatus();
    const CUdeviceptr target = DevicePointer(to.data);
    const CUdeviceptr source = DevicePointer(from.data);
    CUstream queue = NativeStream(stream);
    if (to.device == Location::kHost && from.device == Location::kHost) {
      MYDEV_RETURN_IF_ERROR(SynchronizeStream(stream));
      std::memmove(to.data, from.data, bytes);
      return absl::OkStatus();
    }
    if (from.device == Location::kHost) {
      return MYDEV_DRIVER_CALL(stream.device, MemcpyHtoDAsync, target, from.data, bytes, queue);
    }
    if (to.device == Location::kHost) {
      return MYDEV_DRIVER_CALL(stream.device, MemcpyDtoHAsync, to.data, source, bytes, queue);
    }
    if (to.device == from.device)
      return MYDEV_DRIVER_CALL(stream.device, MemcpyDtoDAsync, target, source, bytes, queue);
    MYDEV_ASSIGN_OR_RETURN(CUcontext target_context, PrimaryContext(to.device));
    MYDEV_ASSIGN_OR_RETURN(CUcontext source_context, PrimaryContext(from.device));
    MYDEV_RETURN_IF_ERROR(TryPeerAccess(stream.device, stream.device == to.device ? from.device : to.device));
    // The peer form cannot be captured. With unified addressing, the plain one finds the devices from the addresses.
    MYDEV_ASSIGN_OR_RETURN(const bool capturing, IsCapturing(stream));
    if (capturing) return MYDEV_DRIVER_CALL(stream.device, MemcpyDtoDAsync, target, source, bytes, queue);
    return MYDEV_DRIVER_CALL(stream.device, MemcpyPeerAsync, target, target_context, source, source_context, bytes,
                             queue);
  }

  absl::Status FillBytes(void* data, uint8_t value, size_t bytes, Stream stream) override {
    if (bytes == 0) return absl::OkStatus();
    return MYDEV_DRIVER_CALL(stream.device, MemsetD8Async, DevicePointer(data), value, bytes, NativeStream(stream));
  }

  absl::StatusOr<void*> CreateStream(int device, int priority) override {
    // Only such streams can be captured.
    MYDEV_RETURN_IF_ERROR(PrepareErrorLog(device));
    CUstream stream = nullptr;
    MYDEV_RETURN_IF_ERROR(
        MYDEV_DRIVER_CALL(device, StreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, priority));
    return stream;
  }

  absl::StatusOr<bool> IsStreamDone(Stream stream) override {
    MYDEV_RETURN_IF_ERROR(CheckNotInBadFork());
    const VectorClock clock = ClockOfStream(stream);
    MYDEV_ASSIGN_OR_RETURN(const bool done, IsDone(stream.device, "cuStreamQuery",
                                                   [&] { return Driver().StreamQuery(NativeStream(stream)); }));
    if (done) MYDEV_RETURN_IF_ERROR(TakeError(clock));
    return done;
  }

  absl::Status SynchronizeStream(Stream stream) override {
    MYDEV_RETURN_IF_ERROR(CheckNotInBadFork());
    const VectorClock clock = ClockOfStream(stream);
    return AfterWaiting(clock, MYDEV_DRIVER_CALL(stream.device, StreamSynchronize, NativeStream(stream)));
  }

  absl::Status SynchronizeDevice(int device) override {
    MYDEV_RETURN_IF_ERROR(CheckNotInBadFork());
    const VectorClock clock = ClockOfDevice(device);
    return AfterWaiting(clock, MYDEV_DRIVER_CALL(device, CtxSynchronize));
  }

  absl::StatusOr<void*> CreateEvent(int device, bool timing) override {
    CUevent event = nullptr;
    MYDEV_RETURN_IF_ERROR(
        MYDEV_DRIVER_CALL(device, EventCreate, &event, timing ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING));
    return event;
  }

  absl::Status DestroyEvent(int device, void* event) override {
    NoteEventDestroyed(event);
    return IgnoreShutdown(MYDEV_DRIVER_CALL(device, EventDestroy, NativeEvent(event)));
  }

  absl::Status RecordEvent(void* event, Stream stream) override {
    MYDEV_RETURN_IF_ERROR(CheckNotInBadFork());
    NoteEventRecorded(event, stream);
    return IgnoreShutdown(MYDEV_DRIVER_CALL(stream.device, EventRecord, NativeEvent(event), NativeStream(stream)));
  }

  absl::Status WaitEvent(Stream stream, void* event) override {
    MYDEV_RETURN_IF_ERROR(
        MYDEV_DRIVER_CALL(stream.device, StreamWaitEvent, NativeStream(stream), NativeEvent(event), 0));
    NoteEventAwaited(event, stream);
    return absl::OkStatus();
  }

  absl::StatusOr<bool> IsEventDone(int device, void* event) override {
    return IsDone(device, "cuEventQuery", [&] { return Driver().EventQuery(NativeEvent(event)); });
  }

  absl::Status SynchronizeEvent(int device, void* event) override {
    return IgnoreShutdown(MYDEV_DRIVER_CALL(device, EventSynchronize, NativeEvent(event)));
  }

  absl::Status TakeEventError(void* event) override { return TakeError(ClockOfEvent(event)); }

  absl::StatusOr<float> ElapsedMilliseconds(int device, void* start, void* end) override {
    float milliseconds = 0;
    MYDEV_RETURN_IF_ERROR(
        MYDEV_DRIVER_CALL(device, EventElapsedTime, &milliseconds, NativeEvent(start), NativeEvent(end)));
    return milliseconds;
  }

 private:
  // Once for each pair. Without peer access a copy still works, through the host, so a refusal is no error.
  absl::Status TryPeerAccess(int device, int peer) {
    const uint64_t bit = uint64_t{1} << peer;
    if ((peers_tried_[device].fetch_or(bit) & bit) != 0) return absl::OkStatus();
    MYDEV_ASSIGN_OR_RETURN(const bool possible, CanAccessPeer(device, peer));
    MYDEV_ASSIGN_OR_RETURN(CUcontext context, PrimaryContext(peer));
    if (possible) MYDEV_DRIVER_CALL(device, CtxEnablePeerAccess, context, 0).IgnoreError();
    return absl::OkStatus();
  }

  std::vector<DeviceProperties> devices_;
  std::array<std::atomic<uint64_t>, kMaxDevices> peers_tried_{};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> CreateEngine(const Settings& settings) {
  MYDEV_RETURN_IF_ERROR(LoadLibraries(settings));
  int count = 0;
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(kNoDevice, DeviceGetCount, &count));
  MYDEV_REQUIRE(count > 0, kNotFound, "The NVIDIA driver sees no GPU. Check CUDA_VISIBLE_DEVICES.");
  std::vector<DeviceProperties> devices;
  for (int device = 0; device < std::min(count, kMaxDevices); ++device) {
    MYDEV_ASSIGN_OR_RETURN(const DeviceProperties card, ReadProperties(device));
    if (card.architecture() >= kOldestArchitecture) {
      devices.push_back(card);
      continue;
    }
    // Our numbers must stay the driver's, which other libraries use too. By default it lists the slowest cards last.
    const std::string reason = Cat("GPU ", device, " (", card.name, ") has compute capability ", card.major, ".",
                                   card.minor, ", and the kernels need 7.5 or later. ");
    MYDEV_REQUIRE(device > 0, kFailedPrecondition, reason,
                  "Hide it with CUDA_VISIBLE_DEVICES, or set MYDEV_ENGINE=host.");
    Warn(Cat(reason, "mydev uses only the GPUs before it. Hide it with CUDA_VISIBLE_DEVICES."));
    break;
  }
  return std::make_unique<CudaEngine>(std::move(devices));
}

}  // namespace mydev::cuda
