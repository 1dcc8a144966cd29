// What each warp of a block knows to have happened, through the barriers that it has passed: vector clocks. A lane's
// arrival or wait counts for its whole warp, which can hide a race inside one warp but never invents one.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

namespace mydev::sim {

class VectorClocks {
 public:
  // A warp by its index, or a barrier.
  using Agent = uint16_t;

  static constexpr Agent kClusterBarrier = 32;
  static Agent OfBarrier(int id) { return kClusterBarrier + 1 + id; }
  Agent OfMbarrier(uint32_t shared_offset);

  void StartBlock(uint32_t warps);
  uint64_t now() const { return now_; }
  uint64_t Tick() { return ++now_; }

  // A warp arrives, the barrier completes, and a warp that waited goes on.
  void Release(int warp, Agent barrier);
  void Complete(Agent barrier);
  void Acquire(int warp, Agent barrier) { Join(agents_[warp].known, agents_[barrier].known); }
  // For an arrival from another block, which may know all that this one has done.
  void ReleaseAll(Agent barrier);

  bool Knows(int warp, Agent agent, uint64_t time) const {
    const Clock& clock = agents_[warp].known;
    return agent < clock.size() && time < clock[agent];
  }

 private:
  using Clock = std::vector<uint64_t>;
  struct State {
    Clock known;
    Clock arriving;  // At a barrier that has not completed yet.
  };

  static constexpr Agent kFirstMbarrier = 64;

  static void Join(Clock& clock, const Clock& other);
  void Stamp(Clock& clock, Agent agent);

  std::vector<State> agents_;
  std::unordered_map<uint32_t, Agent> mbarriers_;
  uint32_t warps_ = 0;
  uint64_t now_ = 0;  // Never restarts, so that the records of accesses need no clearing between blocks.
};

}  // namespace mydev::sim
