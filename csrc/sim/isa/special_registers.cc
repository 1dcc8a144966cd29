#include <chrono>

#include "csrc/sim/isa/decoder.h"

namespace mydev::sim {
namespace {

// Each takes the warp, the axis and the lane.
using Source = uint32_t (*)(const Warp&, int, int);

uint32_t ThreadIndex(const Warp& warp, int axis, int lane) { return warp.thread_index[axis][lane]; }
uint32_t BlockSize(const Warp& warp, int axis, int /*lane*/) { return warp.block->launch->block[axis]; }
uint32_t BlockIndex(const Warp& warp, int axis, int /*lane*/) { return warp.block->index[axis]; }
uint32_t GridSize(const Warp& warp, int axis, int /*lane*/) { return warp.block->launch->grid[axis]; }
uint32_t ClusterSize(const Warp& warp, int axis, int /*lane*/) { return warp.block->cluster_extents[axis]; }
uint32_t IndexInCluster(const Warp& warp, int axis, int /*lane*/) {
  return warp.block->index[axis] % warp.block->cluster_extents[axis];
}
uint32_t ClusterIndex(const Warp& warp, int axis, int /*lane*/) {
  return warp.block->index[axis] / warp.block->cluster_extents[axis];
}
uint32_t ClusterCount(const Warp& warp, int axis, int /*lane*/) {
  return warp.block->launch->grid[axis] / warp.block->cluster_extents[axis];
}

void ReadIsExplicitCluster(Warp& warp, const Step& step) {
  const Block& block = *warp.block;
  const bool is_explicit = Volume(block.launch->cluster) != 0 || !block.kernel->required_cluster.empty();
  SetLanes<bool>(warp, step.slots[0], [=](int /*lane*/) { return is_explicit; });
}

template <Source kSource>
void ReadLanes(Warp& warp, const Step& step) {
  SetLanes<uint32_t>(warp, step.slots[0], [&warp, axis = step.mode](int lane) { return kSource(warp, axis, lane); });
}

template <class Function>
Handler Reader(Function /*function*/) {
  return [](Warp& warp, const Step& step) {
    SetLanes<uint32_t>(warp, step.slots[0], [&](int lane) { return Function()(warp, lane); });
  };
}

// Clocks tick once a nanosecond.
void ReadClock(Warp& warp, const Step& step) {
  const uint64_t now = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  SetLanes<uint64_t>(warp, step.slots[0], [=](int /*lane*/) { return now; });
}

template <uint32_t kOffset>
constexpr auto kReserved =
    [](const Warp& warp, int) { return warp.block->shared.base + ReservedSharedOffset(*warp.block->launch) + kOffset; };

std::unordered_map<std::string_view, Handler> MakeReaders() {
  return {
      {"%tid", Vectorized<ReadLanes<ThreadIndex>>()},
      {"%ntid", Vectorized<ReadLanes<BlockSize>>()},
      {"%ctaid", Vectorized<ReadLanes<BlockIndex>>()},
      {"%nctaid", Vectorized<ReadLanes<GridSize>>()},
      {"%laneid", Reader([](const Warp&, int lane) { return lane; })},
      {"%warpid", Reader([](const Warp& warp, int) { return warp.index; })},
      {"%nwarpid", Reader([](const Warp&, int) { return 64; })},
      {"%smid",
       Reader([](const Warp& warp, int) { return warp.block->index[0] % warp.block->environment.multiprocessors; })},
      {"%nsmid", Reader([](const Warp& warp, int) { return warp.block->environment.multiprocessors; })},
      {"%lanemask_eq", Reader([](const Warp&, int lane) { return LaneBit(lane); })},
      {"%lanemask_lt", Reader([](const Warp&, int lane) { return LaneBit(lane) - 1; })},
      {"%lanemask_le", Reader([](const Warp&, int lane) { return 2 * LaneBit(lane) - 1; })},
      {"%lanemask_gt", Reader([](const Warp&, int lane) { return ~(2 * LaneBit(lane) - 1); })},
      {"%lanemask_ge", Reader([](const Warp&, int lane) { return ~(LaneBit(lane) - 1); })},
      {"%dynamic_smem_size", Reader([](const Warp& warp, int) { return warp.block->launch->dynamic_shared_bytes; })},
      {"%total_smem_size", Reader([](const Warp& warp, int) {
         return warp.block->kernel->static_shared_bytes + warp.block->launch->dynamic_shared_bytes;
       })},
      {"%clusterid", ReadLanes<ClusterIndex>},
      {"%nclusterid", ReadLanes<ClusterCount>},
      {"%cluster_ctaid", ReadLanes<IndexInCluster>},
      {"%cluster_nctaid", ReadLanes<ClusterSize>},
      {"%cluster_ctarank", Reader([](const Warp& warp, int) { return warp.block->cluster_rank(); })},
      {"%cluster_nctarank", Reader([](const Warp& warp, int) { return warp.block->cluster.size(); })},
      {"%is_explicit_cluster", ReadIsExplicitCluster},
      // Cooperative groups keep the state of tiles wider than a warp in the second of these two regions,
      {"%reserved_smem_offset_begin", Reader(kReserved<0>)},
      {"%reserved_smem_offset_0", Reader(kReserved<0>)},
      {"%reserved_smem_offset_1", Reader(kReserved<kReservedSharedBytes / 4>)},
      {"%reserved_smem_offset_end", Reader(kReserved<kReservedSharedBytes>)},
      {"%reserved_smem_offset_cap", Reader([](const Warp&, int) { return kReservedSharedBytes; })},
      // and find the grid's barrier through these two.
      {"%envreg1", Reader([](const Warp& warp, int) { return warp.block->launch->grid_workspace >> 32; })},
      {"%envreg2", Reader([](const Warp& warp, int) { return warp.block->launch->grid_workspace; })},
  };
}

}  // namespace

std::optional<Value> ReadSpecialRegister(Decoder& decoder, std::string_view name) {
  static const auto& readers = *new auto(MakeReaders());
  if (name == "%clock" || name == "%clock64" || name == "%globaltimer")
    return decoder.Compute(ReadClock, Width::k64, {});
  uint8_t axis = 0;
  if (name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z")) {
    axis = name.back() - 'x';
    name.remove_suffix(2);
  }
  const auto reader = readers.find(name);
  if (reader == readers.end()) return std::nullopt;
  if (name.find("cluster") != std::string_view::npos) decoder.RequireTarget(90);
  if (name.starts_with("%reserved_smem")) {
    decoder.RequireTarget(80);
    decoder.kernel().uses_reserved_shared = true;
  }
  const Value value = decoder.Compute(reader->second, name.starts_with("%is_") ? Width::kPredicate : Width::k32, {});
  decoder.last_step().mode = axis;
  return value;
}

}  // namespace mydev::sim
