// Estimates a kernel's hardware registers, which PTX does not state.
#include <algorithm>
#include <limits>
#include <numeric>

#include "csrc/sim/isa/layout.h"

namespace mydev::sim {
namespace {

constexpr uint32_t kNoRegister = std::numeric_limits<uint32_t>::max();

// The code between two branches or barriers. A compiler can reorder it freely, so only its ends are measured.
struct Segment {
  std::vector<uint32_t> predecessors;
  uint32_t end_step = 0;
  uint32_t live_words = 0;  // On entry.
  uint32_t last_live =
      kNoRegister;  // These two name the register under study, if it is live on entry or is defined here.
  uint32_t last_defined = kNoRegister;
};

struct Uses {
  std::vector<uint32_t> defined_in;
  std::vector<uint32_t> needed_by;  // The segments that read it before defining it.
  uint32_t first_step = kNoRegister;
  uint32_t end_step = 0;
  bool is_uniform = true;  // Computed from parameters and constants, so it needs no register of the thread's.
};

}  // namespace

uint32_t EstimateRegisters(std::vector<Step>& steps, const std::vector<SlotUse>& uses,
                           const std::vector<VirtualRegister>& registers, std::vector<uint32_t>& live_at_step) {
  std::vector<uint32_t> segment_of(steps.size() + 1);
  for (size_t i = 0; i < steps.size(); ++i) {
    segment_of[i + 1] = segment_of[i] + (EndsBlock(steps[i]) || steps[i].flow == Flow::kBarrier ? 1 : 0);
  }
  std::vector<Segment> segments(segment_of.back());
  std::vector<Uses> all(registers.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    Step& step = steps[i];
    const uint32_t segment = segment_of[i];
    segments[segment].end_step = i + 1;
    if (step.flow == Flow::kBarrier) segments[segment + 1].predecessors.push_back(segment);
    if (step.flow == Flow::kJump || step.flow == Flow::kBranch) {
      for (const int target : {Step::kTaken, Step::kNotTaken})
        segments[segment_of[step.slots[target]]].predecessors.push_back(segment);
    }
    // Loads take their addresses from the step before.
    bool is_uniform = step.bytes == 0;
    ForEachRegister(step, uses[i], [&](Slot slot, bool is_result) {
      Uses& one = all[slot / 2];
      one.first_step = std::min<uint32_t>(one.first_step, i);
      one.end_step = i + 1;
      if (is_result) one.is_uniform = is_uniform && one.defined_in.empty();
      is_uniform = is_uniform && one.is_uniform;
      if (registers[slot / 2].temporary || (!one.defined_in.empty() && one.defined_in.back() == segment)) return;
      (is_result ? one.defined_in : one.needed_by).push_back(segment);
    });
  }

  std::vector<uint32_t> live;
  live_at_step.assign(steps.size() + 1, 0);  // Differences, until they are summed.
  for (uint32_t index = 0; index < all.size(); ++index) {
    const Width width = registers[index].width;
    if (width == Width::kPredicate || registers[index].temporary || all[index].end_step == 0) continue;
    const uint32_t words = width == Width::k64 ? 2 : 1;
    uint32_t end_step = all[index].end_step;
    const auto mark = [&](uint32_t segment) {
      if (std::exchange(segments[segment].last_live, index) != index) live.push_back(segment);
    };
    live.clear();
    for (const uint32_t segment : all[index].defined_in) segments[segment].last_defined = index;
    std::ranges::for_each(all[index].needed_by, mark);
    for (size_t next = 0; next < live.size();) {
      for (const uint32_t before : segments[live[next++]].predecessors) {
        end_step = std::max(end_step, segments[before].end_step);
        if (segments[before].last_defined != index) mark(before);
      }
    }
    const bool is_defined = segments[0].last_live != index;  // On every path; else its range means nothing.
    live_at_step[all[index].first_step] += words;
    live_at_step[is_defined ? end_step : all[index].end_step] -= words;
    if (!is_defined || all[index].is_uniform) continue;
    for (const uint32_t segment : live) segments[segment].live_words += words;
  }
  std::partial_sum(live_at_step.begin(), live_at_step.end(), live_at_step.begin());
  return std::ranges::max_element(segments, {}, &Segment::live_words)->live_words;
}

}  // namespace mydev::sim
