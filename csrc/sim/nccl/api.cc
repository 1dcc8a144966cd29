// The functions of NCCL that the stand-in exports. What NCCL's documentation leaves undefined is an error here.
#include <unistd.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <utility>

#include "csrc/sim/error.h"
#include "csrc/sim/mydev_sim.h"
#include "csrc/sim/nccl/communicator.h"

namespace mydev::sim::nccl {
namespace {

constexpr int kVersion = 22809;
constexpr unsigned kConfigMagic = 0xcafebeef;
constexpr std::string_view kIdPrefix = "mydev_sim_nccl/";

struct UniqueId {
  std::array<char, 128> text;
};

struct Config {
  size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
};

struct Launch {
  std::shared_ptr<Communicator> communicator;
  CUstream stream;
  std::vector<Operation> operations;
  bool captured = false;
};

struct State {
  std::mutex mutex;
  std::map<uintptr_t, std::shared_ptr<Communicator>> communicators;  // By serial number, so a stale handle is seen.
  uintptr_t last_handle = 0;
  std::string last_error;
};

State& TheState() {
  static auto& state = *new State;
  return state;
}

thread_local int group_depth = 0;
thread_local Result group_result = kSuccess;
thread_local std::vector<Launch> grouped;

Result Reported(const std::function<void()>& body) {
  try {
    body();
    return kSuccess;
  } catch (const Failure& failure) {
    SetLastError(failure.what());
    return failure.result;
  }
}

void CheckDriver(CUresult result, const char* doing) {
  if (result != CUDA_SUCCESS) throw Failure(kCudaError, Concat("CUDA error ", static_cast<int>(result), " ", doing));
}

std::shared_ptr<Communicator> Find(uintptr_t handle, bool remove = false) {
  const std::lock_guard lock(TheState().mutex);
  const auto found = TheState().communicators.find(handle);
  if (found == TheState().communicators.end()) throw Failure(kInvalidArgument, "comm is not a live communicator");
  return remove ? TheState().communicators.extract(found).mapped() : found->second;
}

void RunLaunch(void* data) {
  auto* const launch = static_cast<Launch*>(data);
  launch->communicator->Run(launch->operations);
  // A graph may be replayed at any time, so its launch is kept for good.
  if (launch->captured) return;
  --launch->communicator->unfinished_groups;
  delete launch;
}

void Queue(Launch&& launch) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  CheckDriver(cuStreamIsCapturing(launch.stream, &capture), "on the stream");
  launch.captured = capture != CU_STREAM_CAPTURE_STATUS_NONE;
  if (!launch.captured) ++launch.communicator->unfinished_groups;
  auto* const queued = new Launch(std::move(launch));
  if (queued->captured) queued->communicator->captured_launches.push_back(queued);
  CheckDriver(cuLaunchHostFunc(queued->stream, RunLaunch, queued), "in the launch");
}

void RefuseWhileInGraph(const Communicator& communicator) {
  if (std::ranges::any_of(communicator.captured_launches, mydevSimIsInGraph)) {
    throw Failure(kInvalidUsage, "a live graph holds comm's operations, and NCCL would wait for it to be destroyed");
  }
}

int DeviceOf(CUstream stream) {
  CUcontext context = nullptr;
  CUdevice device = 0;
  CheckDriver(cuStreamGetCtx(stream, &context), "on the stream");
  CheckDriver(cuCtxPushCurrent(context), "on the stream's context");
  cuCtxGetDevice(&device);
  cuCtxPopCurrent(&context);
  return device;
}

Result Add(const Operation& operation, uintptr_t handle, CUstream stream) {
  const Result result = Reported([&] {
    std::shared_ptr<Communicator> communicator = Find(handle);
    if (communicator->in_progress) throw Failure(kInvalidArgument, "the last call on comm may still be in progress");
    CheckArguments(operation, communicator->rank, communicator->size, communicator->device);
    if (DeviceOf(stream) != communicator->device) throw Failure(kInvalidArgument, "the stream is another device's");
    if (group_depth == 0) return Queue({std::move(communicator), stream, {operation}});
    const auto same = std::ranges::find(grouped, communicator, &Launch::communicator);
    if (same == grouped.end()) return grouped.push_back({std::move(communicator), stream, {operation}});
    if (same->stream != stream) throw Failure(kInvalidUsage, "the stand-in takes one stream for each comm of a group");
    same->operations.push_back(operation);
  });
  if (group_depth > 0 && result != kSuccess) group_result = result;
  return result;
}

}  // namespace

void SetLastError(const std::string& details) {
  const std::lock_guard lock(TheState().mutex);
  TheState().last_error = details;
}

extern "C" {
#pragma GCC visibility push(default)

Result ncclGetVersion(int* version) {
  *version = kVersion;
  return kSuccess;
}

const char* ncclGetErrorString(Result result) {
  constexpr std::array kTexts = {
      "no error",         "unhandled cuda error", "unhandled system error", "internal error",
      "invalid argument", "invalid usage",        "remote process exited",  "operation in progress"};
  return static_cast<size_t>(result) < kTexts.size() ? kTexts[result] : "unknown result code";
}

const char* ncclGetLastError(uintptr_t /*comm*/) {
  thread_local std::string copy;
  const std::lock_guard lock(TheState().mutex);
  copy = TheState().last_error;
  return copy.c_str();
}

Result ncclGetUniqueId(UniqueId* id) {
  *id = {};
  std::ranges::copy(Concat(kIdPrefix, getpid(), "/", std::random_device()()), id->text.begin());
  return kSuccess;
}

Result ncclCommInitRank(uintptr_t* comm, int size, UniqueId id, int rank) {
  return Reported([&] {
    id.text.back() = '\0';
    const std::string name = id.text.data();
    if (!name.starts_with(kIdPrefix)) throw Failure(kInvalidArgument, "commId is not from ncclGetUniqueId");
    if (rank < 0 || rank >= size) throw Failure(kInvalidArgument, Concat("invalid rank ", rank, " of ", size));
    CUdevice device = 0;
    CheckDriver(cuCtxGetDevice(&device), "for the current device, which must be set first");
    auto communicator = std::make_shared<Communicator>(name, rank, size, device);
    const std::lock_guard lock(TheState().mutex);
    *comm = ++TheState().last_handle;
    TheState().communicators[*comm] = std::move(communicator);
  });
}

Result ncclCommInitRankConfig(uintptr_t* comm, int size, UniqueId id, int rank, const Config* config) {
  if (config->size < sizeof(Config) || config->magic != kConfigMagic) {
    return Reported([] { throw Failure(kInvalidArgument, "config is not from NCCL_CONFIG_INITIALIZER"); });
  }
  const Result result = ncclCommInitRank(comm, size, id, rank);
  if (result != kSuccess || config->blocking != 0) return result;
  Find(*comm)->blocking = false;
  Find(*comm)->in_progress = true;
  return kInProgress;
}

Result ncclCommGetAsyncError(uintptr_t comm, Result* error) {
  return Reported([&] {
    const std::shared_ptr<Communicator> communicator = Find(comm);
    communicator->in_progress = false;
    *error = communicator->async_error;
  });
}

Result ncclCommAbort(uintptr_t comm) {
  return Reported([&] {
    const std::shared_ptr<Communicator> communicator = Find(comm, /*remove=*/true);
    communicator->aborted = true;
    communicator->aborted.notify_all();
    RefuseWhileInGraph(*communicator);
  });
}

Result ncclCommDestroy(uintptr_t comm) {
  return Reported([&] {
    if (Find(comm)->unfinished_groups > 0) throw Failure(kInvalidUsage, "comm has unfinished operations");
    RefuseWhileInGraph(*Find(comm));
    Find(comm, /*remove=*/true);
  });
}

Result ncclGroupStart() {
  ++group_depth;
  return kSuccess;
}

Result ncclGroupEnd() {
  if (group_depth == 0) return Reported([] { throw Failure(kInvalidUsage, "ncclGroupEnd without ncclGroupStart"); });
  if (--group_depth > 0) return kSuccess;
  std::vector<Launch> launches = std::exchange(grouped, {});
  if (group_result != kSuccess) return std::exchange(group_result, kSuccess);
  bool blocking = true;
  const Result result = Reported([&] {
    for (Launch& launch : launches) {
      launch.communicator->in_progress = !launch.communicator->blocking;
      blocking = blocking && launch.communicator->blocking;
      Queue(std::move(launch));
    }
  });
  return result != kSuccess || blocking ? result : kInProgress;
}

Result ncclBroadcast(const void* in, void* out, size_t count, int type, int root, uintptr_t comm, CUstream stream) {
  return Add({{Function::kBroadcast, type, 0, root, count}, in, out, 0}, comm, stream);
}

Result ncclReduce(const void* in, void* out, size_t count, int type, int op, int root, uintptr_t comm,
                  CUstream stream) {
  return Add({{Function::kReduce, type, op, root, count}, in, out, 0}, comm, stream);
}

Result ncclAllReduce(const void* in, void* out, size_t count, int type, int op, uintptr_t comm, CUstream stream) {
  return Add({{Function::kAllReduce, type, op, 0, count}, in, out, 0}, comm, stream);
}

Result ncclReduceScatter(const void* in, void* out, size_t count, int type, int op, uintptr_t comm, CUstream stream) {
  return Add({{Function::kReduceScatter, type, op, 0, count}, in, out, 0}, comm, stream);
}

Result ncclAllGather(const void* in, void* out, size_t count, int type, uintptr_t comm, CUstream stream) {
  return Add({{Function::kAllGather, type, 0, 0, count}, in, out, 0}, comm, stream);
}

Result ncclSend(const void* in, size_t count, int type, int peer, uintptr_t comm, CUstream stream) {
  return Add({{Function::kSend, type, 0, 0, count}, in, nullptr, peer}, comm, stream);
}

Result ncclRecv(void* out, size_t count, int type, int peer, uintptr_t comm, CUstream stream) {
  return Add({{Function::kRecv, type, 0, 0, count}, nullptr, out, peer}, comm, stream);
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim::nccl
