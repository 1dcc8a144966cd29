// Shuffles, votes and reductions. Each follows a kConverge step and reads what the lanes offered there.
#include <algorithm>
#include <functional>

#include "csrc/sim/isa/integer.h"

namespace mydev::sim {
namespace {

// What a shuffle reads from a lane that takes no part: a NaN, where hardware promises nothing.
constexpr uint32_t kUndefinedValue = 0x7ffdead0;

enum ShuffleMode : uint8_t { kUp, kDown, kButterfly, kIndexed };

template <ShuffleMode kMode>
void Shuffle(Warp& warp, const Step& step) {
  const LaneReader<int32_t> selectors(warp, step.slots[2]);
  const LaneReader<int32_t> controls(warp, step.slots[3]);
  const LaneReader<LaneMask> members(warp, step.slots[4]);
  alignas(64) PerLane<int32_t> sources;
  SetLanes<bool>(warp, step.slots[1], [&](int lane) {
    const int selector = selectors[lane] & 31;
    const int segment = controls[lane] >> 8 & 31;
    const int limit = (lane & segment) | (controls[lane] & 31 & ~segment);
    int source = (lane & segment) | (selector & ~segment);
    if (kMode == kUp) source = lane - selector;
    if (kMode == kDown) source = lane + selector;
    if (kMode == kButterfly) source = lane ^ selector;
    const bool in_range = kMode == kUp ? source >= limit : source <= limit;
    sources[lane] = in_range ? source : lane;
    return in_range;
  });
  SetLanes<uint32_t>(warp, step.slots[0], [&, converged = warp.converged](int lane) {
    const uint32_t value = warp.offered[sources[lane]];
    return ((members[lane] & converged) >> sources[lane] & 1) != 0 ? value : kUndefinedValue;
  });
}

void DecodeShuffle(Decoder& d) {
  d.Require(d.Take("sync") && d.Take("b32"));
  const Handler shuffle =
      std::array{Vectorized<Shuffle<kUp>>(), Vectorized<Shuffle<kDown>>(), Vectorized<Shuffle<kButterfly>>(),
                 Vectorized<Shuffle<kIndexed>>()}[d.RequireOneOf({"up", "down", "bfly", "idx"})];
  d.BranchOnGuard();
  const Value members = d.Read(4, kU32);
  d.Converge(members, d.Read(1, kU32));
  const Operand& first = d.operand(0);
  const Value value = d.Destination(first.form == Operand::kPair ? first.items[0] : first, kU32);
  const Value in_range = d.Temporary(Width::kPredicate);
  d.Emit(shuffle, {value, in_range}, {d.Read(2, kU32), d.Read(3, kU32), members});
  if (const Operand* const flag = d.WriteFirst(kU32, value)) d.Write(*flag, kPred, in_range);
}

// For each lane, the members that offered the value in slot 2.
void FindEqual(Warp& warp, const Step& step) {
  const LaneReader<LaneMask> members(warp, step.slots[1]);
  const LaneReader<uint32_t> wanted(warp, step.slots[2]);
  uint32_t* const result = warp.At<uint32_t>(step.slots[0]);
  std::optional<uint32_t> previous;
  LaneMask equal = 0;
  for (const int lane : LanesOf(warp.active)) {
    if (previous != wanted[lane]) {
      previous = wanted[lane];
      equal = 0;
      for (int other = 0; other < kLanes; ++other) equal |= warp.offered[other] == *previous ? kLaneBits[other] : 0;
    }
    result[lane] = equal & members[lane] & warp.converged;
  }
}

Value LanesOffering(Decoder& d, Value members, Value wanted) {
  return d.Compute(Vectorized<FindEqual>(), Width::k32, {members, wanted});
}

void FindPresent(Warp& warp, const Step& step) {
  const LaneReader<LaneMask> members(warp, step.slots[1]);
  SetLanes<LaneMask>(warp, step.slots[0], [&](int lane) { return members[lane] & warp.converged; });
}

Value AreEqual(Decoder& d, Value a, Value b) {
  return d.Map([](uint32_t x, uint32_t y) { return x == y; }, a, b);
}

void DecodeVote(Decoder& d) {
  enum { kBallot, kAll, kAny, kUniform };
  const int mode = d.RequireOneOf({"ballot", "all", "any", "uni"});
  d.Require(d.Take("sync") && d.Take(mode == kBallot ? "b32" : "pred"));
  d.BranchOnGuard();
  const Value members = d.Read(2, kU32);
  const Value one = d.Constant(1);
  const Value zero = d.Constant(0);
  d.Converge(members, d.Select(d.Read(1, kPred), one, zero));
  if (mode == kBallot) return d.Write(0, kU32, LanesOffering(d, members, one));
  const auto nobody_offers = [&](Value value) { return AreEqual(d, LanesOffering(d, members, value), zero); };
  if (mode == kUniform) return d.Write(0, kPred, Logic(d, kOr, nobody_offers(zero), nobody_offers(one)));
  d.Write(0, kPred, mode == kAll ? nobody_offers(zero) : d.Not(nobody_offers(one)));
}

void DecodeMatch(Decoder& d) {
  const bool all = d.RequireOneOf({"any", "all"}) == 1;
  const Type type = d.TakeType();
  d.Require(d.Take("sync") && type.bytes >= 4);
  d.BranchOnGuard();
  const Value members = d.Read(2, kU32);
  const auto match = [&](Value word) {
    d.Converge(members, word);
    return LanesOffering(d, members, word);
  };
  const Value value = d.Read(1, type);
  Value equal = match(d.Resize(value, kU32, Width::k32));
  if (type.bytes == 8)
    equal = Logic(d, kAnd, equal, match(d.Map([](uint64_t x) { return static_cast<uint32_t>(x >> 32); }, value)));
  if (!all) return d.Write(0, kU32, equal);
  const Value unanimous = AreEqual(d, equal, d.Compute(FindPresent, Width::k32, {members}));
  if (const Operand* const flag = d.WriteFirst(kU32, d.Select(unanimous, equal, d.Constant(0))))
    d.Write(*flag, kPred, unanimous);
}

template <class T, class Combine>
void Reduce(Warp& warp, const Step& step) {
  const LaneReader<LaneMask> members(warp, step.slots[1]);
  LaneMask previous = 0;
  T total = 0;
  for (const int lane : LanesOf(warp.active)) {
    if (const LaneMask lanes = (members[lane] & warp.converged) | LaneBit(lane); lanes != previous) {
      previous = lanes;
      total = static_cast<T>(warp.offered[lane]);
      for (const int other : LanesOf(lanes & ~LaneBit(lane)))
        total = Combine()(total, static_cast<T>(warp.offered[other]));
    }
    warp.At<T>(step.slots[0])[lane] = total;
  }
}

void DecodeReduce(Decoder& d) {
  using Min = decltype([](auto a, auto b) { return std::min(a, b); });
  using Max = decltype([](auto a, auto b) { return std::max(a, b); });
  d.RequireTarget(80);
  const Type type = d.TakeType();
  d.Require(d.Take("sync") && type.is_integer() && type.bytes == 4);
  const std::array<Handler, 6> handlers = {Reduce<uint32_t, std::plus<>>,
                                           type.is_signed() ? Reduce<int32_t, Min> : Reduce<uint32_t, Min>,
                                           type.is_signed() ? Reduce<int32_t, Max> : Reduce<uint32_t, Max>,
                                           Reduce<uint32_t, std::bit_and<>>,
                                           Reduce<uint32_t, std::bit_or<>>,
                                           Reduce<uint32_t, std::bit_xor<>>};
  const Handler reduce = handlers[d.RequireOneOf({"add", "min", "max", "and", "or", "xor"})];
  d.BranchOnGuard();
  const Value members = d.Read(2, kU32);
  d.Converge(members, d.Read(1, type));
  d.Write(0, type, d.Compute(reduce, Width::k32, {members}));
}

void FindActive(Warp& warp, const Step& step) {
  SetLanes<LaneMask>(warp, step.slots[0], [active = warp.active](int /*lane*/) { return active; });
}

void DecodeActiveMask(Decoder& d) {
  d.Require(d.Take("b32"));
  d.Write(0, kU32, d.Compute(FindActive, Width::k32, {}));
}

// Any member may be chosen, so long as the same mask always gives the same one.
void Elect(Warp& warp, const Step& step) {
  const LaneReader<LaneMask> members(warp, step.slots[2]);
  const auto leader = [&](int lane) { return std::countr_zero(members[lane] & warp.live); };
  SetLanes<bool>(warp, step.slots[1], [&](int lane) { return lane == leader(lane); });
  SetLanes<uint32_t>(warp, step.slots[0], leader);
}

void DecodeElect(Decoder& d) {
  d.RequireTarget(90);
  d.Require(d.Take("sync") && d.operand(0).form == Operand::kPair);
  d.BranchOnGuard();
  const Value members = d.Read(1, kU32);
  d.Converge(members, d.Constant(0));
  const Value leader = d.Temporary(Width::k32);
  const Value is_leader = d.Temporary(Width::kPredicate);
  d.Emit(Elect, {leader, is_leader}, {members});
  d.Write(*d.WriteFirst(kU32, leader), kPred, is_leader);
}

}  // namespace

void AddWarpOpcodes(Opcodes& opcodes) {
  opcodes.insert({{"shfl", DecodeShuffle},
                  {"vote", DecodeVote},
                  {"match", DecodeMatch},
                  {"redux", DecodeReduce},
                  {"elect", DecodeElect},
                  {"activemask", DecodeActiveMask}});
}

}  // namespace mydev::sim
