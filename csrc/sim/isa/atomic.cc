// atom and red. Blocks run on several host threads, so each update is a compare-and-swap loop.
#include <algorithm>
#include <atomic>

#include "csrc/sim/isa/address.h"
#include "csrc/sim/isa/integer.h"
#include "csrc/sim/isa/small_float.h"

namespace mydev::sim {
namespace {

// Update is (old, b, c) -> new. `immediate` is the element's offset within a vector.
template <class T, class Update>
void Atomic(Warp& warp, const Step& step) {
  const LaneReader<T> b(warp, step.slots[1]);
  const LaneReader<T> c(warp, step.slots[2]);
  for (const int lane : LanesOf(warp.active)) {
    const std::atomic_ref<T> target(*reinterpret_cast<T*>(warp.block->addresses[0].host[lane] + step.immediate));
    T old = target.load(std::memory_order_relaxed);
    while (!target.compare_exchange_weak(old, Update()(old, b[lane], c[lane]))) {
    }
    warp.At<Stored<T>>(step.slots[0])[lane] = old;
  }
  warp.polls += step.mode;
}

template <class T, class Update>
Handler Make(Update /*update*/) {
  return Atomic<T, Update>;
}

enum Operation : uint8_t {
  kAdd,
  kMin,
  kMax,
  kBitAnd,
  kBitOr,
  kBitXor,
  kExchange,
  kCompareAndSwap,
  kIncrement,
  kDecrement
};

template <class T>
Handler BitsUpdate(Operation operation) {
  switch (operation) {
    case kAdd:
      return Make<T>([](T old, T b, T) -> T { return old + b; });
    case kBitAnd:
      return Make<T>([](T old, T b, T) -> T { return old & b; });
    case kBitOr:
      return Make<T>([](T old, T b, T) -> T { return old | b; });
    case kBitXor:
      return Make<T>([](T old, T b, T) -> T { return old ^ b; });
    case kExchange:
      return Make<T>([](T, T b, T) { return b; });
    case kIncrement:
      return Make<T>([](T old, T b, T) -> T { return old >= b ? 0 : old + 1; });
    case kDecrement:
      return Make<T>([](T old, T b, T) -> T { return old == 0 || old > b ? b : old - 1; });
    default:
      return Make<T>([](T old, T b, T c) { return old == b ? c : old; });
  }
}

template <float (*kWiden)(uint32_t), uint32_t (*kNarrow)(float)>
Handler HalfSum(bool packed) {
  if (!packed)
    return Make<uint16_t>(
        [](uint16_t old, uint16_t b, uint16_t) -> uint16_t { return kNarrow(kWiden(old) + kWiden(b)); });
  return Make<uint32_t>([](uint32_t old, uint32_t b, uint32_t) {
    return kNarrow(kWiden(old) + kWiden(b)) | kNarrow(kWiden(old >> 16) + kWiden(b >> 16)) << 16;
  });
}

Handler PickUpdate(Decoder& d, Operation operation, Type type, Space space) {
  if (type.is_integer()) {
    d.Require(type.bytes >= 4 || (type.bytes == 2 && operation == kCompareAndSwap));
    if (type.bytes == 2) return Make<uint16_t>([](uint16_t old, uint16_t b, uint16_t c) { return old == b ? c : old; });
    if (operation != kMin && operation != kMax)
      return WithBits(type, [&]<class T>(T) { return BitsUpdate<T>(operation); });
    return WithInteger(type, [&]<class T>(T) {
      return operation == kMin ? Make<T>([](T old, T b, T) { return std::min(old, b); })
                               : Make<T>([](T old, T b, T) { return std::max(old, b); });
    });
  }
  d.Require(operation == kAdd);
  if (type == kF64) return Make<double>([](double old, double b, double) { return old + b; });
  if (type == kF32) {
    if (space == Space::kShared) return Make<float>([](float old, float b, float) { return old + b; });
    return Make<float>(
        [](float old, float b, float) { return FlushSubnormal(FlushSubnormal(old) + FlushSubnormal(b)); });
  }
  d.Require(type.is_16_bit_float() && d.Take("noftz"));
  if (type.kind == Type::kHalf) return HalfSum<HalfToFloat, FloatToHalf>(type.packed);
  d.RequireTarget(90);
  return HalfSum<BfloatToFloat, FloatToBfloat>(type.packed);
}

// A compare-and-swap loop starts with a plain load, and may swap a whole word for the sake of one byte.
RaceDetector::Access WatchedAs(Operation operation) {
  if (operation == kCompareAndSwap) return RaceDetector::Access::kOrderedWrite;
  const bool sums = operation == kAdd || operation == kIncrement || operation == kDecrement;
  return sums ? RaceDetector::Access::kAccumulate : RaceDetector::Access::kAtomic;
}

template <bool kReturnsOld>
void DecodeAtomic(Decoder& d) {
  constexpr int kAddress = kReturnsOld ? 1 : 0;
  const Ordering ordering = TakeOrdering(d);
  TakeCacheHints(d);
  const Address address = ReadAddress(d, d.operand(kAddress), d.TakeSpace());
  const auto operation =
      static_cast<Operation>(d.RequireOneOf({"add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"}));
  const int count = 1 << (d.TakeOneOf({"v2", "v4", "v8"}) + 1);
  if (count > 1) d.RequireTarget(90);
  const Type type = d.TakeType();
  const Handler update = PickUpdate(d, operation, type, address.space);

  const Access access = EmitResolve(d, address, type.bytes * count, {.reads = true, .writes = true});
  if (kReturnsOld) EmitWatch(d, type.bytes * count, access, RaceDetector::Access::kOrderedRead);
  EmitRelease(d, ordering);
  EmitWatch(d, type.bytes * count, access, WatchedAs(operation));
  for (int i = 0; i < count; ++i) {
    const Value b = d.Read(d.List(kAddress + 1, count)[i], type);
    const Value c = operation == kCompareAndSwap ? d.Read(kAddress + 2, type) : b;
    const Value old = d.Compute(update, WidthOf(type), {b, c});
    d.last_step().immediate = uint64_t{type.bytes} * i;
    d.last_step().mode = kReturnsOld ? 1 : 0;
    if (kReturnsOld) d.Write(d.List(0, count)[i], type, old);
  }
}

}  // namespace

void AddAtomicOpcodes(Opcodes& opcodes) {
  opcodes.insert({{"atom", DecodeAtomic<true>}, {"red", DecodeAtomic<false>}});
}

}  // namespace mydev::sim
