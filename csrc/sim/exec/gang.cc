#include "csrc/sim/exec/gang.h"

#include <algorithm>
#include <unordered_set>

#include "csrc/sim/exec/describe.h"

namespace mydev::sim {
namespace {

// A thread may poll a barrier and then give up, so one failed wait proves nothing.
constexpr uint32_t kVainRoundsBeforeDeadlock = 1 << 18;
constexpr uint64_t kSpinningRoundsBetweenChecks = 16;
constexpr int kRepeatsBeforeDeadlock = 32;

Dim3 Unflatten(uint64_t linear, const Dim3& extents) {
  return {static_cast<uint32_t>(linear % extents[0]), static_cast<uint32_t>(linear / extents[0] % extents[1]),
          static_cast<uint32_t>(linear / extents[0] / extents[1])};
}

bool IsLive(const Block& block) { return block.live_warps > 0; }

// Names a thread of the block that is stuck on another line than `step`, if there is one.
std::string DescribeOtherWait(Block& block, const Step& step) {
  const Kernel& kernel = *block.kernel;
  const int line = kernel.locations[&step - kernel.steps.data()].ptx_line;
  for (const Warp& warp : block.used_warps()) {
    for (const Warp::Group& group : std::span(warp.groups.data(), warp.group_count)) {
      const bool polls = group.state == Warp::Group::kYielded && warp.failed_wait != nullptr;
      const size_t at = polls ? warp.failed_wait - kernel.steps.data() : group.step;
      if (kernel.locations[at].ptx_line == line) continue;
      return Concat(", while ", DescribeThread(*block.launch, warp.Thread(*LanesOf(group.lanes))), " waits at ",
                    DescribeStep(kernel, at));
    }
  }
  return {};
}

[[noreturn]] void ReportDeadlock(const Warp& warp, const Step& step, int lane, std::string_view where) {
  Fault(warp, step, lane, CUDA_ERROR_LAUNCH_FAILED,
        Concat("deadlock: threads wait at ", where, DescribeOtherWait(*warp.block, step)));
}

// Blocks that poll memory and keep coming back to the same state wait for something that nobody will write.
class SpinWatch {
 public:
  void Check(std::span<const Block> blocks, const Warp& spinner) {
    size_t state = 0;
    for (const Block& block : blocks) state = state * 31 + block.HashState();
    repeats_ = seen_.insert(state).second ? 0 : repeats_ + 1;
    if (repeats_ < kRepeatsBeforeDeadlock) return;
    const Warp::Group& group = *std::ranges::find(spinner.groups, Warp::Group::kYielded, &Warp::Group::state);
    ReportDeadlock(spinner, spinner.block->kernel->steps[group.step], *LanesOf(group.lanes),
                   "a lock or flag that never changes (only a cooperative launch may wait for a later block)");
  }

 private:
  std::unordered_set<size_t> seen_;
  int repeats_ = 0;
};

}  // namespace

Dim3 ClusterExtents(const Launch& launch) {
  const Kernel& kernel = *launch.kernel;
  const auto refuse = [&](const auto&... pieces) {
    Fail(CUDA_ERROR_INVALID_CLUSTER_SIZE, "cannot launch ", kernel.name, ": ", pieces...);
  };
  Dim3 extents = launch.cluster;
  if (!kernel.required_cluster.empty()) {
    std::ranges::copy(kernel.required_cluster, extents.begin());
    if (launch.cluster != Dim3{} && launch.cluster != extents)
      refuse("it requires clusters of (", extents[0], ",", extents[1], ",", extents[2], ") blocks");
  } else if (extents == Dim3{}) {
    if (kernel.needs_cluster) refuse("it requires a cluster size");
    return {1, 1, 1};
  }
  for (size_t axis = 0; axis < 3; ++axis) {
    if (extents[axis] == 0 || launch.grid[axis] % extents[axis] != 0)
      refuse("a grid of ", launch.grid[axis], " blocks along an axis is no multiple of a cluster's ", extents[axis]);
  }
  if (kernel.max_cluster_blocks != 0 && Volume(extents) > kernel.max_cluster_blocks)
    refuse("a cluster has ", Volume(extents), " blocks, over the kernel's limit of ", kernel.max_cluster_blocks);
  return extents;
}

uint64_t Gang::SizeFor(const Launch& launch) {
  return Volume(launch.grid_workspace != 0 ? launch.grid : ClusterExtents(launch));
}

void Gang::Prepare(const Launch& launch, const Environment& environment) {
  const Dim3 extents = ClusterExtents(launch);
  const size_t cluster_size = Volume(extents);
  blocks_.resize(SizeFor(launch));
  for (size_t i = 0; i < blocks_.size(); ++i) {
    blocks_[i].Prepare(launch, environment);
    blocks_[i].cluster = blocks().subspan(i - i % cluster_size, cluster_size);
    blocks_[i].cluster_extents = extents;
    if (cluster_size > 1) blocks_[i].shared.base = (i % cluster_size + 1) << kClusterRankShift;
  }
}

void Gang::Run(uint64_t number, const std::function<void()>& while_spinning) {
  const Dim3& grid = blocks_[0].launch->grid;
  const Dim3& extents = blocks_[0].cluster_extents;
  const Dim3 clusters = {grid[0] / extents[0], grid[1] / extents[1], grid[2] / extents[2]};
  uint64_t linear = number * blocks_.size();
  for (Block& block : blocks_) {
    Dim3 index = Unflatten(linear++ / block.cluster.size(), clusters);
    const Dim3 within = Unflatten(block.cluster_rank(), extents);
    for (size_t axis = 0; axis < 3; ++axis) index[axis] = index[axis] * extents[axis] + within[axis];
    block.Begin(index);
  }
  uint32_t vain_rounds = 0;
  uint64_t spinning_rounds = 0;
  SpinWatch spins;
  while (std::ranges::any_of(blocks_, IsLive)) {
    Block::Round round;
    for (Block& block : blocks_) block.Advance(round);
    if (!round.ran) {
      const Block& block = *std::ranges::find_if(blocks_, IsLive);
      const Warp& stuck = *std::ranges::find_if(block.warps, [](const Warp& warp) { return warp.live != 0; });
      ReportDeadlock(stuck, block.kernel->steps[stuck.groups[0].step], *LanesOf(stuck.groups[0].lanes),
                     "a barrier or warp operation for others that never arrive");
    }
    if (round.spinner != nullptr && blocks_[0].kernel->strict &&
        ++spinning_rounds % kSpinningRoundsBetweenChecks == 0) {
      while_spinning();
      spins.Check(blocks_, *round.spinner);
    }
    if (round.may_end_wait) {
      vain_rounds = 0;
    } else if (round.waiter != nullptr && ++vain_rounds == kVainRoundsBeforeDeadlock) {
      ReportDeadlock(*round.waiter, *round.waiter->failed_wait, round.waiter->failed_lane,
                     "an mbarrier or cluster barrier for arrivals or bytes that never come");
    }
  }
}

}  // namespace mydev::sim
