#include "csrc/sim/isa/address.h"

#include <algorithm>

#include "csrc/sim/exec/describe.h"
#include "csrc/sim/exec/global_races.h"
#include "csrc/sim/exec/heap.h"
#include "csrc/sim/isa/traffic.h"

namespace mydev::sim {
namespace {

bool Holds(const Window& window, uint64_t address, uint32_t bytes) {
  return bytes <= window.size && address - window.base <= window.size - bytes;
}

Window GlobalWindow(const Block& block, uint64_t address, bool writes) {
  if (address >= Heap::kBase) {
    const Allocation piece = block.environment.heap->Find(address);
    return {piece.base, piece.size, piece.host};
  }
  const Allocation* const found = block.environment.memory->Find(address);
  if (found == nullptr || (writes && found->kind == Allocation::kConstVariable)) return {};
  if (!found->on_host() && (block.environment.reachable_devices >> found->device & 1) == 0) return {};
  return {found->base, found->size, found->host, 0,
          found->kind == Allocation::kConstVariable ? Space::kConst : Space::kGlobal};
}

// The window that `address` would lie in; an empty one if there is none.
[[gnu::noinline]] Window FindWindow(const Warp& warp, uint64_t address, Access access) {
  const Block& block = *warp.block;
  Space space = access.space;
  uint64_t base = 0;
  if (space == Space::kGeneric && address - kSharedWindow < 3 * kWindowBytes) {
    base = address / kWindowBytes * kWindowBytes;
    space = std::array{Space::kShared, Space::kLocal, Space::kParam}[(base - kSharedWindow) / kWindowBytes];
  }
  const std::vector<char>& parameters = block.launch->parameters;
  switch (space) {
    case Space::kShared:
      if (const uint64_t rank = ((address - base) >> kClusterRankShift) - 1;
          rank < block.cluster.size() && block.cluster.size() > 1) {
        const Block& owner = block.cluster[rank];
        return {base + ((rank + 1) << kClusterRankShift), owner.live_warps > 0 ? owner.shared.size : 0,
                owner.shared.host, 0, space};
      }
      return {base, block.shared.size, block.shared.host, 0, space};
    case Space::kLocal:
      return {base, block.kernel->local_bytes, warp.local, block.kernel->local_bytes, space};
    case Space::kParam:
      return {base, access.writes ? 0 : parameters.size(), const_cast<char*>(parameters.data()), 0, space};
    default:
      return GlobalWindow(block, address, access.writes);
  }
}

void CountBytes(Block& block, const Window& window, Access access, uint64_t bytes) {
  if (window.space != Space::kGlobal) return;
  if (access.reads) block.counters[kGlobalBytesRead] += bytes;
  if (access.writes) block.counters[kGlobalBytesWritten] += bytes;
}

std::string DescribeMiss(const Block& block, const Window& window, uint64_t address) {
  if (window.space == Space::kShared && window.size != block.shared.size) return "that block of the cluster has exited";
  if (window.space == Space::kShared) return Concat("the block has ", window.size, " bytes of shared memory");
  if (window.space == Space::kLocal) return Concat("the thread has ", window.size, " bytes of local memory");
  if (window.space == Space::kParam)
    return Concat("the kernel has ", block.launch->parameters.size(), " bytes of read-only parameters");
  if (address - Heap::kBase < Heap::kBase) return "it is in nothing that malloc has given and free has not taken back";
  const Allocation* const found = block.environment.memory->Find(address);
  std::string_view reason;
  if (found != nullptr && window.size == 0)
    reason = found->kind == Allocation::kConstVariable ? ", which is constant" : ", with no peer access";
  return Concat(block.environment.memory->DescribeNearest(address), reason,
                DescribeArgument(*block.launch, *block.environment.memory, address, "; "));
}

char* CheckAndCount(Warp& warp, const Step& step, int lane, uint64_t address, uint32_t bytes, Access access) {
  Block& block = *warp.block;
  const Window window = FindWindow(warp, address, access);
  const auto describe = [&] {
    return Concat(access.writes ? "write" : "read", " of ", bytes, " bytes at ", Hex(address));
  };
  if (address % step.bytes != 0) {
    Fault(warp, step, lane, CUDA_ERROR_MISALIGNED_ADDRESS,
          Concat("misaligned ", describe(), DescribeArgument(*block.launch, *block.environment.memory, address, ", ")));
  }
  if (!Holds(window, address, bytes)) {
    Fault(warp, step, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
          Concat("out-of-bounds ", describe(), " (", DescribeMiss(block, window, address), ")"));
  }
  CountBytes(block, window, access, bytes);
  return window.host + (address - window.base) + uint64_t{window.lane_stride} * lane;
}

bool IsGlobal(uint64_t address, Access access) {
  const bool in_other_window = address >= kSharedWindow && address < kDeviceAddressBase;
  return access.space == Space::kGlobal || (access.space == Space::kGeneric && !in_other_window);
}

// Only in a watched launch, once the addresses are resolved.
template <class T>
[[gnu::noinline]] void Observe(Warp& warp, const Step& step) {
  const Access access = AccessOf(step);
  Block::Addresses& out = warp.block->addresses[access.table];
  for (const int lane : LanesOf(warp.active)) {
    const uint64_t address = static_cast<T>(warp.At<T>(step.slots[0])[lane] + step.immediate);
    out.global[lane] = IsGlobal(address, access) ? address : 0;
  }
  CountTransactions(warp, step);
}

template <class T>
[[gnu::noinline]] void ResolveOneByOne(Warp& warp, const Step& step) {
  const Access access = AccessOf(step);
  Block::Addresses& out = warp.block->addresses[access.table];
  out.host.fill(reinterpret_cast<char*>(warp.block->scratch.data()));
  out.contiguous = false;
  for (const int lane : LanesOf(warp.active)) {
    out.host[lane] = CheckAndCount(warp, step, lane, static_cast<T>(warp.At<T>(step.slots[0])[lane] + step.immediate),
                                   step.bytes, access);
  }
  if (warp.block->environment.is_watched()) Observe<T>(warp, step);
}

// The usual case is that all lanes are aligned and within one window, which a few vector operations can check.
template <class T>
void Resolve(Warp& warp, const Step& step) {
  Block& block = *warp.block;
  const Access access = AccessOf(step);
  const LaneMask active = warp.active;
  const T* const addresses = warp.At<T>(step.slots[0]);
  const auto immediate = static_cast<T>(step.immediate);
  const T first = addresses[*LanesOf(active)] + immediate;
  const T bytes = step.bytes;

  Window found;
  const Window* window = &found;
  if (access.space == Space::kShared) {
    window = &block.shared;
  } else if (access.space == Space::kGlobal) {
    Window& recent =
        block.recent_windows[reinterpret_cast<uintptr_t>(&step) / sizeof(Step) % block.recent_windows.size()];
    if (!Holds(recent, first, bytes) || recent.space == Space::kConst) recent = FindWindow(warp, first, access);
    window = &recent;
  } else {
    found = FindWindow(warp, first, access);
  }
  if (!Holds(*window, first, bytes) || (sizeof(T) == 4 && window->base > UINT32_MAX))
    return ResolveOneByOne<T>(warp, step);

  const auto base = static_cast<T>(window->base);
  const auto last_offset = static_cast<T>(window->size - bytes);
  const auto host = reinterpret_cast<uintptr_t>(window->host);
  Block::Addresses& out = block.addresses[access.table];
  auto* const hosts = reinterpret_cast<uintptr_t*>(out.host.data());
  T wrong = 0;
  T scattered = 0;
  T expected = first;
#pragma GCC ivdep
  for (int lane = 0; lane < kLanes; ++lane) {
    const T given = addresses[lane] + immediate;
    const T address = (active & kLaneBits[lane]) != 0 ? given : first;
    const T offset = address - base;
    wrong |= (address & (bytes - 1)) | (offset > last_offset ? 1 : 0);
    scattered |= address ^ expected;
    expected += bytes;
    hosts[lane] = host + offset;
  }
  if (wrong != 0) return ResolveOneByOne<T>(warp, step);
  out.contiguous = scattered == 0 && window->lane_stride == 0;
  if (const uint64_t stride = window->lane_stride; stride != 0) {
    for (int lane = 0; lane < kLanes; ++lane) hosts[lane] += lane * stride;
  }
  CountBytes(block, *window, access, std::popcount(active) * bytes);
  if (block.environment.is_watched()) [[unlikely]]
    Observe<T>(warp, step);
}

void WatchLanes(Warp& warp, const Step& step) {
  const auto access = static_cast<RaceDetector::Access>(step.immediate);
  if (access == RaceDetector::Access::kOrderedRead) warp.block->races.OnOrderedRead(warp);
  for (const int lane : LanesOf(warp.active)) WatchResolved(warp, step, lane, access);
}

void Release(Warp& warp, const Step& step) {
  warp.block->races.OnFence(warp);
  if (step.mode != 0) warp.block->environment.global_races->Release(*warp.block);
}

}  // namespace

Ordering TakeOrdering(Decoder& d) {
  enum { kCluster, kBlock };
  constexpr int kFirstThatReleases = 3;
  d.Take("weak");
  d.Take("mmio");
  const int scope = d.TakeOneOf({"cluster", "cta", "gpu", "sys"});
  if (scope == kCluster) d.RequireTarget(90);
  const int order = d.TakeOneOf({"volatile", "relaxed", "acquire", "release", "acq_rel", "sc"});
  return {order >= 0, order >= kFirstThatReleases, scope != kBlock};
}

void EmitRelease(Decoder& d, Ordering ordering) {
  if (d.kernel().strict && ordering.releases) d.Emit(Release, {}, {}).mode = ordering.leaves_block ? 1 : 0;
}

void TakeCacheHints(Decoder& d) {
  d.TakeOneOf({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  d.TakeOneOf({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last", "L1::no_allocate"});
  if (d.TakeOneOf({"L2::256B", "L2::128B", "L2::64B"}) == 0) d.RequireTarget(80);
  if (d.Take("L2::cache_hint")) d.RequireTarget(80);
}

Address ReadAddress(Decoder& d, const Operand& operand, Space space) {
  if (operand.form != Operand::kAddress || !operand.items.empty()) d.Reject("expected an [address]");
  if (operand.name.empty()) return {d.Constant(0, Width::k64), operand.bits, space};
  const Symbol& symbol = d.Find(operand.name);
  // The parameters of called functions live in local memory.
  if (space == Space::kParam && (d.in_called_function() || symbol.space == Space::kLocal)) space = Space::kLocal;
  if (symbol.kind == Symbol::kRegister && symbol.value.width != Width::kPredicate) {
    const bool is_narrowed = space == Space::kShared && symbol.value.width == Width::k64;
    return {is_narrowed ? d.Resize(symbol.value, kU32, Width::k32) : symbol.value, operand.bits, space};
  }
  if (space != Space::kGeneric && space != symbol.space) d.Reject("'", operand.name, "' is in another state space");
  return {d.AddressOf(symbol, symbol.space == Space::kShared ? Width::k32 : Width::k64), operand.bits, symbol.space};
}

Step& EmitAccess(Decoder& d, Handler handler, std::span<const Value> results, std::span<const Value> inputs, int bytes,
                 Access access) {
  Step& step = d.Emit(handler, results, inputs);
  step.bytes = bytes;
  step.mode = std::bit_cast<uint8_t>(access);
  return step;
}

bool IsWatched(Decoder& d, Access access) {
  return d.kernel().strict &&
         (access.space == Space::kShared || access.space == Space::kGlobal || access.space == Space::kGeneric);
}

void EmitWatch(Decoder& d, int bytes, Access access, RaceDetector::Access kind) {
  if (IsWatched(d, access)) EmitAccess(d, WatchLanes, {}, {}, bytes, access).immediate = static_cast<uint64_t>(kind);
}

Access EmitResolve(Decoder& d, const Address& address, int bytes, Access access) {
  d.Require(bytes >= 1 && bytes <= 16);
  access.space = address.space;
  const Handler resolve =
      address.base.width == Width::k64 ? Vectorized<Resolve<uint64_t>>() : Vectorized<Resolve<uint32_t>>();
  EmitAccess(d, resolve, {}, {&address.base, 1}, bytes, access).immediate = address.offset;
  if (IsWatched(d, access) && access.space != Space::kGlobal)
    d.kernel().smallest_shared_access = std::min<uint32_t>(d.kernel().smallest_shared_access, bytes);
  return access;
}

char* Translate(Warp& warp, const Step& step, int lane, uint64_t address, uint32_t bytes, Access access) {
  char* const host = CheckAndCount(warp, step, lane, address, bytes, access);
  const Environment& environment = warp.block->environment;
  if (!environment.is_watched() || !IsGlobal(address, access)) return host;
  CountRange(*warp.block, step, address, bytes, access);
  if (environment.global_races != nullptr) {
    using enum RaceDetector::Access;
    const RaceDetector::Access writing = access.reads ? kAccumulate : kWrite;
    environment.global_races->Check(warp, step, lane, address, bytes, access.writes ? writing : kRead);
  }
  return host;
}

void Watch(Warp& warp, const Step& step, int lane, const char* host, RaceDetector::Access access) {
  using enum RaceDetector::Access;
  Block& block = *warp.block;
  const uint64_t offset = SharedOffset(block, host);
  if (offset >= block.shared.size || access == kOrderedRead || access == kOrderedWrite) return;
  block.races.Check(warp, step, lane, offset, step.bytes, access == kAccumulate ? kAtomic : access);
}

void WatchResolved(Warp& warp, const Step& step, int lane, RaceDetector::Access access) {
  const Block::Addresses& resolved = warp.block->addresses[AccessOf(step).table];
  if (resolved.global[lane] == 0) return Watch(warp, step, lane, resolved.host[lane], access);
  if (access == RaceDetector::Access::kRead)
    warp.block->races.CheckGlobalRead(warp, step, lane, resolved.global[lane], step.bytes);
  warp.block->environment.global_races->Check(warp, step, lane, resolved.global[lane], step.bytes, access);
}

}  // namespace mydev::sim
