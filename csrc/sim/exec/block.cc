#include "csrc/sim/exec/block.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "csrc/sim/exec/describe.h"

namespace mydev::sim {
namespace {

constexpr int kPoisonByte = 0xff;  // NaN in every float type.

size_t LinesFor(size_t bytes) { return RoundUp(bytes, sizeof(CacheLine)) / sizeof(CacheLine); }

template <class T>
void GrowTo(std::vector<T>& storage, size_t size) {
  if (storage.size() < size) storage.resize(size);
}

std::span<Warp::Group> Groups(Warp& warp) { return {warp.groups.data(), static_cast<size_t>(warp.group_count)}; }

bool CanRun(Warp& warp) {
  return std::ranges::any_of(Groups(warp),
                             [](const Warp::Group& group) { return group.state <= Warp::Group::kYielded; });
}

}  // namespace

void Fault(const Warp& warp, const Step& step, int lane, CUresult code, const std::string& what) {
  const Block& block = *warp.block;
  const Kernel& kernel = *block.kernel;
  Fail(code, what, ", in kernel ", kernel.name, " at ", DescribeStep(kernel, &step - kernel.steps.data()), ", block ",
       DescribeIndex(block.index), ", ", DescribeThread(*block.launch, warp.Thread(lane)));
}

void Block::Prepare(const Launch& next_launch, const Environment& next_environment) {
  launch = &next_launch;
  kernel = launch->kernel;
  environment = next_environment;
  counters = {};
  recent_windows = {};

  const uint32_t shared_bytes = kernel->static_shared_bytes + launch->dynamic_shared_bytes;
  GrowTo(shared_storage_, LinesFor(shared_bytes) + 1);
  shared = {0, shared_bytes, shared_storage_[0].bytes.data(), 0, Space::kShared};

  warp_count_ = RoundUp(Volume(launch->block), kLanes) / kLanes;
  lines_per_warp_ = LinesFor(kernel->register_file_bytes) + LinesFor(size_t{kernel->local_bytes} * kLanes) + 1;
  GrowTo(warp_storage_, lines_per_warp_ * warp_count_);
  GrowTo(warps, warp_count_);
  Dim3 thread{};
  for (uint32_t i = 0; i < warp_count_; ++i) {
    Warp& warp = warps[i];
    warp.index = static_cast<int>(i);
    warp.block = this;
    warp.bases[1] = reinterpret_cast<uintptr_t>(kernel->constants.data()) - kConstantSlot;
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int axis = 0; axis < 3; ++axis) warp.thread_index[axis][lane] = thread[axis];
      for (int axis = 0; axis < 3 && ++thread[axis] == launch->block[axis]; ++axis) thread[axis] = 0;
    }
  }
}

void Block::Start(Warp& warp, size_t storage_index) {
  char* const storage = reinterpret_cast<char*>(&warp_storage_[storage_index * lines_per_warp_]);
  warp.bases[0] = reinterpret_cast<uintptr_t>(storage);
  warp.local = storage + LinesFor(kernel->register_file_bytes) * sizeof(CacheLine);
  if (kernel->strict) std::memset(storage, kPoisonByte, lines_per_warp_ * sizeof(CacheLine));
  const uint64_t threads = Volume(launch->block) - warp.Thread(0);
  warp.live = threads >= kLanes ? kAllLanes : LaneBit(static_cast<int>(threads)) - 1;
  warp.groups[0] = {0, warp.live, Warp::Group::kReady};
  warp.group_count = 1;
  warp.polls = 0;
}

void Block::Run(uint64_t linear_index) {
  const Dim3& grid = launch->grid;
  index = {static_cast<uint32_t>(linear_index % grid[0]), static_cast<uint32_t>(linear_index / grid[0] % grid[1]),
           static_cast<uint32_t>(linear_index / grid[0] / grid[1])};
  barriers = {};
  live_warps = warp_count_;
  if (kernel->strict) {
    std::memset(shared.host, kPoisonByte, shared.size);
    races.StartBlock(shared.size, kernel->smallest_shared_access, warp_count_);
  }
  const std::span<Warp> used(warps.data(), warp_count_);
  for (Warp& warp : used) warp.barrier = -1;

  // A warp that ends without waiting leaves its registers, still in the cache, to the next one.
  size_t storage_index = 0;
  for (Warp& warp : used) {
    Start(warp, storage_index);
    Resume(warp);
    if (warp.live != 0) ++storage_index;
  }
  while (live_warps > 0) {
    bool progressed = false;
    for (Warp& warp : used) {
      if (!CanRun(warp)) continue;
      Resume(warp);
      progressed = true;
    }
    if (progressed) continue;
    const Warp& stuck = *std::ranges::find_if(used, [](const Warp& warp) { return warp.live != 0; });
    Fault(stuck, kernel->steps[stuck.groups[0].step], *LanesOf(stuck.groups[0].lanes), CUDA_ERROR_LAUNCH_FAILED,
          "deadlock: threads wait at a barrier or warp operation for others that never arrive");
  }
}

void Block::Resume(Warp& warp) {
  RunWarp(warp);
  if (warp.live == 0) {
    --live_warps;
    for (int id = 0; id < static_cast<int>(barriers.size()); ++id) {
      if (barriers[id].arrived_warps > 0) ReleaseIfComplete(id);
    }
    return;
  }
  const auto groups = Groups(warp);
  if (!std::ranges::all_of(groups, [](const Warp::Group& group) { return group.state == Warp::Group::kAtBarrier; }))
    return;

  const auto operand = [&](const Warp::Group& group, int slot) {
    return warp.At<uint32_t>(kernel->steps[group.step].slots[slot])[*LanesOf(group.lanes)];
  };
  const auto id = static_cast<int>(operand(groups[0], 0) % barriers.size());
  const uint32_t expected_threads = operand(groups[0], 1);
  Barrier& barrier = barriers[id];
  for (const Warp::Group& group : groups) {
    const Step& step = kernel->steps[group.step];
    if (barrier.first_step == nullptr) barrier.first_step = &step;
    const bool must_be_same_step = kernel->strict && step.mode != 0 && expected_threads == 0;
    if (operand(group, 0) != operand(groups[0], 0) || (must_be_same_step && barrier.first_step != &step)) {
      Fault(warp, step, *LanesOf(group.lanes), CUDA_ERROR_LAUNCH_FAILED,
            Concat("divergent barrier: other threads wait at ",
                   DescribeStep(*kernel, barrier.first_step - kernel->steps.data())));
    }
    barrier.yes_votes += std::popcount(*warp.At<LaneMask>(step.slots[2]) & group.lanes);
    barrier.voters += std::popcount(group.lanes);
  }
  warp.barrier = id;
  Arrive(id, expected_threads);
}

void Block::Arrive(int id, uint32_t expected_threads) {
  barriers[id].expected_threads = expected_threads;
  ++barriers[id].arrived_warps;
  ReleaseIfComplete(id);
}

void Block::ReleaseIfComplete(int id) {
  Barrier& barrier = barriers[id];
  if (barrier.arrived_warps < (barrier.expected_threads == 0 ? live_warps : barrier.expected_threads / kLanes)) return;
  for (Warp& warp : std::span(warps.data(), warp_count_)) {
    if (warp.barrier != id) continue;
    warp.barrier = -1;
    warp.barrier_yes_votes = barrier.yes_votes;
    warp.barrier_voters = barrier.voters;
    for (Warp::Group& group : Groups(warp)) group = {group.step + 1, group.lanes, Warp::Group::kReady};
  }
  barrier = {};
  if (kernel->strict) races.OnBlockBarrier();
}

}  // namespace mydev::sim
