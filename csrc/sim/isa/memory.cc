// Loads, stores and asynchronous copies.
#include <atomic>
#include <cstring>

#include "csrc/sim/isa/address.h"

namespace mydev::sim {
namespace {

template <class T>
using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <class T, int kCount>
void Load(Warp& warp, const Step& step) {
  const Block::Addresses& from = warp.block->addresses[0];
  alignas(64) std::array<T, kLanes * kCount> gathered;
  const T* elements = reinterpret_cast<const T*>(from.host[0]);
  if (!from.contiguous) {
#pragma GCC unroll 32
    for (int lane = 0; lane < kLanes; ++lane)
      std::memcpy(&gathered[lane * kCount], from.host[lane], sizeof(T) * kCount);
    elements = gathered.data();
  }
  std::array<Bits<T>*, kCount> out;
  alignas(64) std::array<PerLane<Bits<T>>, kCount> partial;
  const LaneMask active = warp.active;
  for (int i = 0; i < kCount; ++i) out[i] = active == kAllLanes ? warp.At<Bits<T>>(step.slots[i]) : partial[i].data();
#pragma GCC ivdep
  for (int lane = 0; lane < kLanes; ++lane) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): ld.s8 extends the sign.
    for (int i = 0; i < kCount; ++i) out[i][lane] = static_cast<Bits<T>>(elements[lane * kCount + i]);
  }
  if (active == kAllLanes) return;
  for (int i = 0; i < kCount; ++i) BlendLanes(warp.At<Bits<T>>(step.slots[i]), out[i], active);
}

template <class T, int kCount>
void Store(Warp& warp, const Step& step) {
  const Block::Addresses& to = warp.block->addresses[0];
  alignas(64) std::array<T, kLanes * kCount> interleaved;
  const bool direct = to.contiguous && warp.active == kAllLanes;
  T* const elements = direct ? reinterpret_cast<T*>(to.host[0]) : interleaved.data();
  std::array<const Bits<T>*, kCount> in;
  for (int i = 0; i < kCount; ++i) in[i] = warp.At<Bits<T>>(step.slots[i]);
#pragma GCC ivdep
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < kCount; ++i) elements[lane * kCount + i] = static_cast<T>(in[i][lane]);
  }
  if (direct) return;
  for (const int lane : LanesOf(warp.active)) std::memcpy(to.host[lane], &elements[lane * kCount], sizeof(T) * kCount);
}

// Stores lane by lane, to tell the race detector which stores change nothing. `immediate` is the element size.
void StoreWatched(Warp& warp, const Step& step) {
  const size_t element_bytes = step.immediate;
  for (const int lane : LanesOf(warp.active)) {
    std::array<char, 16> value;
    for (size_t i = 0; i * element_bytes < step.bytes; ++i) {
      std::memcpy(&value[i * element_bytes], warp.At<char>(step.slots[i]) + lane * std::max<size_t>(element_bytes, 4),
                  element_bytes);
    }
    char* const host = warp.block->addresses[0].host[lane];
    const bool is_same = std::memcmp(host, value.data(), step.bytes) == 0;
    WatchResolved(warp, step, lane, is_same ? RaceDetector::Access::kRewrite : RaceDetector::Access::kWrite);
    std::memcpy(host, value.data(), step.bytes);
  }
}

// Most parameter loads name a fixed offset, which needs no check at run time.
template <class T, int kCount>
void LoadParameter(Warp& warp, const Step& step) {
  for (int i = 0; i < kCount; ++i) {
    T value;
    std::memcpy(&value, warp.block->launch->parameters.data() + step.immediate + i * sizeof(T), sizeof(T));
    SetLanes<Bits<T>>(warp, step.slots[i], [=](int /*lane*/) { return +value; });
  }
}

// Other blocks run on other host threads, so ordered accesses need the host's fence. They may also be a spin-wait.
void Synchronize(Warp& warp, const Step& /*step*/) {
  static std::atomic<uint32_t> fence;  // Unlike atomic_thread_fence, TSan understands this.
  fence.fetch_add(1);
  ++warp.polls;
}

struct Shape {
  Type type;
  int count;
  int bytes() const { return type.bytes * count; }
};

Shape TakeShape(Decoder& d) {
  const int count = 1 << (d.TakeOneOf({"v2", "v4"}) + 1);
  const Shape shape{d.TakeType(), count};
  d.Require(shape.bytes() >= 1 && shape.bytes() <= 16);
  return shape;
}

// Calls visit<T, kCount>(). T is signed only where loading it needs sign extension.
template <bool kExtends, class Visit>
Handler WithShape(Shape shape, Visit visit) {
  const auto with_count = [&]<class T>(T) {
    if (shape.count == 1) return visit.template operator()<T, 1>();
    if constexpr (sizeof(T) < 8) {
      if (shape.count == 4) return visit.template operator()<T, 4>();
    }
    return visit.template operator()<T, 2>();
  };
  if (shape.type.bytes >= 4) return shape.type.bytes == 8 ? with_count(uint64_t{}) : with_count(uint32_t{});
  if constexpr (kExtends) {
    if (shape.type.is_signed()) return shape.type.bytes == 2 ? with_count(int16_t{}) : with_count(int8_t{});
  }
  return shape.type.bytes == 2 ? with_count(uint16_t{}) : with_count(uint8_t{});
}

void DecodeLoad(Decoder& d) {
  const bool synchronizes = TakeOrdering(d).synchronizes || d.Take("cv");
  TakeCacheHints(d);
  d.Take("nc");
  const Address address = ReadAddress(d, d.operand(1), d.TakeSpace());
  const Shape shape = TakeShape(d);
  const std::span<const Operand> items = d.List(0, shape.count);
  std::array<Value, 4> values;
  for (int i = 0; i < shape.count; ++i) values[i] = d.Destination(items[i], shape.type);
  const std::span<const Value> results(values.data(), shape.count);

  if (address.space == Space::kParam && address.base.is_constant() && !d.operand(1).name.empty()) {
    const uint64_t offset = d.Find(d.operand(1).name).address + address.offset;
    if (offset > d.kernel().parameter_bytes || offset + shape.bytes() > d.kernel().parameter_bytes)
      d.Reject("the load is outside the kernel's parameters");
    d.Emit(WithShape<true>(shape,
                           []<class T, int kCount>() -> Handler {
                             if constexpr (kCount == 1 && sizeof(T) >= 4) return Vectorized<LoadParameter<T, kCount>>();
                             return LoadParameter<T, kCount>;
                           }),
           results, {})
        .immediate = offset;
  } else {
    const Access access = EmitResolve(d, address, shape.bytes(), {.reads = true});
    EmitWatch(d, shape.bytes(), access,
              synchronizes ? RaceDetector::Access::kOrderedRead : RaceDetector::Access::kRead);
    const Handler load = WithShape<true>(shape, []<class T, int kCount>() { return Vectorized<Load<T, kCount>>(); });
    EmitAccess(d, load, results, {}, shape.bytes(), access);
  }
  for (int i = 0; i < shape.count; ++i) d.Write(items[i], shape.type, values[i]);
  if (synchronizes) d.Emit(Synchronize, {}, {});
}

void DecodeStore(Decoder& d) {
  const Ordering ordering = TakeOrdering(d);
  TakeCacheHints(d);
  const Address address = ReadAddress(d, d.operand(0), d.TakeSpace());
  const Shape shape = TakeShape(d);
  std::array<Value, 4> values;
  for (int i = 0; i < shape.count; ++i) values[i] = d.Read(d.List(1, shape.count)[i], shape.type);
  const std::span<const Value> inputs(values.data(), shape.count);
  if (ordering.synchronizes) d.Emit(Synchronize, {}, {});
  EmitRelease(d, ordering);
  const Access access = EmitResolve(d, address, shape.bytes(), {.writes = true});
  if (ordering.synchronizes) EmitWatch(d, shape.bytes(), access, RaceDetector::Access::kOrderedWrite);
  if (IsWatched(d, access) && !ordering.synchronizes) {
    EmitAccess(d, StoreWatched, {}, inputs, shape.bytes(), access).immediate = shape.type.bytes;
  } else {
    d.Emit(WithShape<false>(shape, []<class T, int kCount>() { return Vectorized<Store<T, kCount>>(); }), {}, inputs);
  }
}

// The copy happens at once; strict mode sees to it that nobody looks before the wait. Lanes that copy everything have
// their source in the second address table, and the others fill up with zeros.
template <uint32_t kBytes>
void CopyAsync(Warp& warp, const Step& step) {
  const auto& [to, from] = warp.block->addresses;
  const uint32_t* const sizes = warp.At<uint32_t>(step.slots[1]);
  for (const int lane : LanesOf(warp.active)) {
    const uint32_t size = sizes[lane];
    if (size == kBytes) {
      std::memcpy(to.host[lane], from.host[lane], kBytes);
      continue;
    }
    if (size > kBytes)
      Fault(warp, step, lane, CUDA_ERROR_LAUNCH_FAILED,
            Concat("cp.async of ", kBytes, " bytes has a source size of ", size));
    std::memset(to.host[lane], 0, kBytes);
    const uint64_t address = warp.At<uint64_t>(step.slots[0])[lane] + step.immediate;
    if (size > 0) std::memcpy(to.host[lane], Translate(warp, step, lane, address, size, AccessOf(step)), size);
  }
}

void CommitGroup(Warp& warp, const Step& /*step*/) { warp.block->races.CommitAsyncGroup(warp); }
void WaitForGroups(Warp& warp, const Step& step) { warp.block->races.WaitForAsyncGroups(warp, step.immediate); }

void DecodeCopy(Decoder& d) {
  const bool bypasses_l1 = d.RequireOneOf({"ca", "cg"}) == 1;
  const size_t hint_operands = d.Take("L2::cache_hint") ? 1 : 0;
  TakeCacheHints(d);
  d.Require(d.TakeSpace() == Space::kShared && d.TakeSpace() == Space::kGlobal);
  const uint64_t bytes = d.operand(2).bits;
  if (bytes != 16 && (bypasses_l1 || (bytes != 4 && bytes != 8)))
    d.Reject("cp.async.ca copies 4, 8 or 16 bytes, and cp.async.cg 16");
  const auto width = static_cast<int>(bytes);

  Value size = d.Constant(bytes);
  const bool has_size = d.operand_count() > 3 + hint_operands;
  if (has_size) {
    d.BranchOnGuard();
    const Operand& given = d.operand(3);
    const bool is_flag = given.form == Operand::kName && d.Find(given.name).value.width == Width::kPredicate;
    size = is_flag ? d.Select(d.Read(given, kPred), d.Constant(0), size) : d.Read(given, kU32);
  }
  const Access target = EmitResolve(d, ReadAddress(d, d.operand(0), Space::kShared), width, {.writes = true});
  EmitWatch(d, width, target, RaceDetector::Access::kAsyncWrite);
  const Address source = ReadAddress(d, d.operand(1), Space::kGlobal);
  d.Require(source.base.width == Width::k64);
  if (has_size) d.SetGuard(d.Fast([](uint32_t a, uint32_t b) { return a == b; }, size, d.Constant(bytes)), false);
  const Access access = EmitResolve(d, source, width, {.reads = true, .table = 1});
  EmitWatch(d, width, access, RaceDetector::Access::kRead);
  if (has_size) d.ClearGuard();
  const Handler copy = std::array{CopyAsync<4>, CopyAsync<8>, CopyAsync<16>}[bytes / 8];
  EmitAccess(d, copy, {}, std::array{source.base, size}, width, access).immediate = source.offset;
}

void DecodeAsync(Decoder& d) {
  enum { kCommit, kWait, kWaitAll };
  d.Require(d.Take("async"));
  d.RequireTarget(80);
  const int operation = d.TakeOneOf({"commit_group", "wait_group", "wait_all"});
  if (operation < 0) return DecodeCopy(d);
  const uint64_t allowed_pending = operation == kWait ? d.operand(0).bits : 0;
  if (!d.kernel().strict) return;
  if (operation != kWait) d.Emit(CommitGroup, {}, {});
  if (operation != kCommit) d.Emit(WaitForGroups, {}, {}).immediate = allowed_pending;
}

void DecodeFence(Decoder& d) {
  const Ordering ordering = TakeOrdering(d);
  d.Take("gl");
  EmitRelease(d, {.releases = true, .leaves_block = ordering.leaves_block});
  d.Emit(Synchronize, {}, {});
}

// There are no caches, so hints about them do nothing.
void DecodePrefetch(Decoder& d) {
  d.TakeSpace();
  d.RequireOneOf({"L1", "L2", "L2::evict_last", "L2::evict_normal"});
}

void DecodeCreatePolicy(Decoder& d) {
  d.RequireTarget(80);
  d.Require(d.Take("fractional") && d.Take("b64"));
  while (d.TakeOneOf({"L2::evict_last", "L2::evict_normal", "L2::evict_first", "L2::evict_unchanged"}) >= 0) {
  }
  d.Write(0, kU64, d.Constant(0, Width::k64));
}

}  // namespace

void AddMemoryOpcodes(Opcodes& opcodes) {
  opcodes.insert({
      {"ld", DecodeLoad},
      {"ldu", DecodeLoad},
      {"st", DecodeStore},
      {"cp", DecodeAsync},
      {"fence", DecodeFence},
      {"membar", DecodeFence},
      {"prefetch", DecodePrefetch},
      {"prefetchu", DecodePrefetch},
      {"createpolicy", DecodeCreatePolicy},
  });
}

}  // namespace mydev::sim
