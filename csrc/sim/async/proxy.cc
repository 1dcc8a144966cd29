// Tensor maps that a kernel writes, and the fences between proxies. All proxies see the same bytes here.
#include <cstddef>
#include <cstring>

#include "csrc/sim/async/shared.h"
#include "csrc/sim/exec/tensor_map.h"

namespace mydev::sim {
namespace {

// `immediate` is the field's offset.
template <class T>
void ReplaceField(Warp& warp, const Step& step) {
  for (const int lane : LanesOf(warp.active)) {
    const uint64_t address = warp.At<uint64_t>(step.slots[0])[lane];
    char* const map = Translate(warp, step, lane, address, sizeof(TensorMap), {.writes = true});
    std::memcpy(map + step.immediate, &warp.At<T>(step.slots[1])[lane], sizeof(T));
  }
}

void DecodeReplace(Decoder& d) {
  struct Field {
    size_t offset;
    Type type;
    int count = 1;
    int64_t largest = -1;  // If the value must be a literal.
  };
  constexpr std::array<Field, 10> kFields = {{
      {offsetof(TensorMap, address), kU64},
      {offsetof(TensorMap, last_axis), kU32},
      {offsetof(TensorMap, box), kU32, TensorMap::kMaxRank},
      {offsetof(TensorMap, extents), kU32, TensorMap::kMaxRank},
      {offsetof(TensorMap, strides), kU64, TensorMap::kMaxRank - 1},
      {offsetof(TensorMap, steps), kU32, TensorMap::kMaxRank},
      {offsetof(TensorMap, element), kU32, 1, TensorMap::kTf32Ftz},
      {offsetof(TensorMap, interleave), kU32, 1, 2},
      {offsetof(TensorMap, swizzle), kU32, 1, 3},
      {offsetof(TensorMap, fills_with_nan), kU32, 1, 1},
  }};
  d.RequireSpecificTarget();
  const Field& field =
      kFields[d.RequireOneOf({"global_address", "rank", "box_dim", "global_dim", "global_stride", "element_stride",
                              "elemtype", "interleave_layout", "swizzle_mode", "fill_mode"})];
  d.Require(d.Take("tile") && d.Take("b1024") && d.Take(field.type == kU64 ? "b64" : "b32"));
  if (field.largest >= 0) d.Immediate(1, 0, field.largest);
  const size_t offset = field.offset + (field.count > 1 ? d.Immediate(1, 0, field.count - 1) * field.type.bytes : 0);
  const std::array inputs = {ReadGenericAddress(d, d.operand(0), d.TakeSpace()),
                             d.Read(field.count > 1 ? 2 : 1, field.type)};
  EmitAccess(d, field.type == kU64 ? ReplaceField<uint64_t> : ReplaceField<uint32_t>, {}, inputs, 64, {}).immediate =
      offset;
}

void PublishTensorMap(Warp& warp, const Step& step) {
  const int lane = *LanesOf(warp.active);
  const auto bytes = [&](int index, Access access) {
    return Translate(warp, step, lane, warp.At<uint64_t>(step.slots[index])[lane], sizeof(TensorMap), access);
  };
  std::memmove(bytes(0, {.writes = true}), bytes(1, {.reads = true}), sizeof(TensorMap));
}

void DecodePublish(Decoder& d) {
  d.RequireTarget(90);
  d.Require(d.Take("global") && d.Take("shared::cta") && d.Take("tensormap::generic") && d.Take("release") &&
            d.Take("sync") && d.Take("aligned"));
  d.RequireOneOf({"cta", "cluster", "gpu", "sys"});
  d.Immediate(2, sizeof(TensorMap), sizeof(TensorMap));
  d.BranchOnGuard();
  d.Converge(d.Constant(kAllLanes), d.Constant(0));
  EmitAccess(d, PublishTensorMap, {},
             std::array{ReadGenericAddress(d, d.operand(0), Space::kGlobal),
                        ReadGenericAddress(d, d.operand(1), Space::kShared)},
             64, {});
}

void DecodeProxyFence(Decoder& d) {
  enum { kAlias, kAsync, kTensorMap, kAsyncFromGeneric };
  const int proxy = d.RequireOneOf({"alias", "async", "tensormap::generic", "async::generic"});
  if (proxy != kAlias) d.RequireTarget(90);
  if (proxy == kAsync) d.TakeOneOf({"global", "shared::cta", "shared::cluster"});
  if (proxy < kTensorMap) return;
  d.RequireOneOf({"acquire", "release"});
  d.RequireOneOf({"cta", "cluster", "gpu", "sys"});
  if (proxy == kAsyncFromGeneric) d.RequireOneOf({"sync_restrict::shared::cta", "sync_restrict::shared::cluster"});
}

// These order accesses within a cluster, which runs on one host thread.
void DecodeClusterFence(Decoder& d) {
  d.RequireTarget(90);
  d.Take("release");
  d.Require(d.Take("cluster"));
}

void DecodePrefetchTensorMap(Decoder& d) { d.RequireTarget(90); }

}  // namespace

void AddProxyOpcodes(Opcodes& opcodes) {
  opcodes.insert({
      {"tensormap.replace", DecodeReplace},
      {"tensormap.cp_fenceproxy", DecodePublish},
      {"fence.proxy", DecodeProxyFence},
      {"membar.proxy", DecodeProxyFence},
      {"fence.mbarrier_init", DecodeClusterFence},
      {"fence.acquire.sync_restrict::shared::cluster", DecodeClusterFence},
      {"fence.release.sync_restrict::shared::cta", DecodeClusterFence},
      {"prefetch.tensormap", DecodePrefetchTensorMap},
      {"prefetch.const.tensormap", DecodePrefetchTensorMap},
      {"prefetch.param.tensormap", DecodePrefetchTensorMap},
  });
}

}  // namespace mydev::sim
