// The driver's objects, and the frame around every entry point.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "csrc/sim/counters.h"
#include "csrc/sim/error.h"
#include "csrc/sim/exec/address_space.h"
#include "csrc/sim/exec/heap.h"
#include "csrc/sim/exec/kernel.h"

namespace mydev::sim {

using Work = std::function<void()>;

struct Stream;

// The place in a stream after its first `position` items.
struct StreamPoint {
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;
};

struct Graph {
  struct Node {
    Work work;
    std::vector<size_t> dependencies;  // Always earlier nodes.
  };
  std::vector<Node> nodes;
  std::vector<const void*> host_data;    // The arguments of its host functions.
  std::vector<StreamPoint> last_launch;  // None or one. The next launch waits for it, on whichever stream.
};

struct Capture {
  uint64_t id = 0;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id thread;
  std::vector<std::shared_ptr<Stream>> streams;  // The first one began it.
  std::shared_ptr<Graph> graph;
  CUgraph graph_handle = nullptr;
  bool invalidated = false;
  bool ended = false;
};

struct Stream : std::enable_shared_from_this<Stream> {
  struct Item {
    Work work;
    std::vector<StreamPoint> waits;
  };

  StreamPoint End() { return {shared_from_this(), completed + pending.size()}; }

  int device = 0;
  unsigned flags = CU_STREAM_DEFAULT;
  int priority = 0;
  uint64_t id = 0;  // Given when it is first asked for.
  bool is_legacy = false;
  std::deque<Item> pending;  // Empty outside strict mode.
  uint64_t completed = 0;
  uint64_t polled_position = 0;
  std::shared_ptr<Capture> capture;
  std::vector<size_t> capture_frontier;
};

struct Event {
  int device = 0;
  unsigned flags = CU_EVENT_DEFAULT;
  StreamPoint point;
  std::shared_ptr<std::chrono::steady_clock::time_point> time;
  std::shared_ptr<Capture> capture;
  std::vector<size_t> capture_frontier;
};

struct LoadedKernel {
  int device = 0;
  Kernel kernel;
  uint32_t max_dynamic_shared_bytes = 0;
  int shared_carveout = CU_SHAREDMEM_CARVEOUT_DEFAULT;
  bool allows_large_clusters = false;
  bool unloaded = false;
};

struct Module {
  int device = 0;
  std::map<std::string, CUfunction> functions;
  std::map<std::string, Error> refused_kernels;
  std::map<std::string, uint64_t> named_variables;
  std::vector<uint64_t> variables;
};

struct Library {
  std::string text;
  std::map<int, CUmodule> modules;  // For each device that has used it.
  std::map<std::string, CUkernel> kernels;
};

struct LibraryKernel {
  CUlibrary library = nullptr;
  std::string name;
};

// A device and its primary context.
struct Context {
  int device = 0;
  int retain_count = 0;
  uint64_t peers = 0;                // One bit for each device whose memory it may use.
  std::map<CUlimit, size_t> limits;  // Those that have been set.
  std::shared_ptr<Heap> heap = std::make_shared<Heap>();
  std::optional<Error> fault;
  std::shared_ptr<Stream> legacy_stream;
};

// Handles are serial numbers, so a stale one never names a newer object.
template <class Handle, class Object>
class Handles {
 public:
  explicit Handles(const char* noun, uintptr_t first = 0x1000) : noun_(noun), next_(first) {}

  Handle Add(std::shared_ptr<Object> object) {
    const auto handle = reinterpret_cast<Handle>(next_ += 16);
    objects_[handle] = std::move(object);
    return handle;
  }
  const std::shared_ptr<Object>& Get(Handle handle) const {
    const auto found = objects_.find(handle);
    if (found == objects_.end())
      Fail(CUDA_ERROR_INVALID_HANDLE, Hex(reinterpret_cast<uintptr_t>(handle)), " is not a live ", noun_);
    return found->second;
  }
  void Remove(Handle handle) {
    Get(handle);
    objects_.erase(handle);
  }
  std::map<Handle, std::shared_ptr<Object>>& all() { return objects_; }

 private:
  const char* noun_;
  uintptr_t next_;
  std::map<Handle, std::shared_ptr<Object>> objects_;
};

inline constexpr int kDriverVersion = 13000;
inline constexpr uint64_t kDeviceMemoryBytes = uint64_t{40} << 30;
inline constexpr uint32_t kMultiprocessors = 108;
inline constexpr uint32_t kDefaultSharedBytes = 48 << 10;
inline constexpr uint32_t kMaxConstBytes = 64 << 10;
inline constexpr uint32_t kMaxThreadsPerBlock = 1024;
inline constexpr std::array<uint32_t, 3> kMaxBlock = {1024, 1024, 64};
inline constexpr std::array<uint32_t, 3> kMaxGrid = {0x7fffffff, 65535, 65535};

// One lock covers all of it, and is held while kernels run.
struct Driver {
  int architecture = 80;
  bool strict = false;
  std::vector<Context> contexts;  // Empty before cuInit.
  AddressSpace memory;
  Counters counters{};
  std::optional<std::string> report;  // So far, while one is being made.
  Handles<CUstream, Stream> streams{"stream"};
  Handles<CUevent, Event> events{"event"};
  Handles<CUmodule, Module> modules{"module"};
  Handles<CUfunction, LoadedKernel> functions{"function"};
  Handles<CUlibrary, Library> libraries{"library"};
  Handles<CUkernel, LibraryKernel> library_kernels{"kernel",
                                                   0x1008};  // Passed as functions too, so never equal to one.
  Handles<CUlinkState, std::string> links{"linker"};
  Handles<CUgraph, Graph> graphs{"graph"};
  Handles<CUgraphExec, Graph> executable_graphs{"executable graph"};
  std::vector<std::shared_ptr<Stream>> busy_streams;  // In the order in which they last got work.
  std::vector<std::shared_ptr<Capture>> captures;
};

// driver.cc
Driver& TheDriver();
// Runs an entry point's body under the lock, and turns an exception into its code.
CUresult Enter(const std::function<void()>& body);
// Calls user code, which may not call the driver.
void RunHostFunction(CUhostFn function, void* data);

template <class Body>
CUresult Api(const Body& body) {
  return Enter(std::cref(body));
}

inline void Expect(bool condition, const char* otherwise) {
  if (!condition) Fail(CUDA_ERROR_INVALID_VALUE, otherwise);
}

template <class T>
T& Out(T* pointer) {
  Expect(pointer != nullptr, "the pointer for the result is null");
  return *pointer;
}

// device.cc
uint32_t MaxSharedBytesPerBlock();
int DeviceAttribute(CUdevice_attribute attribute, int device);

// occupancy.cc
uint32_t ResidentBlocks(const LoadedKernel& loaded, uint64_t threads, uint64_t dynamic_shared_bytes);

// library.cc
// Takes a library's kernel too, and then gives its function in the current context.
const std::shared_ptr<LoadedKernel>& KernelOf(CUfunction handle);

// context.cc
Context& ContextOf(CUdevice device);
Context& ContextOf(CUcontext handle);
CUcontext HandleOf(Context& context);
size_t LimitOf(const Context& context, CUlimit limit);
// These two throw the context's sticky fault.
Context& CurrentContext();
void ThrowIfFaulted(int device);

// queue.cc
// Records `work` if the stream is capturing; otherwise runs it now or, in strict mode, when something needs it.
void Submit(Stream& stream, Work work, std::vector<StreamPoint> waits = {});
void RunUpTo(const StreamPoint& point);
void RunAllWork(std::optional<int> device);

// stream.cc
Stream& StreamOf(CUstream handle);

// graph.cc
// Invalidates the capture and throws.
[[noreturn]] void BreakCapture(Capture& capture, CUresult code, std::string_view what);
void RecordInCapture(Stream& stream, Work work);
void JoinCapture(Stream& stream, const Event& event);
// For calls that the capture modes call potentially unsafe.
void RefuseWhileCapturing(std::string_view call);
// The capture that work on this legacy stream would wait for, if any.
Capture* CaptureBlockingLegacyStream(const Stream& stream);

// module.cc
CUmodule LoadModule(int device, const char* text);
void UnloadModule(CUmodule handle);
CUfunction FindFunction(CUmodule handle, const char* name);

}  // namespace mydev::sim
