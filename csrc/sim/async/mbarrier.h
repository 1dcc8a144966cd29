// An mbarrier object, as one lane operates on it. Its state lives in its 8 bytes of shared memory.
#pragma once

#include "csrc/sim/async/shared.h"

namespace mydev::sim {

class Mbarrier {
 public:
  struct State {
    int64_t expected : 21;
    int64_t pending : 21;
    int64_t bytes : 21;  // The transaction count.
    uint64_t phase : 1;
  };

  // Faults unless the generic address holds an initialized one.
  Mbarrier(Warp& warp, const Step& step, int lane, uint64_t address);

  const SharedPlace& place() const { return place_; }
  State& state() const { return *reinterpret_cast<State*>(place_.host()); }
  // Adds to the pending arrivals and bytes, and starts the next phase if that leaves none of either.
  void Add(int64_t arrivals, int64_t bytes);
  // For the race detector: what the warp has done precedes the end of this phase, or past phases precede its future.
  void Release();
  void Acquire();
  [[noreturn]] void Refuse(const std::string& what) const;

 private:
  VectorClocks& clocks() const { return place_.block->races.clocks; }
  VectorClocks::Agent agent() const { return clocks().OfMbarrier(place_.offset); }

  Warp& warp_;
  const Step& step_;
  int lane_;
  SharedPlace place_;
};

}  // namespace mydev::sim
