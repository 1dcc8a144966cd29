#pragma once

#include <ATen/core/Generator.h>

#include <cstdint>
#include <memory>
#include <mutex>

namespace torch_mydev {

// Where a generator stands. Generators share one after graphsafe_set_state(), so it has a lock of its own.
class PhiloxCounter {
 public:
  struct Position {
    uint64_t seed = 0;
    uint64_t offset = 0;
  };

  explicit PhiloxCounter(Position position) : position_(position) {}

  Position Get() { return Advance(0); }

  void Set(Position position) {
    const std::lock_guard lock(mutex_);
    position_ = position;
  }

  // Returns the position before.
  Position Advance(uint64_t draws) {
    const std::lock_guard lock(mutex_);
    const Position before = position_;
    position_.offset += draws;
    return before;
  }

 private:
  std::mutex mutex_;
  Position position_;
};

// Throws unless the generator is one of ours.
std::shared_ptr<PhiloxCounter> CounterOf(const at::Generator& generator);

// Seeds the default generator of every device there may be, without starting the engine.
void SeedAllDevices(uint64_t seed);

}  // namespace torch_mydev
