// cp.async.bulk and its kin: plain, by tensor map, reducing, and from registers.
#include <algorithm>

#include "csrc/sim/async/transfer.h"

namespace mydev::sim {
namespace {

template <void (Transfer::*kAction)()>
void TransferByLane(Warp& warp, const Step& step) {
  for (const int lane : LanesOf(warp.active)) (Transfer(warp, step, lane).*kAction)();
}

void CommitBulkGroup(Warp& warp, const Step& /*step*/) {
  warp.block->races.CommitAsyncGroup(warp, RaceDetector::Access::kBulkRead);
}

void WaitForBulkGroups(Warp& warp, const Step& step) {
  warp.block->races.WaitForAsyncGroups(warp, step.immediate, RaceDetector::Access::kBulkRead);
  if (step.mode == 0) warp.block->races.FinishBulkStores(warp, step.immediate);
}

void DecodeBulkCommit(Decoder& d) {
  d.RequireTarget(90);
  if (d.kernel().strict) d.Emit(CommitBulkGroup, {}, {});
}

void DecodeBulkWait(Decoder& d) {
  d.RequireTarget(90);
  const bool only_reads = d.Take("read");
  const int64_t allowed_pending = d.Immediate(0, 0, INT32_MAX);
  if (!d.kernel().strict) return;
  d.Emit(WaitForBulkGroups, {}, {}).immediate = allowed_pending;
  d.last_step().mode = only_reads ? 1 : 0;
}

// The rank of the tensor, or 0 for a plain copy.
uint8_t TakeRank(Decoder& d) {
  if (!d.Take("tensor")) return 0;
  d.Take("tile");
  return d.RequireOneOf({"1d", "2d", "3d", "4d", "5d"}) + 1;
}

void DecodeBulkPrefetch(Decoder& d) {
  d.RequireTarget(90);
  TakeRank(d);
  d.Take("L2::cache_hint");
  d.Require(d.Take("L2") && d.Take("global"));
}

template <bool kReduces>
void DecodeBulkCopy(Decoder& d) {
  d.RequireTarget(90);
  Transfer::Options options{.count = TakeRank(d)};
  const bool is_tiled = options.count > 0;
  const Space to = d.TakeSpace();
  const Space from = d.TakeSpace();
  const bool loads = to == Space::kShared;
  // Only a plain copy can go between blocks, and only one out of shared memory can reduce.
  d.Require(from == Space::kShared ? to == Space::kGlobal || (loads && !is_tiled)
                                   : from == Space::kGlobal && loads && !kReduces);
  d.Require(d.Take(loads ? "mbarrier::complete_tx::bytes" : "bulk_group"));
  options.multicast = from == Space::kGlobal && d.Take("multicast::cluster");
  d.Take("L2::cache_hint");
  if (kReduces) options.reduction.operation = Reduction::Take(d);
  if (kReduces && !is_tiled) {
    const Type type = options.reduction.type = d.TakeType();
    d.Require(options.reduction.SuitsType() && (type.is_integer() || !loads));
    if (type.is_16_bit_float() && options.reduction.operation == Reduction::kAdd) d.Require(d.Take("noftz"));
  }

  const auto address = [&](size_t index, Space space) {
    Operand operand = d.operand(index);
    if (is_tiled && space == Space::kGlobal) {
      if (operand.items.size() != options.count) d.Reject("expected [tensor map, {", options.count, " coordinates}]");
      operand.items.clear();
      space = Space::kGeneric;
    }
    return ReadGenericAddress(d, operand, space);
  };
  const size_t barrier = is_tiled ? 2 : 3;
  std::vector<Value> inputs = {address(0, to), address(1, from),
                               loads ? address(barrier, Space::kShared) : d.Constant(0, Width::k64),
                               options.multicast ? d.Read(barrier + 1, kU32) : d.Constant(0)};
  for (const Operand& item : is_tiled ? std::span(d.operand(loads ? 1 : 0).items) : d.List(2, 1))
    inputs.push_back(d.Read(item, kU32));
  constexpr std::array<Handler, 4> kHandlers = {
      TransferByLane<&Transfer::CopyToGlobal>, TransferByLane<&Transfer::CopyToShared>,
      TransferByLane<&Transfer::StoreTile>, TransferByLane<&Transfer::LoadTile>};
  EmitAccess(d, kHandlers[(is_tiled ? 2 : 0) + (loads ? 1 : 0)], {}, inputs, 1, {}).immediate =
      std::bit_cast<uint64_t>(options);
}

// st.async and red.async.
template <bool kReduces>
void DecodeAsyncStore(Decoder& d) {
  d.RequireTarget(90);
  d.Take(kReduces ? "relaxed" : "weak");
  d.Take("cluster");
  d.Require(d.Take("mbarrier::complete_tx::bytes"));
  const Space space = d.Take("shared::cluster") ? Space::kShared : Space::kGeneric;
  const Transfer::Options options{{kReduces ? Reduction::Take(d) : Reduction::kNone, d.TakeType()},
                                  static_cast<uint8_t>(kReduces ? 1 : 1 << (d.TakeOneOf({"v2", "v4"}) + 1))};
  const Type type = options.reduction.type;
  const int bytes = type.bytes * options.count;
  d.Require(type.bytes >= 4 && bytes <= 16 && options.reduction.SuitsType() && (type.is_integer() || !kReduces));
  std::vector<Value> inputs = {ReadGenericAddress(d, d.operand(0), space), d.Constant(0, Width::k64),
                               ReadGenericAddress(d, d.operand(2), space), d.Constant(0)};
  for (const Operand& item : d.List(1, options.count)) inputs.push_back(d.Read(item, type));
  d.kernel().smallest_shared_access = std::min<uint32_t>(d.kernel().smallest_shared_access, bytes);
  EmitAccess(d, TransferByLane<&Transfer::StoreValues>, {}, inputs, 1, {}).immediate = std::bit_cast<uint64_t>(options);
}

}  // namespace

void AddBulkCopyOpcodes(Opcodes& opcodes) {
  opcodes.insert({
      {"cp.async.bulk", DecodeBulkCopy<false>},
      {"cp.reduce.async.bulk", DecodeBulkCopy<true>},
      {"cp.async.bulk.commit_group", DecodeBulkCommit},
      {"cp.async.bulk.wait_group", DecodeBulkWait},
      {"cp.async.bulk.prefetch", DecodeBulkPrefetch},
      {"st.async", DecodeAsyncStore<false>},
      {"red.async", DecodeAsyncStore<true>},
  });
}

}  // namespace mydev::sim
