// mov, and conversions between address spaces.
#include "csrc/sim/isa/float.h"

namespace mydev::sim {
namespace {

Type ElementType(Decoder& d, Type whole, size_t count) {
  d.Require((count == 1 || count == 2 || count == 4) && whole.bytes >= count);
  return {Type::kBits, static_cast<uint8_t>(whole.bytes / count)};
}

void Pack(Decoder& d, Type type, const std::vector<Operand>& items) {
  const Type element = ElementType(d, type, items.size());
  const auto pair = [&](int first) {
    return PackPair(d, d.Read(items[first], element), d.Read(items[first + 1], element), element.bits());
  };
  const Value low = items.size() == 1 ? d.Read(items[0], element) : pair(0);
  d.Write(0, type, items.size() == 4 ? PackPair(d, low, pair(2), 2 * element.bits()) : low);
}

void Unpack(Decoder& d, Type type, const std::vector<Operand>& items) {
  const Type element = ElementType(d, type, items.size());
  const Value whole = d.Read(1, type);
  for (size_t i = 0; i < items.size(); ++i) {
    if (items[i].name == "_") continue;
    const Value shift = d.Constant(i * element.bits(), whole.width);
    Value part = whole;
    if (whole.width == Width::k32) {
      part = d.Fast([](uint32_t x, uint32_t n) { return x >> (n % 32); }, whole, shift);
    } else if (items.size() > 1) {
      part = d.Fast([](uint64_t x, uint64_t n) { return static_cast<uint32_t>(x >> (n % 64)); }, whole, shift);
    }
    d.Write(items[i], element, part);
  }
}

void DecodeMove(Decoder& d) {
  const Type type = d.TakeType();
  if (d.operand(0).form == Operand::kList) {
    Unpack(d, type, d.operand(0).items);
  } else if (d.operand(1).form == Operand::kList) {
    Pack(d, type, d.operand(1).items);
  } else {
    d.Write(0, type, d.Read(1, type));
  }
}

// Zero for the spaces whose addresses are generic already.
uint64_t WindowOf(Decoder& d, Space space) {
  d.Require(space != Space::kGeneric);
  if (space == Space::kShared) return kSharedWindow;
  if (space == Space::kParam) return d.in_called_function() ? kLocalWindow : kParamWindow;
  return space == Space::kLocal ? kLocalWindow : 0;
}

void DecodeConvertAddress(Decoder& d) {
  const uint64_t window = WindowOf(d, d.TakeSpace());
  const uint64_t offset = d.Take("to") ? 0 - window : window;
  d.Require(d.Take("u64"));
  const Value address = d.Read(1, kU64);
  d.Write(0, kU64,
          offset == 0 ? address
                      : d.Fast([](uint64_t a, uint64_t b) { return a + b; }, address, d.Constant(offset, Width::k64)));
}

void IsInOwnShared(Warp& warp, const Step& step) {
  const LaneReader<uint64_t> addresses(warp, step.slots[1]);
  SetLanes<bool>(warp, step.slots[0], [&, own = warp.block->shared.base >> kClusterRankShift](int lane) {
    const uint64_t tag = (addresses[lane] - kSharedWindow) >> kClusterRankShift;
    return tag == 0 || tag == own;
  });
}

void DecodeIsInSpace(Decoder& d) {
  if (d.TakeOneOf({"shared", "shared::cta"}) >= 0)
    return d.Write(0, kPred, d.Compute(IsInOwnShared, Width::kPredicate, {d.Read(1, kU64)}));
  const Space space = d.TakeSpace();
  const uint64_t window = WindowOf(d, space);
  d.Require(space != Space::kConst);
  const auto within = [&](uint64_t base, uint64_t size) {
    return d.Map([](uint64_t a, uint64_t first, uint64_t bytes) { return a - first < bytes; }, d.Read(1, kU64),
                 d.Constant(base, Width::k64), d.Constant(size, Width::k64));
  };
  d.Write(0, kPred,
          window != 0 ? within(window, kWindowBytes) : d.Not(within(kSharedWindow, kParamWindow - kSharedWindow)));
}

}  // namespace

void AddMoveOpcodes(Opcodes& opcodes) {
  opcodes.insert({{"mov", DecodeMove}, {"cvta", DecodeConvertAddress}, {"isspacep", DecodeIsInSpace}});
}

}  // namespace mydev::sim
