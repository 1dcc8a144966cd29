#include "torch_ext/dispatch/fallback_log.h"

#include <mutex>

#include "csrc/core/text.h"

namespace torch_mydev {
namespace {

struct Log {
  std::mutex mutex;
  std::map<std::string, int64_t> counts;
};

Log& GetLog() {
  static auto* log = new Log;
  return *log;
}

std::string Describe(const OpFacts& facts, std::string_view reason) {
  return mydev::Cat(c10::toString(facts.op.operator_name()), " has no mydev kernel",
                    reason.empty() ? "" : " for this call (", reason, reason.empty() ? "" : ")");
}

}  // namespace

void CheckFallbackAllowed(const OpFacts& facts, std::string_view reason) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      mydev::GetSettings().fallback != mydev::FallbackPolicy::kError, Describe(facts, reason),
      ", and MYDEV_FALLBACK=error forbids the CPU fallback. Set MYDEV_FALLBACK=warn to allow it.");
}

void RecordFallback(const OpFacts& facts, std::string_view reason) {
  std::unique_lock lock(GetLog().mutex);
  const bool first = ++GetLog().counts[c10::toString(facts.op.operator_name())] == 1;
  lock.unlock();
  if (first && mydev::GetSettings().fallback == mydev::FallbackPolicy::kWarn) {
    TORCH_WARN(Describe(facts, reason), ", so it runs on the CPU fallback, with copies both ways. ",
               "Set MYDEV_FALLBACK=silent to hide this warning, or MYDEV_FALLBACK=error to forbid the fallback.");
  }
}

std::map<std::string, int64_t> FallbackCounts() {
  const std::lock_guard lock(GetLog().mutex);
  return GetLog().counts;
}

}  // namespace torch_mydev
