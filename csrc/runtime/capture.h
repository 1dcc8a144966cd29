// Which streams are recording their work into a graph instead of running it.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "csrc/core/buffer.h"
#include "csrc/core/status.h"
#include "csrc/runtime/stream.h"

namespace mydev {

// Memory freed into a private pool is reused only by captures with the same pool.
using PoolId = uint64_t;
inline constexpr PoolId kSharedPool = 0;
PoolId NewPoolId();

struct Capture {
  PoolId pool = kSharedPool;
  std::vector<BufferPtr> kept;  // What replays need beyond the pool. Add to it with KeepForReplay().
  std::vector<std::shared_ptr<void>> kept_objects;
};
using CapturePtr = std::shared_ptr<Capture>;

absl::StatusOr<CapturePtr> BeginCapture(Stream stream, PoolId pool);
// A stream joins a capture by waiting for one of its events. Does nothing once the capture has ended.
void JoinCapture(const CapturePtr& capture, Stream stream);
void EndCapture(const CapturePtr& capture);

bool IsAnyStreamCapturing();
// Null unless the stream is capturing.
CapturePtr CaptureOf(Stream stream);
// Of any stream of the device.
CapturePtr CaptureOn(int device);
void KeepForReplay(Capture& capture, BufferPtr buffer);
void KeepObjectForReplay(Capture& capture, std::shared_ptr<void> object);

// Refusing here, before the driver sees the call, leaves the capture valid. `action` completes "cannot ...".
absl::Status RefuseDuringCapture(Stream stream, std::string_view action);
absl::Status RefuseDuringCapture(int device, std::string_view action);

}  // namespace mydev
