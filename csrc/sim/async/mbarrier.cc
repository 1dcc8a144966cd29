#include "csrc/sim/async/mbarrier.h"

#include <cstdlib>

#include "csrc/sim/exec/global_races.h"

namespace mydev::sim {
namespace {

using State = Mbarrier::State;

constexpr int64_t kMaxCount = (1 << 20) - 1;

// The slots are the result if there is one, the address and a number.
template <int kResults = 0, class Visit>
void ForEachMbarrier(Warp& warp, const Step& step, Visit visit) {
  for (const int lane : LanesOf(warp.active)) {
    Mbarrier barrier(warp, step, lane, warp.At<uint64_t>(step.slots[kResults])[lane]);
    visit(barrier, lane, int64_t{warp.At<uint32_t>(step.slots[kResults + 1])[lane]});
  }
}

void Initialize(Warp& warp, const Step& step) {
  for (const int lane : LanesOf(warp.active)) {
    const int64_t count = warp.At<uint32_t>(step.slots[1])[lane];
    if (count < 1 || count > kMaxCount)
      Fault(warp, step, lane, CUDA_ERROR_LAUNCH_FAILED,
            Concat("an mbarrier's count is ", count, ", not 1 to ", kMaxCount));
    const uint64_t address = warp.At<uint64_t>(step.slots[0])[lane];
    *reinterpret_cast<State*>(LocateShared(warp, step, lane, address, sizeof(State), sizeof(State)).host()) = {count,
                                                                                                               count};
  }
}

// Several threads may invalidate the same one.
void Invalidate(Warp& warp, const Step& step) {
  for (const int lane : LanesOf(warp.active)) {
    const uint64_t address = warp.At<uint64_t>(step.slots[0])[lane];
    *reinterpret_cast<State*>(LocateShared(warp, step, lane, address, sizeof(State), sizeof(State)).host()) = {};
  }
}

template <int kSign>
void AddBytes(Warp& warp, const Step& step) {
  ForEachMbarrier(warp, step, [](Mbarrier& barrier, int /*lane*/, int64_t bytes) { barrier.Add(0, kSign * bytes); });
}

enum ArrivalFlag : uint8_t { kDrops = 1, kExpectsBytes = 2, kMustNotComplete = 4 };

void ArriveAtMbarrier(Warp& warp, const Step& step) {
  ForEachMbarrier<1>(warp, step, [&](Mbarrier& barrier, int lane, int64_t number) {
    const State before = barrier.state();
    const bool expects_bytes = (step.immediate & kExpectsBytes) != 0;
    const int64_t count = expects_bytes ? 1 : number;
    if ((step.immediate & kDrops) != 0) barrier.state().expected = before.expected - count;
    barrier.Release();
    barrier.Add(-count, expects_bytes ? number : 0);
    if ((step.immediate & kMustNotComplete) != 0 && barrier.state().phase != before.phase)
      barrier.Refuse("is completed by an arrival with .noComplete");
    warp.At<State>(step.slots[0])[lane] = before;
  });
}

// The thread's copies are already done, so the number is the net count of arrivals.
void ArriveAfterCopies(Warp& warp, const Step& step) {
  ForEachMbarrier(warp, step, [&](Mbarrier& barrier, int lane, int64_t count) {
    if (warp.block->kernel->strict) warp.block->races.SignalAsyncWrites(warp.Thread(lane), barrier.place().offset);
    barrier.Release();
    barrier.Add(-count, 0);
  });
}

// The number is the parity of the phase that is awaited.
void PollMbarrier(Warp& warp, const Step& step) {
  const uint64_t* const addresses = warp.At<uint64_t>(step.slots[1]);
  const uint32_t* const parities = warp.At<uint32_t>(step.slots[2]);
  LaneMask complete = 0;
  for (LaneMask left = warp.active; left != 0;) {
    const int first = *LanesOf(left);
    LaneMask alike = 0;
    for (const int lane : LanesOf(left))
      alike |= addresses[lane] == addresses[first] && parities[lane] == parities[first] ? LaneBit(lane) : 0;
    left &= ~alike;
    Mbarrier barrier(warp, step, first, addresses[first]);
    if (barrier.place().block != warp.block) barrier.Refuse("is in another block, where no thread can wait for it");
    if (barrier.state().phase == parities[first] % 2) {
      warp.FailWait(step, first);
    } else {
      barrier.Acquire();
      complete |= alike;
    }
  }
  SetLanes<bool>(warp, step.slots[0], [=](int lane) { return (complete & kLaneBits[lane]) != 0; });
}

Value ReadMbarrierAddress(Decoder& d, size_t index) {
  d.RequireTarget(80);
  d.Require(d.Take("b64"));
  const Space space = d.TakeSpace();
  d.Require(space == Space::kShared || space == Space::kGeneric);
  return ReadGenericAddress(d, d.operand(index), space);
}

void TakeMbarrierOrdering(Decoder& d, std::string_view order) {
  if (d.TakeOneOf({"relaxed", order}) == 0) d.RequireTarget(90);
  if (d.TakeOneOf({"cluster", "cta"}) == 0) d.RequireTarget(90);
}

void EmitOnMbarrier(Decoder& d, Handler handler, Value address, Value number) {
  EmitAccess(d, handler, {}, std::array{address, number}, sizeof(State), {});
}

void DecodeInitialize(Decoder& d) { EmitOnMbarrier(d, Initialize, ReadMbarrierAddress(d, 0), d.Read(1, kU32)); }
void DecodeInvalidate(Decoder& d) { EmitOnMbarrier(d, Invalidate, ReadMbarrierAddress(d, 0), d.Constant(0)); }

template <int kSign>
void DecodeBytes(Decoder& d) {
  d.RequireTarget(90);
  TakeMbarrierOrdering(d, "relaxed");
  EmitOnMbarrier(d, AddBytes<kSign>, ReadMbarrierAddress(d, 0), d.Read(1, kU32));
}

template <int kFlags>
void DecodeArrive(Decoder& d) {
  int flags = kFlags;
  if (const int variant = d.TakeOneOf({"expect_tx", "noComplete"}); variant >= 0)
    flags |= variant == 0 ? kExpectsBytes : kMustNotComplete;
  const bool has_number = flags != kFlags || d.operand_count() > 2;
  if (has_number && (flags & kMustNotComplete) == 0) d.RequireTarget(90);
  TakeMbarrierOrdering(d, "release");
  const std::array inputs = {ReadMbarrierAddress(d, 1), has_number ? d.Read(2, kU32) : d.Constant(1)};
  const Value state = d.Temporary(Width::k64);
  EmitAccess(d, ArriveAtMbarrier, {&state, 1}, inputs, sizeof(State), {}).immediate = flags;
  d.Write(0, kU64, state);
}

void DecodeArriveAfterCopies(Decoder& d) {
  EmitOnMbarrier(d, ArriveAfterCopies, ReadMbarrierAddress(d, 0), d.Constant(d.Take("noinc") ? 1 : 0));
}

// try_wait may give up at any time, so it is test_wait here.
template <int kTarget>
void DecodePoll(Decoder& d) {
  d.RequireTarget(kTarget);
  TakeMbarrierOrdering(d, "acquire");
  const Value parity =
      d.Take("parity")
          ? d.Read(2, kU32)
          : d.Map([](uint64_t state) -> uint32_t { return std::bit_cast<State>(state).phase; }, d.Read(2, kU64));
  const Value complete = d.Temporary(Width::kPredicate);
  EmitAccess(d, PollMbarrier, {&complete, 1}, std::array{ReadMbarrierAddress(d, 1), parity}, sizeof(State), {});
  d.Write(0, kPred, complete);
}

void DecodePendingCount(Decoder& d) {
  d.RequireTarget(80);
  d.Require(d.Take("b64"));
  d.Write(0, kU32,
          d.Map([](uint64_t state) -> uint32_t { return std::bit_cast<State>(state).pending; }, d.Read(1, kU64)));
}

}  // namespace

Mbarrier::Mbarrier(Warp& warp, const Step& step, int lane, uint64_t address)
    : warp_(warp),
      step_(step),
      lane_(lane),
      place_(LocateShared(warp, step, lane, address, sizeof(State), sizeof(State))) {
  // Neither zeros nor strict mode's fill pass.
  if (state().expected < 0 || state().pending < 0 || std::bit_cast<uint64_t>(state()) == 0)
    Refuse("is not initialized");
}

void Mbarrier::Add(int64_t arrivals, int64_t bytes) {
  State& now = state();
  if (now.pending + arrivals < 0)
    Refuse(Concat("gets ", -arrivals, " arrivals when ", int64_t{now.pending}, " are pending"));
  if (std::abs(now.bytes + bytes) > kMaxCount) Refuse(Concat("counts more than ", kMaxCount, " bytes"));
  now.pending = now.pending + arrivals;
  now.bytes = now.bytes + bytes;
  place_.block->barrier_changed = true;
  if (now.pending != 0 || now.bytes != 0) return;
  now.phase = now.phase ^ 1U;
  // With no arrival to expect, the count only has to keep the state from looking uninitialized.
  now.pending = now.expected == 0 ? kMaxCount : now.expected;
  if (warp_.block->kernel->strict) clocks().Complete(agent());
}

void Mbarrier::Release() {
  if (!warp_.block->kernel->strict) return;
  if (place_.block == warp_.block) return clocks().Release(warp_.index, agent());
  clocks().ReleaseAll(agent());
  warp_.block->environment.global_races->Release(*warp_.block);
}

void Mbarrier::Acquire() {
  if (!warp_.block->kernel->strict) return;
  clocks().Acquire(warp_.index, agent());
  if (warp_.block->cluster.size() > 1) warp_.block->environment.global_races->AcquireAll(*warp_.block);
}

void Mbarrier::Refuse(const std::string& what) const {
  Fault(warp_, step_, lane_, CUDA_ERROR_LAUNCH_FAILED,
        Concat("the mbarrier at shared address ", place_.offset, " ", what));
}

void AddMbarrierOpcodes(Opcodes& opcodes) {
  opcodes.insert({
      {"mbarrier.init", DecodeInitialize},
      {"mbarrier.inval", DecodeInvalidate},
      {"mbarrier.expect_tx", DecodeBytes<1>},
      {"mbarrier.complete_tx", DecodeBytes<-1>},
      {"mbarrier.arrive", DecodeArrive<0>},
      {"mbarrier.arrive_drop", DecodeArrive<kDrops>},
      {"mbarrier.test_wait", DecodePoll<80>},
      {"mbarrier.try_wait", DecodePoll<90>},
      {"mbarrier.pending_count", DecodePendingCount},
      {"cp.async.mbarrier.arrive", DecodeArriveAfterCopies},
  });
}

}  // namespace mydev::sim
