// Primary contexts, each thread's stack of them, and peer access.
#include <algorithm>
#include <bit>

#include "csrc/sim/driver/driver.h"

namespace mydev::sim {
namespace {

constexpr int kMaxPeers = 8;

// Has no destructor, so it stays valid while the thread and the process wind down.
struct ContextStack {
  std::array<Context*, 64> contexts;
  size_t depth;
};
thread_local ContextStack stack{};

Context* Top() { return stack.depth == 0 ? nullptr : stack.contexts[stack.depth - 1]; }

void Push(Context& context) {
  if (stack.depth == stack.contexts.size()) Fail(CUDA_ERROR_OUT_OF_MEMORY, "the thread's context stack is full");
  stack.contexts[stack.depth++] = &context;
}

Context& RequireTop() {
  if (Top() == nullptr) Fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context; call cuCtxSetCurrent");
  return *Top();
}

void Reset(Context& context) {
  Driver& driver = TheDriver();
  const int device = context.device;
  RunAllWork(device);
  const auto is_ours = [&](const auto& entry) { return entry.second->device == device; };
  for (const auto& entry : std::map(driver.modules.all())) {
    if (is_ours(entry)) UnloadModule(entry.first);
  }
  std::erase_if(driver.captures, [&](const std::shared_ptr<Capture>& capture) {
    if (capture->streams[0]->device != device) return false;
    for (const auto& stream : capture->streams) stream->capture = nullptr;
    return capture->ended = true;
  });
  std::erase_if(driver.streams.all(), is_ours);
  std::erase_if(driver.events.all(), is_ours);
  driver.memory.FreeAllOf(device);
  context.peers = 0;
  context.limits.clear();
  context.heap = std::make_shared<Heap>();
  context.fault.reset();
}

// As on an A100. Only the heap's size means anything to the simulator.
size_t DefaultLimit(CUlimit limit) {
  switch (limit) {
    case CU_LIMIT_STACK_SIZE:
      return 1 << 10;
    case CU_LIMIT_PRINTF_FIFO_SIZE:
      return 1 << 20;
    case CU_LIMIT_MALLOC_HEAP_SIZE:
      return 8 << 20;
    case CU_LIMIT_MAX_L2_FETCH_GRANULARITY:
      return 64;
    default:
      Fail(CUDA_ERROR_UNSUPPORTED_LIMIT, "the simulator lacks limit ", static_cast<int>(limit));
  }
}

void Synchronize(int device) {
  for (const auto& capture : TheDriver().captures) {
    if (std::ranges::any_of(capture->streams, [&](const auto& stream) { return stream->device == device; })) {
      BreakCapture(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "cuCtxSynchronize");
    }
  }
  ++TheDriver().counters[kSynchronizations];
  RunAllWork(device);
  ThrowIfFaulted(device);
}

}  // namespace

Context& ContextOf(CUdevice device) {
  std::vector<Context>& contexts = TheDriver().contexts;
  if (device < 0 || device >= std::ssize(contexts))
    Fail(CUDA_ERROR_INVALID_DEVICE, "there is no device ", device, ", only ", contexts.size(), " in all");
  return contexts[device];
}

CUcontext HandleOf(Context& context) { return reinterpret_cast<CUcontext>(&context); }

Context& ContextOf(CUcontext handle) {
  for (Context& context : TheDriver().contexts) {
    if (HandleOf(context) == handle) return context;
  }
  Fail(CUDA_ERROR_INVALID_CONTEXT, Hex(reinterpret_cast<uintptr_t>(handle)), " is not a context");
}

void ThrowIfFaulted(int device) {
  if (const std::optional<Error>& fault = ContextOf(device).fault) throw Error(*fault);
}

size_t LimitOf(const Context& context, CUlimit limit) {
  const auto found = context.limits.find(limit);
  return found == context.limits.end() ? DefaultLimit(limit) : found->second;
}

Context& CurrentContext() {
  Context& context = RequireTop();
  if (context.retain_count == 0) Fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context has been released");
  ThrowIfFaulted(context.device);
  return context;
}

extern "C" {
#pragma GCC visibility push(default)

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return Api([&] {
    Out(handle) = HandleOf(ContextOf(device));
    ++ContextOf(device).retain_count;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return Api([&] {
    Context& context = ContextOf(device);
    if (context.retain_count == 0) Fail(CUDA_ERROR_INVALID_CONTEXT, "the primary context is not retained");
    if (--context.retain_count == 0) Reset(context);
  });
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  return Api([&] { Reset(ContextOf(device)); });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return Api([&] {
    Out(active) = ContextOf(device).retain_count > 0 ? 1 : 0;
    Out(flags) = CU_CTX_SCHED_AUTO;
  });
}

CUresult cuCtxGetCurrent(CUcontext* handle) {
  return Api([&] { Out(handle) = Top() == nullptr ? nullptr : HandleOf(*Top()); });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return Api([&] {
    Context* const context = handle == nullptr ? nullptr : &ContextOf(handle);
    if (stack.depth > 0) --stack.depth;
    if (context != nullptr) Push(*context);
  });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
  return Api([&] { Push(ContextOf(handle)); });
}

CUresult cuCtxPopCurrent(CUcontext* handle) {
  return Api([&] {
    Context& context = RequireTop();
    if (handle != nullptr) *handle = HandleOf(context);
    --stack.depth;
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return Api([&] { Out(device) = RequireTop().device; });
}

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext handle) {
  return Api([&] { Out(device) = (handle == nullptr ? RequireTop() : ContextOf(handle)).device; });
}

CUresult cuCtxGetFlags(unsigned* flags) {
  return Api([&] {
    CurrentContext();
    Out(flags) = CU_CTX_SCHED_AUTO;
  });
}

CUresult cuCtxGetLimit(size_t* value, CUlimit limit) {
  return Api([&] { Out(value) = LimitOf(CurrentContext(), limit); });
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  return Api([&] { CurrentContext().limits.try_emplace(limit, DefaultLimit(limit)).first->second = value; });
}

CUresult cuCtxSynchronize() {
  return Api([&] { Synchronize(CurrentContext().device); });
}

CUresult cuCtxSynchronize_v2(CUcontext handle) {
  return Api([&] { Synchronize((handle == nullptr ? CurrentContext() : ContextOf(handle)).device); });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  return Api([&] {
    Context& context = CurrentContext();
    const int device = ContextOf(peer).device;
    Expect(flags == 0, "cuCtxEnablePeerAccess takes no flags");
    if (device == context.device) Fail(CUDA_ERROR_INVALID_CONTEXT, "a device cannot be its own peer");
    if ((context.peers >> device & 1) != 0)
      Fail(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "device ", device, " is a peer already");
    if (std::popcount(context.peers) == kMaxPeers)
      Fail(CUDA_ERROR_TOO_MANY_PEERS, "without an NVSwitch a device has at most ", kMaxPeers, " peers");
    context.peers |= uint64_t{1} << device;
  });
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
  return Api([&] {
    Context& context = CurrentContext();
    const int device = ContextOf(peer).device;
    if ((context.peers >> device & 1) == 0)
      Fail(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED, "device ", device, " is not a peer");
    RunAllWork(context.device);
    context.peers &= ~(uint64_t{1} << device);
  });
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim
