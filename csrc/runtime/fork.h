// What the runtime does about fork(): its locks are never inherited in a held state, and a driver is never inherited.
#pragma once

#include <mutex>

#include "csrc/core/status.h"

namespace mydev {

// A mutex that fork() takes first and releases on both sides.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();
};

// From now on, a forked child must not call the engine.
void ForbidEngineAfterFork();

bool InBadFork();
absl::Status CheckNotInBadFork();

}  // namespace mydev
