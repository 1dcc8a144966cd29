// One planted fault for each check.
#include <algorithm>
#include <thread>

#include "test/cpp/sim/harness.h"

namespace mydev::sim {
namespace {

using testing::Each;
using Faults = SimTest;
using StrictChecks = StrictTest;

constexpr CUresult kOutOfBounds = CUDA_ERROR_ILLEGAL_ADDRESS;
constexpr CUresult kFailed = CUDA_ERROR_LAUNCH_FAILED;
const std::string kMySlot = "mov.u32 %r0, tile; mad.lo.u32 %r1, %t, 4, %r0;";

TEST_F(Faults, TheHostCannotDereferenceADevicePointer) {
  const Buffer<int> buffer(1);
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(*reinterpret_cast<volatile int*>(buffer.address) = 1, "");
}

TEST_F(Faults, AnOverrunSaysWhereItHappenedAndIsSticky) {
  const Buffer<uint32_t> out(63);
  Check(Launch(Kernel(".loc 1 17 3\nst.global.u32 [%mine], 1;", ".file 1 \"mine.cu\"\n"), {.threads = 64}, out.address,
               out.address));
  EXPECT_EQ(cuCtxSynchronize(), kOutOfBounds);
  EXPECT_THAT(mydevSimLastError(),
              testing::MatchesRegex(
                  "out-of-bounds write of 4 bytes at 0x.* .offset 252 from the nearest allocation, 252 bytes.*"
                  "kernel test at PTX line 4 .mine.cu:17., block .0,0,0., thread .63,0,0."));
  CUdeviceptr address = 0;
  EXPECT_TRUE(Failed(cuMemAlloc(&address, 4), kOutOfBounds, "kernel test"));
  Check(cuCtxSetCurrent(contexts_[1]));
  EXPECT_EQ(cuMemAlloc(&address, 4), CUDA_SUCCESS);
}

TEST_F(Faults, EachKindOfBadAccessIsCaught) {
  const struct {
    const char* body;
    CUresult code;
    const char* text;
  } cases[] = {
      {"ld.global.u32 %r0, [%mine+-4];", kOutOfBounds, "offset -4"},
      {"ld.global.v2.u32 {%r0, %r1}, [%mine];", CUDA_ERROR_MISALIGNED_ADDRESS, "thread (1,0,0)"},
      {"st.shared.u32 [tile+4096], 1;", kOutOfBounds, "4096 bytes of shared memory"},
      {".local .align 4 .b8 stack[16]; ld.local.u32 %r0, [stack+16];", kOutOfBounds, "16 bytes of local memory"},
      {"mov.u64 %rd0, in; ld.param.u32 %r0, [%rd0+8];", kOutOfBounds, "parameters"},
      {".const .u32 table; cvta.const.u64 %rd0, table; st.u32 [%rd0], 1;", kOutOfBounds, "constant"},
      {"cp.async.cg.shared.global [tile], [%out+128], 16, 4;", kOutOfBounds, "read of 4 bytes"},
      {"setp.eq.u32 %p0, %t, 3; @%p0 trap;", kFailed,
       "trap, in kernel test at PTX line 2, block (0,0,0), thread (3,0,0)"},
      {"setp.eq.u32 %p0, %t, 3; @%p0 bar.warp.sync -1; bar.sync 0;", kFailed, "deadlock"},
      {"setp.eq.u32 %p0, %t, 3; @%p0 exit; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [tile];", kFailed,
       "all 32 lanes"},
  };
  for (const auto& c : cases) {
    EXPECT_TRUE(Failed(StatusOfBody(c.body), c.code, c.text)) << c.body;
    Check(cuDevicePrimaryCtxReset(0));
  }
}

TEST_F(Faults, FreedMemoryStaysUnusable) {
  const Buffer<int> freed(32);
  Check(cuMemFree(freed.address));
  const Buffer<int> next(32);
  EXPECT_EQ(cuMemFree(freed.address), CUDA_ERROR_INVALID_VALUE);
  Check(Launch(Kernel("st.global.u32 [%mine], 1;"), {}, freed.address, next.address));
  EXPECT_EQ(cuCtxSynchronize(), kOutOfBounds);
}

TEST_F(Faults, PeerAccessIsOneWay) {
  const Buffer<int> on_first(32);
  EXPECT_EQ(cuCtxEnablePeerAccess(contexts_[0], 0), CUDA_ERROR_INVALID_CONTEXT);
  Check(cuCtxEnablePeerAccess(contexts_[1], 0));
  Check(cuCtxSetCurrent(contexts_[1]));
  const Buffer<int> on_second(32);
  Check(cuCtxSetCurrent(contexts_[0]));
  Check(Launch(Kernel("st.global.u32 [%mine], 1;"), {}, on_second.address, on_first.address));
  EXPECT_THAT(on_second.Read(), Each(1));
  Check(cuCtxSetCurrent(contexts_[1]));
  Check(Launch(Kernel("st.global.u32 [%mine], 1;"), {}, on_first.address, on_first.address));
  EXPECT_TRUE(Failed(cuCtxSynchronize(), kOutOfBounds, "no peer access"));
}

TEST_F(Faults, ACallNeedsTheRightCurrentContext) {
  CUfunction kernel = Kernel("");
  std::thread([&] { EXPECT_EQ(Launch(kernel, {}, 0L, 0L), CUDA_ERROR_INVALID_CONTEXT); }).join();
  Check(cuCtxSetCurrent(contexts_[1]));
  EXPECT_TRUE(Failed(Launch(kernel, {}, 0L, 0L), CUDA_ERROR_INVALID_HANDLE, "loaded on device 0"));
}

TEST_F(Faults, LaunchesRespectTheCardsLimits) {
  constexpr CUresult kInvalid = CUDA_ERROR_INVALID_VALUE;
  CUfunction kernel = Kernel("st.shared.u32 [tile], 0;");
  EXPECT_TRUE(Failed(Launch(kernel, {.blocks = 0}, 0L, 0L), kInvalid, "grid.x"));
  EXPECT_TRUE(Failed(Launch(kernel, {.threads = 1025}, 0L, 0L), kInvalid, "block.x"));
  EXPECT_TRUE(Failed(Launch(kernel, {}, 0L), kInvalid, "parameter 1"));
  int64_t zero = 0;
  void* parameters[] = {&zero, &zero};
  EXPECT_TRUE(
      Failed(cuLaunchKernel(kernel, 1, 65536, 1, 1, 1, 1, 0, nullptr, parameters, nullptr), kInvalid, "grid.y"));
  EXPECT_TRUE(
      Failed(cuLaunchKernel(kernel, 1, 1, 1, 64, 32, 1, 0, nullptr, parameters, nullptr), kInvalid, "2048 threads"));

  EXPECT_TRUE(Failed(Launch(kernel, {.shared_bytes = (44 << 10) + 1}, 0L, 0L), kInvalid, "shared memory"));
  EXPECT_EQ(cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 160 << 10), kInvalid);
  Check(cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 159 << 10));
  EXPECT_EQ(Launch(kernel, {.shared_bytes = 159 << 10}, 0L, 0L), CUDA_SUCCESS);

  CUfunction bounded = Function(Load(KernelText("", ".entry bounded() .maxntid 64 { ret; }")), "bounded");
  EXPECT_TRUE(Failed(Launch(bounded, {.threads = 65}), kInvalid, "limit of 64"));
}

// A kernel that holds 100 values from shared memory across a barrier.
std::string HungryKernel(const std::string& directive) {
  std::string loads;
  std::string stores;
  for (int i = 0; i < 100; ++i) {
    loads += "ld.shared.u32 %v" + std::to_string(i) + ", [data+" + std::to_string(4 * i) + "];";
    stores += "st.shared.u32 [data+" + std::to_string(396 - 4 * i) + "], %v" + std::to_string(i) + ";";
  }
  return ".entry hungry() " + directive + " { .reg .b32 %v<100>; .shared .u32 data[100];" + loads + "bar.sync 0;" +
         stores + "}";
}

TEST_F(Faults, ABlockMustFitTheRegisterFileUnlessItsKernelIsBounded) {
  const auto launch = [](const std::string& directive, unsigned threads) {
    return Launch(Function(Load(KernelText("", HungryKernel(directive))), "hungry"), {.threads = threads});
  };
  EXPECT_TRUE(Failed(launch("", 1024), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "registers"));
  EXPECT_EQ(launch("", 512), CUDA_SUCCESS);
  EXPECT_EQ(launch(".maxntid 1024", 1024), CUDA_SUCCESS);
  EXPECT_EQ(launch(".maxnreg 64", 1024), CUDA_SUCCESS);
}

TEST_F(StrictChecks, EachKindOfSharedMemoryMistakeIsCaught) {
  const struct {
    std::string wrong;
    std::string cure;  // Goes in the place of "$".
    const char* text;
  } cases[] = {
      {"st.shared.u32 [%r1], %t; $ xor.b32 %r1, %r1, 128; ld.shared.u32 %r2, [%r1];", "bar.sync 0;", "race"},
      {"xor.b32 %r2, %r1, 128; ld.shared.u32 %r2, [%r2]; $ st.shared.u32 [%r1], %t;", "bar.sync 0;", "race"},
      {"st.shared.u32 [%r1], %t; $ xor.b32 %r1, %r1, 4; ld.shared.u32 %r2, [%r1];", "bar.warp.sync -1;",
       "wrote it at PTX line 2"},
      {"$ st.shared.u32 [tile], %t;", "mov.u32 %t, 7;", "race"},
      {"red.shared.add.u32 [tile], 1; $ ld.shared.u32 %r2, [tile];", "bar.sync 0;", "race"},
      {"cp.async.ca.shared.global [%r1], [%mine], 4; cp.async.commit_group; cp.async.wait_group 1; $ bar.sync 0; "
       "ld.shared.u32 %r2, [%r1];",
       "cp.async.wait_group 0;", "cp.async"},
      {"cp.async.ca.shared.global [%r1], [%mine], 4; cp.async.wait_all; $ ld.shared.u32 %r2, [tile];", "bar.sync 0;",
       "race"},
      {"setp.lt.u32 %p0, %t, 5; $ @%p0 bar.sync 0; @!%p0 bar.sync 0;", "mov.pred %p0, 1;", "divergent barrier"},
      {"setp.lt.u32 %p0, %t, 32; $ @%p0 bar.sync 0; @!%p0 bar.sync 0;", "mov.pred %p0, 1;", "divergent barrier"},
      {"mov.u32 %r2, 1; $ bar.warp.sync %r2;", "mov.u32 %r2, -1;", "member mask"},
  };
  for (const auto& c : cases) {
    const auto run = [&](const std::string& filler) {
      return StatusOfBody(kMySlot + std::string(c.wrong).replace(c.wrong.find('$'), 1, filler),
                          {.blocks = 2, .threads = 64});
    };
    EXPECT_EQ(run(c.cure), CUDA_SUCCESS) << mydevSimLastError();
    EXPECT_TRUE(Failed(run(""), kFailed, c.text)) << c.wrong;
    Check(cuDevicePrimaryCtxReset(0));
  }
}

TEST_F(StrictChecks, FreshMemoryIsPoisoned) {
  EXPECT_THAT(RunBody("ld.shared.u32 %r0, [tile]; st.global.u32 [%mine], %r0;"), Each(0xffffffff));
  Buffer<uint32_t> fresh(32);
  Check(cuMemAlloc(&fresh.address, 128));
  EXPECT_THAT(fresh.Read(), Each(0xffffffff));
}

TEST_F(StrictChecks, BlocksRunOnceEachButNotInOrder) {
  const Buffer<uint32_t> out(21);
  Check(Launch(
      Kernel(
          "atom.global.inc.u32 %r0, [%out+80], 99; mad.wide.u32 %rd0, %r0, 4, %out; st.global.u32 [%rd0], %ctaid.x;"),
      {.blocks = 20, .threads = 1}, out.address, out.address));
  std::vector<uint32_t> order = out.Read();
  EXPECT_FALSE(std::ranges::is_sorted(order));
  std::ranges::sort(order);
  for (uint32_t i = 0; i < order.size(); ++i) EXPECT_EQ(order[i], i);
}

TEST_F(StrictChecks, SectorsAndBankConflictsAreCounted) {
  const auto count = [](const std::string& counter, const std::string& body) {
    const uint64_t before = Counter(counter);
    Check(StatusOfBody(kMySlot + body));
    return Counter(counter) - before;
  };
  EXPECT_EQ(count("global_sectors_read", "ld.global.u32 %r2, [%mine];"), 4);
  EXPECT_EQ(count("global_sectors_written", "st.global.u32 [%out], 0;"), 1);
  EXPECT_EQ(count("shared_bank_conflicts", "ld.shared.u32 %r2, [%r1]; ld.shared.u32 %r2, [tile];"), 0);
  EXPECT_EQ(count("shared_bank_conflicts", "mad.lo.u32 %r1, %t, 128, %r0; ld.shared.u32 %r2, [%r1];"), 31);
  EXPECT_EQ(count("shared_bank_conflicts", "mad.lo.u32 %r1, %t, 16, %r0; ld.shared.v4.u32 {%r2,%r3,%r4,%r5}, [%r1];"),
            0);
  EXPECT_EQ(count("shared_bank_conflicts", "mad.lo.u32 %r1, %t, 32, %r0; ld.shared.v4.u32 {%r2,%r3,%r4,%r5}, [%r1];"),
            4);
}

}  // namespace
}  // namespace mydev::sim
