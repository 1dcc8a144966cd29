// The allocator's statistics, with the names and meanings of torch.cuda.memory_stats().
#pragma once

#include <algorithm>
#include <cstdint>

namespace mydev {

struct Stat {
  int64_t current = 0;
  int64_t peak = 0;
  int64_t allocated = 0;
  int64_t freed = 0;

  void Add(int64_t amount) {
    current += amount;
    if (amount > 0) {
      allocated += amount;
      peak = std::max(peak, current);
    } else {
      freed -= amount;
    }
  }
};

struct StatBySize {
  Stat all;
  Stat small;
  Stat large;

  void Add(bool is_small, int64_t amount) {
    all.Add(amount);
    (is_small ? small : large).Add(amount);
  }
};

struct MemoryStats {
  StatBySize allocation, allocated_bytes, requested_bytes;  // Held by buffers.
  StatBySize active, active_bytes;                          // That, or still in use on another stream.
  StatBySize inactive_split, inactive_split_bytes;          // Free, but part of a segment that is in use.
  StatBySize segment, reserved_bytes;                       // Taken from the engine.
  int64_t num_alloc_retries = 0;
  int64_t num_ooms = 0;
  int64_t num_sync_all_streams = 0;
  int64_t num_device_alloc = 0;
  int64_t num_device_free = 0;

  void ResetPeaks() {
    ForEachStat([](Stat& stat) { stat.peak = stat.current; });
  }

  void ResetTotals() {
    ForEachStat([](Stat& stat) { stat.allocated = stat.freed = 0; });
    num_alloc_retries = num_ooms = num_sync_all_streams = num_device_alloc = num_device_free = 0;
  }

 private:
  void ForEachStat(void (*change)(Stat&)) {
    for (StatBySize* stats : {&allocation, &allocated_bytes, &requested_bytes, &active, &active_bytes, &inactive_split,
                              &inactive_split_bytes, &segment, &reserved_bytes}) {
      for (Stat* stat : {&stats->all, &stats->small, &stats->large}) change(*stat);
    }
  }
};

}  // namespace mydev
