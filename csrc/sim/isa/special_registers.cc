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
      {"%total_smem_size", Reader([](const Warp& warp, int) { return warp.block->shared.size; })},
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
  const Value value = decoder.Compute(reader->second, Width::k32, {});
  decoder.last_step().mode = axis;
  return value;
}

}  // namespace mydev::sim
