#include "csrc/sim/exec/vector_clocks.h"

#include <algorithm>

namespace mydev::sim {

void VectorClocks::StartBlock(uint32_t warps) {
  warps_ = warps;
  mbarriers_.clear();
  agents_.resize(kFirstMbarrier);
  for (State& state : agents_) {
    state.known.clear();
    state.arriving.clear();
  }
}

VectorClocks::Agent VectorClocks::OfMbarrier(uint32_t shared_offset) {
  const auto [entry, is_new] = mbarriers_.try_emplace(shared_offset, agents_.size());
  if (is_new) agents_.emplace_back();
  return entry->second;
}

void VectorClocks::Release(int warp, Agent barrier) {
  Join(agents_[barrier].arriving, agents_[warp].known);
  Stamp(agents_[barrier].arriving, warp);
}

void VectorClocks::ReleaseAll(Agent barrier) {
  for (uint32_t warp = 0; warp < warps_; ++warp) Release(static_cast<int>(warp), barrier);
}

void VectorClocks::Complete(Agent barrier) {
  State& state = agents_[barrier];
  Join(state.known, state.arriving);
  if (barrier >= kFirstMbarrier) Stamp(state.known, barrier);  // For the copies that complete on it.
}

void VectorClocks::Join(Clock& clock, const Clock& other) {
  if (clock.size() < other.size()) clock.resize(other.size());
  for (size_t i = 0; i < other.size(); ++i) clock[i] = std::max(clock[i], other[i]);
}

void VectorClocks::Stamp(Clock& clock, Agent agent) {
  if (clock.size() <= agent) clock.resize(agent + 1);
  clock[agent] = Tick();
}

}  // namespace mydev::sim
