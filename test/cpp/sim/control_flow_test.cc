// Divergence, warp operations, barriers and blocks on several host threads.
#include <functional>

#include "test/cpp/sim/harness.h"

namespace mydev::sim {
namespace {

IN_BOTH_MODES(ControlFlow);

// `body` leaves its answer in %r0.
void ExpectForEachThread(const std::string& body, const std::function<uint32_t(uint32_t)>& expected,
                         unsigned threads = 32) {
  const auto words = RunBody(body + "st.global.u32 [%mine], %r0;", {.threads = threads});
  for (uint32_t t = 0; t < threads; ++t) ASSERT_EQ(words[t], expected(t)) << "thread " << t << " of " << body;
}

TEST_P(ControlFlow, LanesReconvergeAfterAColdBlockPlacedPastTheExit) {
  const auto words = RunBody(R"(setp.lt.u32 %p0, %t, 5; @%p0 bra COLD;
    JOIN: activemask.b32 %r0; st.global.u32 [%mine], %r0; ret;
    COLD: add.u32 %r1, %t, 1; bra JOIN;)");
  EXPECT_THAT(words, testing::Each(0xffffffff));
}

TEST_P(ControlFlow, LanesReconvergeAfterALoopWhoseExitComesFirstInTheText) {
  const auto words = RunBody(R"(mov.u32 %r1, 0; bra LOOP;
    DONE: activemask.b32 %r0; st.global.u32 [%mine], %r0; ret;
    LOOP: setp.ge.u32 %p0, %r1, %t; @%p0 bra DONE; add.u32 %r1, %r1, 1; bra LOOP;)");
  EXPECT_THAT(words, testing::Each(0xffffffff));
}

TEST_P(ControlFlow, ShufflesInDifferentBranchesMeet) {
  ExpectForEachThread(R"(setp.lt.u32 %p0, %t, 16; @%p0 bra LOW;
    add.u32 %r1, %t, 100; shfl.sync.bfly.b32 %r0, %r1, 16, 31, -1; bra DONE;
    LOW: shfl.sync.bfly.b32 %r0, %t, 16, 31, -1; DONE:)",
                      [](uint32_t t) { return t < 16 ? t + 116 : t - 16; });
}

TEST_P(ControlFlow, ShufflesStayWithinTheirSegment) {
  ExpectForEachThread("shfl.sync.up.b32 %r0, %t, 3, 0x1800, -1;", [](uint32_t t) { return t % 8 < 3 ? t : t - 3; });
  ExpectForEachThread("shfl.sync.down.b32 %r0|%p0, %t, 3, 0x181f, -1; @!%p0 mov.u32 %r0, 99;",
                      [](uint32_t t) { return t % 8 < 5 ? t + 3 : 99; });
  ExpectForEachThread("shfl.sync.idx.b32 %r0, %t, 9, 0x181f, -1;", [](uint32_t t) { return t / 8 * 8 + 1; });
}

TEST_P(ControlFlow, VotesMatchesAndReductionsCoverTheLiveMembers) {
  const std::string tiles = "and.b32 %r1, %t, 16; shl.b32 %r1, 0xffff, %r1; setp.lt.u32 %p0, %t, 18;";
  ExpectForEachThread(tiles + "vote.sync.ballot.b32 %r0, !%p0, -1;", [](uint32_t) { return 0xc0000; }, 20);
  ExpectForEachThread(tiles + "vote.sync.all.pred %p1, %p0, %r1; selp.u32 %r0, 1, 0, %p1;",
                      [](uint32_t t) { return t < 16; });
  ExpectForEachThread(tiles + "redux.sync.add.u32 %r0, %t, %r1;", [](uint32_t t) { return t < 16 ? 120 : 70; }, 20);
  ExpectForEachThread("and.b32 %r1, %t, 1; mov.b64 %rd0, {7, %r1}; match.any.sync.b64 %r0, %rd0, -1;",
                      [](uint32_t t) { return 0x55555555U << t % 2; });
  ExpectForEachThread("match.all.sync.b32 %r0|%p0, 7, -1;", [](uint32_t) { return 0xfffff; }, 20);
}

TEST_P(ControlFlow, ABarrierCountsVotesAndDoesNotWaitForExitedThreads) {
  ExpectForEachThread(
      "setp.ge.u32 %p0, %t, 70; @%p0 exit; setp.gt.u32 %p1, %t, 9; bar.red.popc.u32 %r0, 0, %p1;",
      [](uint32_t t) { return t < 70 ? 60 : 0; }, 128);
}

TEST_P(ControlFlow, ANamedBarrierHandsDataFromProducerToConsumer) {
  ExpectForEachThread(
      R"(mov.u32 %r0, 0; setp.lt.u32 %p0, %t, 32; setp.eq.u32 %p1, %t, 40;
    @%p1 st.shared.u32 [tile], 42; @!%p0 bar.arrive 3, 64; @%p0 bar.sync 3, 64; @%p0 ld.shared.u32 %r0, [tile];)",
      [](uint32_t t) { return t < 32 ? 42 : 0; }, 64);
}

TEST_P(ControlFlow, IndexedBranchesPickTheirTarget) {
  ExpectForEachThread(R"(rem.u32 %r1, %t, 3; TABLE: .branchtargets A, B, A; brx.idx %r1, TABLE;
    A: mov.u32 %r0, 1; bra DONE; B: mov.u32 %r0, 2; DONE:)",
                      [](uint32_t t) { return t % 3 == 1 ? 2 : 1; });
}

TEST_P(ControlFlow, ASpinLockIsFairEnoughToFinish) {
  const auto words = RunBody(R"(SPIN: atom.global.cas.b32 %r0, [%out], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra SPIN;
    ld.global.u32 %r1, [%out+4]; add.u32 %r1, %r1, 1; st.global.u32 [%out+4], %r1; membar.gl; atom.global.exch.b32 %r0, [%out], 0;)",
                             {.blocks = 3, .threads = 64});
  EXPECT_EQ(words[1], 192);
}

TEST_P(ControlFlow, AtomicsOfALargeGridLoseNoUpdate) {
  const auto words =
      RunBody("red.global.add.u32 [%out], 1; red.global.add.f32 [%out+4], 1.0;", {.blocks = 4096, .threads = 128});
  EXPECT_EQ(words[0], 1 << 19);
  EXPECT_EQ(words[1], 0x49000000);
}

}  // namespace
}  // namespace mydev::sim
