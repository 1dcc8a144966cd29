#include "csrc/sim/exec/block.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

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

  const uint32_t shared_bytes = kernel->uses_reserved_shared
                                    ? ReservedSharedOffset(*launch) + kReservedSharedBytes
                                    : kernel->static_shared_bytes + launch->dynamic_shared_bytes;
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
}

void Block::Begin(const Dim3& next_index) {
  index = next_index;
  barriers = {};
  live_warps = warp_count_;
  started_ = false;
  if (kernel->strict) {
    std::memset(shared.host, kPoisonByte, shared.size);
    races.StartBlock(shared.size, kernel->smallest_shared_access, warp_count_);
  }
  if (kernel->uses_reserved_shared) std::memset(shared.host + ReservedSharedOffset(*launch), 0, kReservedSharedBytes);
  for (Warp& warp : used_warps()) {
    const uint64_t threads = Volume(launch->block) - warp.Thread(0);
    warp.live = threads >= kLanes ? kAllLanes : LaneBit(static_cast<int>(threads)) - 1;
    warp.groups[0] = {0, warp.live, Warp::Group::kReady};
    warp.group_count = 1;
    warp.barrier = -1;
    warp.polls = warp.cluster_arrivals = 0;
    warp.committed_products = warp.finished_products = 0;
  }
}

void Block::Advance(Round& round) {
  // A warp that ends without waiting leaves its registers, still in the cache, to the next one.
  size_t storage_index = 0;
  for (Warp& warp : used_warps()) {
    if (!started_) Start(warp, storage_index);
    if (!CanRun(warp)) continue;
    warp.failed_wait = nullptr;
    Resume(warp);
    round.ran = true;
    if (warp.live == 0) continue;
    ++storage_index;
    if (warp.failed_wait != nullptr) {
      if (round.waiter == nullptr) round.waiter = &warp;
    } else if (std::ranges::count(Groups(warp), Warp::Group::kYielded, &Warp::Group::state) > 0) {
      round.may_end_wait = true;
      round.spinner = &warp;
    }
  }
  started_ = true;
  if (std::exchange(barrier_changed, false)) round.may_end_wait = true;
}

size_t Block::HashState() const {
  const std::hash<std::string_view> hash;
  return hash({warp_storage_[0].bytes.data(), lines_per_warp_ * warp_count_ * sizeof(CacheLine)}) ^
         hash({shared.host, shared.size});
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
  const int id = kernel->steps[groups[0].step].immediate != 0
                     ? kNamedBarriers + warp.index / kWarpsInWarpgroup
                     : static_cast<int>(operand(groups[0], 0) % kNamedBarriers);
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
  Arrive(warp, id, expected_threads);
}

void Block::Arrive(const Warp& warp, int id, uint32_t expected_threads) {
  if (kernel->strict) races.clocks.Release(warp.index, VectorClocks::OfBarrier(id));
  barriers[id].expected_threads = expected_threads;
  ++barriers[id].arrived_warps;
  ReleaseIfComplete(id);
}

void Block::ReleaseIfComplete(int id) {
  Barrier& barrier = barriers[id];
  if (barrier.arrived_warps < (barrier.expected_threads == 0 ? live_warps : barrier.expected_threads / kLanes)) return;
  if (kernel->strict) races.clocks.Complete(VectorClocks::OfBarrier(id));
  for (Warp& warp : used_warps()) {
    if (warp.barrier != id) continue;
    if (kernel->strict) races.clocks.Acquire(warp.index, VectorClocks::OfBarrier(id));
    warp.barrier = -1;
    warp.barrier_yes_votes = barrier.yes_votes;
    warp.barrier_voters = barrier.voters;
    for (Warp::Group& group : Groups(warp)) group = {group.step + 1, group.lanes, Warp::Group::kReady};
  }
  if (kernel->strict && barrier.arrived_warps >= live_warps) races.OnBlockBarrier();
  barrier = {};
}

}  // namespace mydev::sim
