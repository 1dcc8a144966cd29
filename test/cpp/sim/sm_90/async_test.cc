// Mbarriers, bulk copies, wgmma and clusters: their mistakes, and the forms that test/python/ptx cannot get from a
// compiler.
#include "test/cpp/sim/sm_90/hopper.h"

namespace mydev::sim {
namespace {

IN_BOTH_MODES(Hopper);
using StrictHopper = StrictTest;

const std::string kBulkLoad =
    "@%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%in], 512, [bar];";
const std::string kExpect512 = "@%first mbarrier.arrive.expect_tx.shared.b64 _, [bar], 512;";
const std::string kWgmma =
    "cvt.u64.u32 %rd0, %tile; shr.u64 %rd0, %rd0, 4; or.b64 %rd0, %rd0, 0x1000080000; wgmma.fence.sync.aligned;"
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0,%f1,%f2,%f3}, %rd0, %rd0, 0, 1, -1, 0, 0;"
    "wgmma.commit_group.sync.aligned;";
const std::string kPair = ".reqnctapercluster 2";

TEST_F(StrictHopper, EachMissingWaitIsCaught) {
  const struct {
    std::string wrong;
    std::string cure;  // Goes in the place of "$".
    const char* text;
  } cases[] = {
      {InitBarrier(1) + kExpect512 + kBulkLoad + "$ bar.sync 0; ld.shared.u32 %r0, [%slot];", kAwait,
       "no wait at the mbarrier of the cp.async.bulk"},
      {InitBarrier(128) +
           "cp.async.ca.shared.global [%slot], [%mine], 4; cp.async.mbarrier.arrive.noinc.shared.b64 [bar];"
           "$ ld.shared.u32 %r0, [tile];",
       kAwait, "no wait at the mbarrier of the cp.async"},
      {InitBarrier(128) + "$ mbarrier.arrive.shared.b64 _, [bar]; @%p0 st.shared.u32 [%slot], %t;" + kAwait +
           "ld.shared.u32 %r0, [tile];",
       "st.shared.u32 [%slot], %t; mov.pred %p0, 0;", "race"},
      {"@%first cp.async.bulk.global.shared::cta.bulk_group [%out], [tile], 512; cp.async.bulk.commit_group; $"
       "bar.sync 0; st.shared.u32 [%slot], %t;",
       "cp.async.bulk.wait_group.read 0;", "has waited for its cp.async.bulk"},
      {kWgmma + "$ bar.sync 0; st.shared.u32 [%slot], %t;", "wgmma.wait_group.sync.aligned 0;",
       "has waited for its wgmma"},
      {kWgmma + "mov.f32 %f4, %f2; wgmma.wait_group.sync.aligned 1; $ st.global.f32 [%mine], %f4;",
       "wgmma.wait_group.sync.aligned 0;", "an accumulator of wgmma is read before"},
      {"@%first cp.async.bulk.global.shared::cta.bulk_group [%out], [tile], 512; cp.async.bulk.commit_group;"
       "cp.async.bulk.wait_group.read 0; $ bar.sync 0; ld.global.u32 %r0, [%mine];",
       "cp.async.bulk.wait_group 0;", "without .read"},
      // A named barrier orders only the warps that come to it.
      {"shr.u32 %r0, %t, 6; add.u32 %r0, %r0, 1; st.shared.u32 [%slot], %t; bar.sync %r0, 64; $ ld.shared.u32 %r0, "
       "[tile];",
       "bar.sync 0;", "race"},
  };
  for (const auto& c : cases) {
    const auto run = [&](const std::string& filler) {
      return RunOnHopper("mov.pred %p0, 1;" + std::string(c.wrong).replace(c.wrong.find('$'), 1, filler),
                         {.threads = 128});
    };
    EXPECT_EQ(run(c.cure), CUDA_SUCCESS) << mydevSimLastError();
    EXPECT_TRUE(Failed(run(""), CUDA_ERROR_LAUNCH_FAILED, c.text)) << c.wrong;
    Check(cuDevicePrimaryCtxReset(0));
  }
}

TEST_P(Hopper, MisuseIsAFaultAndNeverAHang) {
  const std::string remote =
      "mapa.shared::cluster.u32 %r0, %tile, 0; mov.u32 %r1, %cluster_ctarank; setp.eq.u32 %p0, %r1, 0;";
  const std::tuple<std::string, CUresult, const char*> cases[] = {
      {InitBarrier(33) + "mbarrier.arrive.shared.b64 _, [bar];" + kAwait, CUDA_ERROR_LAUNCH_FAILED, "deadlock"},
      {InitBarrier(1) + kExpect512 + kAwait, CUDA_ERROR_LAUNCH_FAILED, "bytes that never come"},
      {remote + "@%p0 barrier.cluster.arrive; @%p0 barrier.cluster.wait; bar.sync 1, 64;", CUDA_ERROR_LAUNCH_FAILED,
       "deadlock"},
      {InitBarrier(1) + "mbarrier.inval.shared.b64 [bar];" + kAwait, CUDA_ERROR_LAUNCH_FAILED, "is not initialized"},
      {InitBarrier(0), CUDA_ERROR_LAUNCH_FAILED, "count is 0"},
      {InitBarrier(1) + "mbarrier.arrive.shared.b64 _, [bar], 2;", CUDA_ERROR_LAUNCH_FAILED,
       "2 arrivals when 1 are pending"},
      {InitBarrier(1) + "mbarrier.arrive.noComplete.shared.b64 %rd0, [bar], 1;", CUDA_ERROR_LAUNCH_FAILED,
       ".noComplete"},
      {"mbarrier.init.b64 [%out], 1;", CUDA_ERROR_ILLEGAL_ADDRESS, "not in shared memory"},
      {"cp.async.bulk.global.shared::cta.bulk_group [%out], [tile], 24;", CUDA_ERROR_ILLEGAL_INSTRUCTION,
       "multiple of 16"},
      {"cp.async.bulk.global.shared::cta.bulk_group [%out+8], [tile], 16;", CUDA_ERROR_MISALIGNED_ADDRESS,
       "multiple of 16"},
      {"cp.async.bulk.global.shared::cta.bulk_group [%out+16], [tile], 4096;", CUDA_ERROR_ILLEGAL_ADDRESS,
       "write of 4096"},
      {"cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%in, {0}], [tile];", CUDA_ERROR_ILLEGAL_INSTRUCTION,
       "bad tensor map"},
      {kWgmma, CUDA_ERROR_LAUNCH_FAILED, "a whole warpgroup"},
      {"mapa.shared::cluster.u32 %r0, %tile, 2;", CUDA_ERROR_ILLEGAL_ADDRESS, "no block of rank 2"},
      {remote + "@%p0 exit; ld.shared::cluster.u32 %r0, [%r0];", CUDA_ERROR_ILLEGAL_ADDRESS, "has exited"},
  };
  for (const auto& [body, code, text] : cases) {
    EXPECT_TRUE(Failed(RunOnHopper(body, {.blocks = 2}, nullptr, kPair), code, text)) << body;
    Check(cuDevicePrimaryCtxReset(0));
  }
}

TEST_P(Hopper, AThreadMayPollAndGiveUpAndThreadsMayDropOut) {
  std::vector<uint32_t> words;
  Check(RunOnHopper(InitBarrier(32) + R"(mov.u32 %r0, 0;
    POLL: mbarrier.test_wait.parity.shared.b64 %p0, [bar], 0; add.u32 %r0, %r0, 1; setp.lt.and.u32 %p1, %r0, 1000, !%p0;
    @%p1 bra POLL; bar.sync 0; @!%first mbarrier.arrive_drop.shared.b64 _, [bar]; @!%first exit;
    mbarrier.arrive.shared.b64 %rd0, [bar]; mbarrier.pending_count.b64 %r1, %rd0;
    mbarrier.arrive.shared.b64 %rd0, [bar]; mbarrier.test_wait.shared.b64 %p0, [bar], %rd0; selp.u32 %r2, 7, 0, %p0;
    st.global.v4.u32 [%out], {%r0, %r1, %r2, %r2};)",
                    {}, &words));
  EXPECT_THAT(std::vector(words.begin(), words.begin() + 3), testing::ElementsAre(1000, 1, 7));
}

TEST_P(Hopper, OneBlockMulticastsAndTheOtherAddsItsTileBack) {
  std::vector<uint32_t> words;
  Check(RunOnHopper(InitBarrier(1) + kExpect512 + kClusterSync + R"(
    mov.u32 %r0, %cluster_ctarank; setp.eq.and.u32 %p0, %r0, 0, %first; mov.b16 %h0, 3;
    @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [tile], [%in+16], 512, [bar], %h0;)" +
                        kAwait +
                        R"(@%first cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%out], [tile], 512;
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;)" +
                        kClusterSync,
                    {.blocks = 2}, &words, kPair));
  for (uint32_t i = 0; i < 130; ++i) EXPECT_EQ(words[i], i < 128 ? i + 2 * (i + 4) : i);
}

TEST_P(Hopper, BlocksSendEachOtherValuesAndTiles) {
  std::vector<uint32_t> words;
  Check(RunOnHopper(
      InitBarrier(1) + R"(@%first mbarrier.arrive.expect_tx.shared.b64 _, [bar], 384;
    mov.u32 %r0, %cluster_ctarank; mad.lo.u32 %r1, %r0, 100, %t; st.shared.u32 [%slot], %r1; st.shared.u32 [%slot+128], 5;)" +
          kClusterSync + R"(xor.b32 %r2, %r0, 1; mov.u32 %r3, bar; mapa.shared::cluster.u32 %r3, %r3, %r2;
    mapa.shared::cluster.u32 %r4, %slot, %r2;
    red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%r4+128], %r1, [%r3];
    st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r4+256], %r1, [%r3];
    @%first cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%r4+384], [tile], 128, [%r3];)" +
          kAwait + R"(ld.shared.u32 %r5, [%slot+128]; ld.shared.u32 %r6, [%slot+256]; ld.shared.u32 %r7, [%slot+384];
    add.u32 %r5, %r5, %r6; add.u32 %r5, %r5, %r7; mad.wide.u32 %mine, %r0, 128, %mine; st.global.u32 [%mine], %r5;)" +
          kClusterSync,
      {.blocks = 2}, &words, kPair));
  for (uint32_t i = 0; i < 64; ++i) EXPECT_EQ(words[i], 5 + 3 * (i % 32 + (i < 32 ? 100 : 0)));
}

TEST_P(Hopper, APointerToSharedMemoryNamesItsBlock) {
  std::vector<uint32_t> words;
  Check(RunOnHopper(R"(cvta.shared.u64 %rd0, tile; mapa.u64 %rd1, %rd0, 1; setp.eq.u64 %p0, %rd0, %rd1;
    isspacep.shared %p1, %rd1; isspacep.shared::cluster %p2, %rd1; selp.u32 %r0, 1, 0, %p0; selp.u32 %r1, 1, 0, %p1;
    selp.u32 %r2, 1, 0, %p2; getctarank.u64 %r3, %rd0; mad.wide.u32 %mine, %r3, 16, %out;
    st.global.v4.u32 [%mine], {%r0, %r1, %r2, %r3};)",
                    {.blocks = 2, .threads = 1}, &words, kPair));
  words.resize(8);
  EXPECT_THAT(words, testing::ElementsAre(0, 0, 1, 0, 1, 1, 1, 1));
}

TEST_P(Hopper, MutatedPtxLoadsOrGivesAnError) {
  const std::string sampler = HopperText(kExpect512 + kBulkLoad + kAwait + kWgmma + kClusterSync + R"(
    cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%in, {%r0, 1}], [tile]; mov.u32 %r0, tile[3];
    tensormap.replace.tile.box_dim.shared::cta.b1024.b32 [tile], 1, %r0; elect.sync %r1|%p0, -1; mov.f32 %f5, %f0;
    wmma.load.a.sync.aligned.row.m8n32k16.bf16 {%r0, %r1}, [%in], 16; wmma.store.d.sync.aligned.col.m8n8k4.f64 [%in], {%fd0, %fd1};
    wmma.mma.xor.popc.sync.aligned.row.col.m8n8k128.s32.b1.b1.s32 {%r0, %r1}, {%r2}, {%r3}, {%r0, %r1};
    mma.sync.aligned.m16n8k16.row.col.f16.e4m3.e5m2.f16 {%r0, %r1}, {%r2, %r3}, {%r4}, {0, 0};
    vadd4.u32.s32.u32.sat %r0.b20, %r1.b0123, %r1, 0; vmad.s32.u32.u32.shr7 %r0, -%r1.h1, 5, 1;
    P: .callprototype _ (); call %rd0, (), P;)",
                                         kPair);
  EXPECT_GT(LoadMutants(sampler, 4000), 40) << "the mutations should not all stop at the parser";
}

TEST_P(Hopper, WgmmaNegatesAndStartsFromZero) {
  std::vector<uint32_t> words;
  std::string fill;
  for (int i = 0; i < 4; ++i) fill += "st.shared.u32 [%slot+" + std::to_string(512 * i) + "], 0x3c004000;";  // 2 and 1
  Check(RunOnHopper(fill + "bar.sync 0; mov.f32 %f3, 9.0;" + kWgmma +
                        "wgmma.wait_group.sync.aligned 0; cvt.rzi.s32.f32 %r0, %f3; st.global.u32 [%mine], %r0;",
                    {.threads = 128}, &words));
  EXPECT_THAT(std::vector(words.begin(), words.begin() + 128), testing::Each(static_cast<uint32_t>(-8 * (4 + 1))));
}

TEST_P(Hopper, AClusterMustSuitTheGridAndTheCard) {
  const std::tuple<const char*, unsigned, const char*> cases[] = {{".reqnctapercluster 2", 3, "no multiple"},
                                                                  {".reqnctapercluster 16", 16, "limit of 8"},
                                                                  {".explicitcluster", 2, "requires a cluster size"}};
  for (const auto& [attributes, blocks, text] : cases)
    EXPECT_TRUE(
        Failed(RunOnHopper("", {.blocks = blocks}, nullptr, attributes), CUDA_ERROR_INVALID_CLUSTER_SIZE, text));
}

TEST_P(Hopper, FormsThatDoNotExistOrAreNotSimulatedAreRefusedByName) {
  for (const std::string name :
       {"wgmma.mma_async.sync.aligned.m64n8k8.f32.f16.f16", "wgmma.mma_async.sync.aligned.m64n40k32.s32.s8.s8",
        "wgmma.mma_async.sp.sync.aligned.m64n8k32.f32.f16.f16", "mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32",
        "mma.sync.aligned.m16n8k16.row.row.f32.f16.f16.f32", "mma.sync.aligned.m16n8k32.row.col.s32.s8.s4.s32",
        "wmma.load.a.sync.aligned.col.m8n8k32.s4", "cp.async.bulk.global.global.bulk_group", "fence.proxy.sideways"}) {
    EXPECT_TRUE(Failed(TryLoad(HopperText(name + ";")), CUDA_ERROR_INVALID_PTX, "unknown instruction '" + name + "'"));
  }
  EXPECT_TRUE(Failed(TryLoad(KernelText("wgmma.fence.sync.aligned;", "", 90)), CUDA_ERROR_INVALID_PTX, "needs sm_90a"));
  EXPECT_TRUE(Failed(TryLoad(KernelText("elect.sync _|%p0, -1;", "", 89)), CUDA_ERROR_INVALID_PTX, "needs sm_90"));
}

TEST_P(Hopper, RunsTheArithmeticThatAnOlderCardRefuses) {
  std::vector<uint32_t> words;
  Check(RunOnHopper(R"(cvt.rn.satfinite.e4m3x2.f32 %h0, 1000.0, -0.002; cvt.rn.f16x2.e4m3x2 %r0, %h0;
    cvt.rn.satfinite.e5m2x2.f32 %h1, 1.0e9, 1.125; mov.b32 %r1, {%h1, %h0}; st.global.v4.b32 [%out], {%r0, %r1, 0, 0};
    red.global.add.noftz.bf16x2 [%out+8], 0x3f804000; add.bf16x2 %r3, 0x3f804000, 0x3f804000; st.global.b32 [%out+12], %r3;)",
                    {.threads = 1}, &words));
  words.resize(4);
  EXPECT_THAT(words, testing::ElementsAre(0x5f009800, 0x7e817b3c, 0x3f804000, 0x40004080));
}

TEST_P(Hopper, TheDriverChecksATensorMap) {
  const Buffer<float> tensor(1024);
  const auto encode = [&](cuuint64_t stride, cuuint32_t width) {
    CUtensorMap map;
    const cuuint64_t extents[] = {32, 32};
    const cuuint32_t box[] = {width, 8};
    const cuuint32_t steps[] = {1, 1};
    return cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, reinterpret_cast<void*>(tensor.address),
                                  extents, &stride, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                  CU_TENSOR_MAP_SWIZZLE_64B, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  EXPECT_EQ(encode(128, 16), CUDA_SUCCESS);
  EXPECT_TRUE(Failed(encode(132, 16), CUDA_ERROR_INVALID_VALUE, "a stride of 132"));
  EXPECT_TRUE(Failed(encode(128, 6), CUDA_ERROR_INVALID_VALUE, "24 bytes"));
  EXPECT_TRUE(Failed(encode(128, 32), CUDA_ERROR_INVALID_VALUE, "over the swizzle's 64"));
}

}  // namespace
}  // namespace mydev::sim
