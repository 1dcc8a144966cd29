// When stream work runs. Strict mode puts it off until something waits for it, so a missing wait reads stale data.
#include <algorithm>

#include "csrc/sim/driver/driver.h"

namespace mydev::sim {
namespace {

// A fault stays with the context, whose remaining work is dropped.
void Run(int device, const Work& work) {
  Context& context = ContextOf(device);
  if (context.fault || !work) return;
  try {
    work();
  } catch (const Error& error) {
    context.fault = error;
  }
}

// The legacy stream and the blocking streams of its context wait for each other.
bool WaitsImplicitly(const Stream& stream, const Stream& other) {
  return stream.device == other.device && stream.is_legacy != other.is_legacy &&
         ((stream.flags | other.flags) & CU_STREAM_NON_BLOCKING) == 0;
}

}  // namespace

void Submit(Stream& stream, Work work, std::vector<StreamPoint> waits) {
  if (stream.capture) return RecordInCapture(stream, std::move(work));
  if (Capture* const capture = CaptureBlockingLegacyStream(stream)) {
    BreakCapture(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "using the legacy stream");
  }
  Driver& driver = TheDriver();
  if (!driver.strict) return Run(stream.device, work);

  std::erase_if(driver.busy_streams, [&](const auto& busy) { return busy->pending.empty() || busy.get() == &stream; });
  for (const auto& other : driver.busy_streams) {
    if (WaitsImplicitly(stream, *other)) waits.push_back(other->End());
  }
  stream.pending.push_back({std::move(work), std::move(waits)});
  driver.busy_streams.push_back(stream.shared_from_this());
}

void RunUpTo(const StreamPoint& point) {
  Stream& stream = *point.stream;
  while (stream.completed < point.position) {
    const Stream::Item item = std::move(stream.pending.front());
    for (const StreamPoint& wait : item.waits) RunUpTo(wait);
    stream.pending.pop_front();
    ++stream.completed;
    Run(stream.device, item.work);
  }
}

void RunAllWork(std::optional<int> device) {
  // The newest work first: that is the order that a consumer which forgot to wait likes least.
  const auto& streams = TheDriver().busy_streams;
  for (auto stream = streams.rbegin(); stream != streams.rend(); ++stream) {
    if (!device || (*stream)->device == *device) RunUpTo((*stream)->End());
  }
}

}  // namespace mydev::sim
