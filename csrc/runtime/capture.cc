#include "csrc/runtime/capture.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "csrc/runtime/fork.h"

namespace mydev {
namespace {

struct Member {
  Stream stream;
  CapturePtr capture;
};

struct Captures {
  ForkSafeMutex mutex;
  std::vector<Member> members;
};

Captures& GetCaptures() {
  static auto* const registry = new Captures;
  return *registry;
}

std::atomic<bool> any_capturing = false;

template <class Predicate>
CapturePtr FindCapture(Predicate matches) {
  if (!IsAnyStreamCapturing()) return nullptr;
  Captures& registry = GetCaptures();
  const std::lock_guard lock(registry.mutex);
  const auto found = std::ranges::find_if(registry.members, matches, &Member::stream);
  return found == registry.members.end() ? nullptr : found->capture;
}

absl::Status Refuse(const CapturePtr& capture, std::string_view action) {
  MYDEV_REQUIRE(!capture, kFailedPrecondition, "cannot ", action,
                " during graph capture, when work is recorded and not run. Move the call out of the captured region.");
  return absl::OkStatus();
}

}  // namespace

PoolId NewPoolId() {
  static std::atomic<PoolId> last = kSharedPool;
  return ++last;
}

absl::StatusOr<CapturePtr> BeginCapture(Stream stream, PoolId pool) {
  MYDEV_RETURN_IF_ERROR(RefuseDuringCapture(stream, "begin another capture"));
  Captures& registry = GetCaptures();
  const std::lock_guard lock(registry.mutex);
  registry.members.push_back({stream, std::make_shared<Capture>(pool)});
  any_capturing = true;
  return registry.members.back().capture;
}

void JoinCapture(const CapturePtr& capture, Stream stream) {
  Captures& registry = GetCaptures();
  const std::lock_guard lock(registry.mutex);
  std::vector<Member>& members = registry.members;
  if (std::ranges::count(members, capture, &Member::capture) > 0 &&
      std::ranges::count(members, stream, &Member::stream) == 0) {
    members.push_back({stream, capture});
  }
}

void EndCapture(const CapturePtr& capture) {
  Captures& registry = GetCaptures();
  const std::lock_guard lock(registry.mutex);
  std::erase_if(registry.members, [&](const Member& member) { return member.capture == capture; });
  any_capturing = !registry.members.empty();
}

bool IsAnyStreamCapturing() { return any_capturing.load(std::memory_order_acquire); }

CapturePtr CaptureOf(Stream stream) {
  return FindCapture([&](Stream member) { return member == stream; });
}

CapturePtr CaptureOn(int device) {
  return FindCapture([&](Stream member) { return member.device == device; });
}

void KeepForReplay(Capture& capture, BufferPtr buffer) {
  const std::lock_guard lock(GetCaptures().mutex);
  capture.kept.push_back(std::move(buffer));
}

void KeepObjectForReplay(Capture& capture, std::shared_ptr<void> object) {
  const std::lock_guard lock(GetCaptures().mutex);
  capture.kept_objects.push_back(std::move(object));
}

absl::Status RefuseDuringCapture(Stream stream, std::string_view action) { return Refuse(CaptureOf(stream), action); }

absl::Status RefuseDuringCapture(int device, std::string_view action) { return Refuse(CaptureOn(device), action); }

}  // namespace mydev
