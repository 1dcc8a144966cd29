// Races in global memory, and the orderings that must raise no alarm.
#include <random>

#include "test/cpp/sim/harness.h"

namespace mydev::sim {
namespace {

using GlobalRaces = StrictTest;

constexpr CUresult kRace = CUDA_ERROR_LAUNCH_FAILED;

// `out` has 64 zeroed words; %r0 holds the block's number plus one.
CUresult StatusOf(const std::string& body, Shape shape) {
  Check(cuDevicePrimaryCtxReset(0));
  const Buffer<uint32_t> out(64);
  Check(Launch(Kernel("add.u32 %r0, %ctaid.x, 1;" + body), shape, out.address, out.address));
  return cuCtxSynchronize();
}

const std::string kPlainIncrement = "ld.global.u32 %r1, [%out]; add.u32 %r1, %r1, 1; st.global.u32 [%out], %r1;";
const std::string kLock = "L: atom.global.cas.b32 %r2, [%out+4], 0, 1; setp.ne.u32 %p0, %r2, 0; @%p0 bra L;";
const std::string kLastBlockReads =
    "atom.global.add.u32 %r2, [%out], 1; setp.ne.u32 %p0, %r2, 2; @%p0 exit;"
    "ld.global.v4.u32 {%r1, %r2, %r3, %r4}, [%out];";
const std::string kStoreOwnWord = "mad.wide.u32 %rd0, %r0, 4, %out; st.global.u32 [%rd0], %r0;";

TEST_F(GlobalRaces, EachRaceIsFoundAndItsCureRaisesNoAlarm) {
  const struct {
    std::string body;
    std::string wrong;  // Goes in the place of "$",
    std::string cure;   // or this does.
    unsigned threads = 1;
  } cases[] = {
      {"st.global.u32 [%out], $;", "%r0", "7"},
      {"$.u32 [%out], %r0;", "st", "st.relaxed.gpu"},
      {"$", kPlainIncrement, "red.global.add.u32 [%out], 1;"},
      {"$ red.global.add.u32 [%out], 1;", "st.global.u32 [%out], 0;", ""},
      {"red.global.$.u32 [%out], %r0; ld.global.u32 %r1, [%out];", "add", "max"},
      {"cvt.u64.u32 %rd0, %r0; add.u64 %rd0, %rd0, %out; st.global.u8 [%rd0], 1; ld.global.u32 %r1, [%out+$];", "0",
       "4"},
      {"cp.async.ca.shared.global [tile], [%out], 16; st.global.u32 [%out+$], 1;", "12", "16"},
      {kStoreOwnWord + "$" + kLastBlockReads, "", "membar.gl;"},
      {kStoreOwnWord + "fence.acq_rel.$;" + kLastBlockReads, "cta", "gpu"},
      {kLock + kPlainIncrement + "atom.$.gpu.global.exch.b32 %r2, [%out+4], 0;", "relaxed", "release"},
      {kLock + kPlainIncrement + "$ st.volatile.global.u32 [%out+4], 0;", "", "membar.gl;", 33},
      {"st.global.u32 [%mine], 1; $ ld.global.u32 %r1, [%out];", "", "bar.sync 0;", 64},
      {"st.global.u32 [%mine], 1; $ ld.global.u32 %r1, [%out];", "", "bar.warp.sync -1;", 32},
  };
  for (const auto& c : cases) {
    const auto run = [&](const std::string& filler) {
      return StatusOf(std::string(c.body).replace(c.body.find('$'), 1, filler), {.blocks = 3, .threads = c.threads});
    };
    EXPECT_EQ(run(c.cure), CUDA_SUCCESS) << c.body << mydevSimLastError();
    EXPECT_TRUE(Failed(run(c.wrong), kRace, "global-memory race")) << c.body;
  }
}

TEST_F(GlobalRaces, CopiesOfAnElementThatOnlyOneThreadStoresDoNotRace) {
  const auto update = [](const std::string& shift) {
    return "and.b32 %r1, %t, 15; mad.wide.u32 %rd0, %r1, 4, %out; ld.global.u32 %r1, [%rd0]; add.u32 %r1, %r1, 1;"
           "setp.lt.u32 %p0, %t, 16; @%p0 st.global.u32 [%rd0], %r1;" +
           shift;
  };
  EXPECT_EQ(StatusOf(update(""), {.threads = 128}), CUDA_SUCCESS) << mydevSimLastError();
  EXPECT_TRUE(Failed(StatusOf(update("ld.global.u32 %r1, [%rd0+4];"), {.threads = 128}), kRace, "no barrier"));
}

TEST_F(GlobalRaces, TwoBlocksRaceExactlyIfTheirBytesOverlap) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 100; ++trial) {
    std::string body = "setp.eq.u32 %p0, %r0, 1;";
    std::array<uint32_t, 2> read{}, written{};
    for (int i = 0; i < 4; ++i) {
      const uint32_t block = i % 2, bytes = 1 << random() % 3, offset = random() % 24 / bytes * bytes;
      const bool writes = random() % 2 == 0;
      const std::string type = "global.u" + std::to_string(8 * bytes), place = "[%out+" + std::to_string(offset) + "]";
      body += block == 0 ? "@%p0 " : "@!%p0 ";
      body += writes ? "st." + type + place + "," + std::to_string(0x01010101 * (i + 1)) + ";"
                     : "ld." + type + " %r1," + place + ";";
      (writes ? written : read)[block] |= ((1 << bytes) - 1) << offset;
    }
    const bool races = ((written[0] & (read[1] | written[1])) | (written[1] & read[0])) != 0;
    EXPECT_EQ(StatusOf(body, {.blocks = 2, .threads = 1}), races ? kRace : CUDA_SUCCESS) << body;
  }
}

TEST_F(GlobalRaces, ABlockMayWaitForAnEarlierOneButNotForALaterOne) {
  // From the eighth block down, each adds one to what its neighbour publishes. Every block counts itself.
  const auto chain = [](const std::string& neighbour) {
    return "red.global.add.u32 [%out+252], 1; mad.wide.u32 %rd0, %r0, 4, %out; setp.gt.u32 %p0, %r0, 8; @%p0 exit;"
           "mov.u32 %r1, 0; setp.eq.u32 %p0, %r0, 1; @%p0 bra DONE;\n"
           "SPIN: ld.acquire.gpu.global.u32 %r1, [%rd0+" +
           neighbour +
           "]; setp.eq.u32 %p0, %r1, 0; @%p0 bra SPIN;\n"
           "DONE: add.u32 %r1, %r1, 1; st.release.gpu.global.u32 [%rd0], %r1;";
  };
  const Buffer<uint32_t> out(64);
  Check(Launch(Kernel("add.u32 %r0, %ctaid.x, 1;" + chain("-4")), {.blocks = 20, .threads = 1}, out.address, 0L));
  EXPECT_EQ(out.Read()[8], 8);
  EXPECT_EQ(out.Read()[63], 20);
  EXPECT_TRUE(Failed(StatusOf(chain("4"), {.blocks = 20, .threads = 1}), kRace, "never changes"));
  EXPECT_THAT(mydevSimLastError(), testing::HasSubstr("in kernel test at PTX line 3"));
}

TEST_F(GlobalRaces, AFaultNamesTheCallersOfInlinedCode) {
  const std::string files = ".file 1 \"/a/mine.py\"\n.file 2 \"/b/caf\\303\\251.h\"\n";
  for (const char* const lines : {".loc 1 9 2\n.loc 1 5 7, function_name f, inlined_at 1 9 2\n"
                                  ".loc 2 3 1, function_name g, inlined_at 1 5 7\n",
                                  ".loc 2 3 1 // x.h:3:1 @[ mine.py:5:7 @[ mine.py:9:2 ] ]\n"}) {
    Check(cuDevicePrimaryCtxReset(0));
    Check(Launch(Kernel(std::string(lines) + "trap;", files), {}, 0L, 0L));
    EXPECT_TRUE(Failed(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED,
                       "(/b/café.h:3, called from /a/mine.py:5, called from /a/mine.py:9)"));
  }
}

}  // namespace
}  // namespace mydev::sim
