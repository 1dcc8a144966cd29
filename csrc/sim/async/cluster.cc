// The barrier of a cluster, and addresses in its other blocks.
#include <algorithm>

#include "csrc/sim/async/shared.h"
#include "csrc/sim/exec/global_races.h"

namespace mydev::sim {
namespace {

void ArriveInCluster(Warp& warp, const Step& /*step*/) {
  if ((warp.active & warp.live & (0 - warp.live)) == 0) return;  // The warp's first lane speaks for it.
  ++warp.cluster_arrivals;
  warp.block->barrier_changed = true;
  if (!warp.block->kernel->strict) return;
  warp.block->races.clocks.Release(warp.index, VectorClocks::kClusterBarrier);
  warp.block->environment.global_races->Release(*warp.block);
}

void PollCluster(Warp& warp, const Step& step) {
  const bool is_complete = std::ranges::all_of(warp.block->cluster, [&](Block& block) {
    return std::ranges::all_of(block.used_warps(), [&](const Warp& other) {
      return other.live == 0 || other.cluster_arrivals >= warp.cluster_arrivals;
    });
  });
  SetLanes<bool>(warp, step.slots[0], [=](int /*lane*/) { return is_complete; });
  if (!is_complete) return warp.FailWait(step, *LanesOf(warp.active));
  if (!warp.block->kernel->strict) return;
  VectorClocks& clocks = warp.block->races.clocks;
  clocks.Complete(VectorClocks::kClusterBarrier);
  clocks.Acquire(warp.index, VectorClocks::kClusterBarrier);
  warp.block->environment.global_races->AcquireAll(*warp.block);
}

void DecodeClusterBarrier(Decoder& d) {
  d.RequireTarget(90);
  d.Take("aligned");
  d.BranchOnGuard();
  d.Converge(d.Constant(kAllLanes), d.Constant(0), true);
  if (d.RequireOneOf({"arrive", "wait"}) == 0) {
    d.TakeOneOf({"release", "relaxed"});
    d.Emit(ArriveInCluster, {}, {});
    return;
  }
  d.Take("acquire");
  const Label again = d.NewLabel();
  d.Place(again);
  d.SetGuard(d.Compute(PollCluster, Width::kPredicate, {}), true);
  d.Jump(again);
}

void MapAddress(Warp& warp, const Step& step) {
  for (const int lane : LanesOf(warp.active)) {
    warp.At<uint64_t>(step.slots[0])[lane] =
        MapToBlock(warp, step, lane, warp.At<uint64_t>(step.slots[1])[lane], warp.At<uint32_t>(step.slots[2])[lane]);
  }
}

void FindRank(Warp& warp, const Step& step) {
  const LaneReader<uint32_t> addresses(warp, step.slots[1]);
  SetLanes<uint32_t>(warp, step.slots[0], [&](int lane) {
    const uint32_t tag = addresses[lane] >> kClusterRankShift;
    return tag == 0 ? warp.block->cluster_rank() : tag - 1;
  });
}

Type TakeAddressType(Decoder& d) {
  d.RequireTarget(90);
  d.Take("shared::cluster");
  return d.RequireOneOf({"u32", "u64"}) == 0 ? kU32 : kU64;
}

void DecodeMapAddress(Decoder& d) {
  const Type type = TakeAddressType(d);
  const Value mapped =
      d.Compute(MapAddress, Width::k64, {d.Resize(d.Read(1, type), type, Width::k64), d.Read(2, kU32)});
  d.Write(0, type, d.Resize(mapped, type, WidthOf(type)));
}

void DecodeRank(Decoder& d) {
  TakeAddressType(d);
  d.Write(0, kU32, d.Compute(FindRank, Width::k32, {d.Read(1, kU32)}));
}

}  // namespace

void AddClusterOpcodes(Opcodes& opcodes) {
  opcodes.insert({{"barrier.cluster", DecodeClusterBarrier}, {"mapa", DecodeMapAddress}, {"getctarank", DecodeRank}});
}

}  // namespace mydev::sim
