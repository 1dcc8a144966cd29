// The interpreter's loop, and the scheduling of a warp's divergent lanes.
#include <cstring>

#include "csrc/sim/exec/block.h"

namespace mydev::sim {
namespace {

using Group = Warp::Group;

void Park(Warp& warp, uint32_t step, LaneMask lanes, Group::State state) {
  if (lanes == 0) return;
  for (int i = 0; i < warp.group_count; ++i) {
    if (warp.groups[i].step == step && warp.groups[i].state == state) {
      warp.groups[i].lanes |= lanes;
      return;
    }
  }
  warp.groups[warp.group_count++] = {step, lanes, state};
}

Group Remove(Warp& warp, int index) {
  const Group group = warp.groups[index];
  warp.groups[index] = warp.groups[--warp.group_count];
  return group;
}

void Offer(Warp& warp, const Step& step, LaneMask lanes) {
  if (warp.block->kernel->strict) warp.block->races.OnWarpOperation(warp, lanes, step.mode != 0);
  const uint32_t* const values = warp.At<uint32_t>(step.slots[1]);
  if (lanes == kAllLanes) {
    std::memcpy(warp.offered.data(), values, sizeof(warp.offered));
  } else {
    for (const int lane : LanesOf(lanes)) warp.offered[lane] = values[lane];
  }
}

// Lanes meet when all the live lanes of their member mask wait with that same mask, at whichever instruction.
void ReleaseConverged(Warp& warp, const Step* steps) {
  PerLane<LaneMask> members;
  LaneMask waiting = 0;
  for (int i = 0; i < warp.group_count; ++i) {
    const Group& group = warp.groups[i];
    if (group.state != Group::kConverging) continue;
    waiting |= group.lanes;
    for (const int lane : LanesOf(group.lanes)) members[lane] = warp.At<LaneMask>(steps[group.step].slots[0])[lane];
  }
  LaneMask released = 0;
  while (waiting != 0) {
    const LaneMask wanted = members[*LanesOf(waiting)];
    LaneMask present = 0;
    for (const int lane : LanesOf(waiting)) present |= members[lane] == wanted ? LaneBit(lane) : 0;
    if ((wanted & warp.live & ~present) == 0) released |= present;
    waiting &= ~present;
  }
  if (released == 0) return;
  warp.converged = (warp.converged & warp.live) | released;
  for (int i = warp.group_count - 1; i >= 0; --i) {
    if (warp.groups[i].state != Group::kConverging || (warp.groups[i].lanes & released) == 0) continue;
    const Group group = Remove(warp, i);
    Offer(warp, steps[group.step], group.lanes & released);
    Park(warp, group.step, group.lanes & ~released, Group::kConverging);
    Park(warp, group.step + 1, group.lanes & released, Group::kReady);
  }
}

// The ready group of the lowest rank, or -1.
int NextGroup(const Warp& warp, const uint32_t* ranks) {
  int best = -1;
  for (int i = 0; i < warp.group_count; ++i) {
    const Group& group = warp.groups[i];
    if (group.state == Group::kReady && (best < 0 || ranks[group.step] < ranks[warp.groups[best].step])) best = i;
  }
  return best;
}

// Whether `lanes` can pass a kConverge step without waiting for any other lane.
bool AreAllPresent(const Warp& warp, const Step& step, LaneMask lanes) {
  const LaneMask* const members = warp.At<LaneMask>(step.slots[0]);
  if (warp.block->kernel->strict) {
    for (const int lane : LanesOf(lanes)) {
      if ((members[lane] & LaneBit(lane)) != 0) continue;
      Fault(warp, step, lane, CUDA_ERROR_LAUNCH_FAILED,
            Concat("the thread is not in its member mask ", Hex(members[lane])));
    }
  }
  if (lanes == warp.live) return true;
  LaneMask wanted = 0;
  for (const int lane : LanesOf(lanes)) wanted |= members[lane];
  return (wanted & warp.live & ~lanes) == 0;
}

// Runs `lanes` until they split, stop or may meet other lanes. Returns the number of PTX instructions run.
uint64_t RunGroup(Warp& warp, const Step* steps, const Step* step, LaneMask lanes) {
  uint64_t instructions = 0;
  warp.active = lanes;
  while (true) {
    for (; step->flow == Flow::kPlain; ++step) {
      instructions += step->instructions;
      step->run(warp, *step);
    }
    instructions += step->instructions;
    const auto index = [&] { return static_cast<uint32_t>(step - steps); };
    switch (step->flow) {
      case Flow::kPlain:
      case Flow::kIfGuard:
      case Flow::kUnlessGuard:
        warp.active = lanes & (*warp.At<LaneMask>(step->guard) ^ (step->flow == Flow::kIfGuard ? 0 : kAllLanes));
        if (warp.active != 0) step->run(warp, *step);
        warp.active = lanes;
        ++step;
        break;
      case Flow::kJump:
      case Flow::kBranch: {
        const LaneMask taken = step->flow == Flow::kJump ? lanes : lanes & *warp.At<LaneMask>(step->guard);
        const bool yields = warp.polls > kPollsBeforeYield && step->mode != 0;
        if (!yields && warp.group_count == 0 && (taken == lanes || taken == 0)) {
          step = steps + step->slots[taken != 0 ? Step::kTaken : Step::kNotTaken];
          break;
        }
        if (yields) warp.polls = 0;
        Park(warp, step->slots[Step::kTaken], taken, yields ? Group::kYielded : Group::kReady);
        Park(warp, step->slots[Step::kNotTaken], lanes & ~taken, yields ? Group::kYielded : Group::kReady);
        return instructions;
      }
      case Flow::kExit:
        warp.live &= ~lanes;
        return instructions;
      case Flow::kConverge:
        if (!AreAllPresent(warp, *step, lanes)) {
          Park(warp, index(), lanes, Group::kConverging);
          return instructions;
        }
        warp.converged = (warp.converged & warp.live) | lanes;
        Offer(warp, *step++, lanes);
        break;
      case Flow::kBarrier:
        Park(warp, index(), lanes, Group::kAtBarrier);
        return instructions;
    }
  }
}

}  // namespace

void RunWarp(Warp& warp) {
  const Kernel& kernel = *warp.block->kernel;
  const Step* const steps = kernel.steps.data();
  for (int i = warp.group_count - 1; i >= 0; --i) {
    if (warp.groups[i].state != Group::kYielded) continue;
    const Group group = Remove(warp, i);
    Park(warp, group.step, group.lanes, Group::kReady);
  }
  for (int next = NextGroup(warp, kernel.ranks.data()); next >= 0; next = NextGroup(warp, kernel.ranks.data())) {
    const Group group = Remove(warp, next);
    warp.block->counters[kInstructions] += RunGroup(warp, steps, steps + group.step, group.lanes);
    ReleaseConverged(warp, steps);
  }
}

}  // namespace mydev::sim
