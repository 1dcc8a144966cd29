// Streams and events.
#include <algorithm>

#include "csrc/sim/driver/driver.h"

namespace mydev::sim {
namespace {

constexpr int kHighestPriority = -5;

// The end of the work that the host waits for when it waits for `stream`.
StreamPoint EndForHost(Stream& stream, std::string_view call) {
  if (stream.capture) BreakCapture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, call);
  if (stream.is_legacy && (CaptureBlockingLegacyStream(stream) != nullptr ||
                           std::ranges::any_of(TheDriver().busy_streams, [&](const auto& other) {
                             return !other->is_legacy && other->device == stream.device &&
                                    other->flags == CU_STREAM_DEFAULT && !other->pending.empty();
                           }))) {
    Submit(stream, nullptr);
  }
  RefuseWhileCapturing(call);
  return stream.End();
}

const Event& EventForHost(CUevent handle, std::string_view call) {
  const Event& event = *TheDriver().events.Get(handle);
  ThrowIfFaulted(event.device);
  if (event.capture && !event.capture->ended) BreakCapture(*event.capture, CUDA_ERROR_CAPTURED_EVENT, call);
  if (event.capture) Fail(CUDA_ERROR_INVALID_VALUE, "the event was last recorded in a capture");
  RefuseWhileCapturing(call);
  return event;
}

bool IsReached(const StreamPoint& point) { return !point.stream || point.stream->completed >= point.position; }

void Wait(const StreamPoint& point) {
  if (!point.stream) return;
  RunUpTo(point);
  ThrowIfFaulted(point.stream->device);
}

// Deferred work is not ready when first asked about and runs when asked again, so that polling loops end.
bool Poll(const StreamPoint& point) {
  if (!IsReached(point) && point.stream->polled_position < point.position) {
    point.stream->polled_position = point.position;
    return false;
  }
  Wait(point);
  return true;
}

template <class FindPoint>
CUresult Query(FindPoint find_point) {
  bool ready = true;
  const CUresult result = Api([&] { ready = Poll(find_point()); });
  return ready ? result : CUDA_ERROR_NOT_READY;
}

}  // namespace

Stream& StreamOf(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return *CurrentContext().legacy_stream;
  if (handle == CU_STREAM_PER_THREAD) Fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator has no per-thread default stream");
  Stream& stream = *TheDriver().streams.Get(handle);
  ThrowIfFaulted(stream.device);
  return stream;
}

extern "C" {
#pragma GCC visibility push(default)

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return Api([&] {
    CurrentContext();
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = kHighestPriority;
  });
}

CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int priority) {
  return Api([&] {
    Expect(flags <= CU_STREAM_NON_BLOCKING, "unknown stream flags");
    auto stream = std::make_shared<Stream>();
    stream->device = CurrentContext().device;
    stream->flags = flags;
    stream->priority = std::clamp(priority, kHighestPriority, 0);
    CUstream& out = Out(handle);
    out = TheDriver().streams.Add(std::move(stream));
  });
}

CUresult cuStreamCreate(CUstream* handle, unsigned flags) { return cuStreamCreateWithPriority(handle, flags, 0); }

CUresult cuStreamDestroy(CUstream handle) {
  return Api([&] {
    const Stream& stream = *TheDriver().streams.Get(handle);
    if (stream.capture) BreakCapture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "cuStreamDestroy");
    TheDriver().streams.Remove(handle);
  });
}

CUresult cuStreamGetPriority(CUstream handle, int* priority) {
  return Api([&] { Out(priority) = StreamOf(handle).priority; });
}

CUresult cuStreamGetFlags(CUstream handle, unsigned* flags) {
  return Api([&] { Out(flags) = StreamOf(handle).flags; });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  return Api([&] { Out(context) = HandleOf(ContextOf(StreamOf(handle).device)); });
}

CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext* context, CUgreenCtx* green_context) {
  if (green_context != nullptr) *green_context = nullptr;
  return cuStreamGetCtx(handle, context);
}

CUresult cuStreamGetDevice(CUstream handle, CUdevice* device) {
  return Api([&] { Out(device) = StreamOf(handle).device; });
}

CUresult cuStreamGetId(CUstream handle, unsigned long long* id) {
  return Api([&] {
    static uint64_t last_id = 0;
    Stream& stream = StreamOf(handle);
    if (stream.id == 0) stream.id = ++last_id;
    Out(id) = stream.id;
  });
}

CUresult cuStreamQuery(CUstream handle) {
  return Query([&] { return EndForHost(StreamOf(handle), "cuStreamQuery"); });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return Api([&] {
    Wait(EndForHost(StreamOf(handle), "cuStreamSynchronize"));
    ++TheDriver().counters[kSynchronizations];
  });
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent event_handle, unsigned flags) {
  return Api([&] {
    if (flags != CU_EVENT_WAIT_DEFAULT) Fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator has no external event nodes");
    Stream& stream = StreamOf(stream_handle);
    const Event& event = *TheDriver().events.Get(event_handle);
    if (event.capture) return JoinCapture(stream, event);
    if (!event.point.stream) return;
    if (stream.capture)
      BreakCapture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "waiting for an event from outside");
    Submit(stream, nullptr, {event.point});
  });
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* data) {
  return Api([&] {
    Expect(function != nullptr, "the host function is null");
    Stream& stream = StreamOf(handle);
    Submit(stream, [=] { RunHostFunction(function, data); });
    if (stream.capture) stream.capture->graph->host_data.push_back(data);
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return Api([&] {
    Expect((flags & ~unsigned{CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING}) == 0, "unsupported event flags");
    auto event = std::make_shared<Event>();
    event->device = CurrentContext().device;
    event->flags = flags;
    CUevent& out = Out(handle);
    out = TheDriver().events.Add(std::move(event));
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return Api([&] { TheDriver().events.Remove(handle); });
}

CUresult cuEventRecord(CUevent event_handle, CUstream stream_handle) {
  return Api([&] {
    Stream& stream = StreamOf(stream_handle);
    Event& event = *TheDriver().events.Get(event_handle);
    if (event.device != stream.device) {
      Fail(CUDA_ERROR_INVALID_HANDLE, "the event belongs to device ", event.device, " and the stream to device ",
           stream.device);
    }
    if (!stream.capture) {
      const auto time = std::make_shared<std::chrono::steady_clock::time_point>();
      Submit(stream, [time] { *time = std::chrono::steady_clock::now(); });
      event.time = time;
      event.point = stream.End();
    }
    event.capture = stream.capture;
    event.capture_frontier = stream.capture_frontier;
  });
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  if (flags == CU_EVENT_RECORD_DEFAULT) return cuEventRecord(event, stream);
  return Api([] { Fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator has no external event nodes"); });
}

CUresult cuEventQuery(CUevent handle) {
  return Query([&] { return EventForHost(handle, "cuEventQuery").point; });
}

CUresult cuEventSynchronize(CUevent handle) {
  return Api([&] {
    Wait(EventForHost(handle, "cuEventSynchronize").point);
    ++TheDriver().counters[kSynchronizations];
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  return Api([&] {
    const Event& start = EventForHost(start_handle, "cuEventElapsedTime");
    const Event& end = EventForHost(end_handle, "cuEventElapsedTime");
    if (!start.time || !end.time || ((start.flags | end.flags) & CU_EVENT_DISABLE_TIMING) != 0 ||
        start.device != end.device) {
      Fail(CUDA_ERROR_INVALID_HANDLE, "both events must be recorded, on one device, with timing enabled");
    }
    if (!IsReached(start.point) || !IsReached(end.point))
      Fail(CUDA_ERROR_NOT_READY, "an event has not been reached yet");
    Out(milliseconds) = std::chrono::duration<float, std::milli>(*end.time - *start.time).count();
  });
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim
