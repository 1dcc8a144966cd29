// Bad PTX is an error that says what and where, never a crash.
#include "test/cpp/sim/harness.h"

namespace mydev::sim {
namespace {

using Loading = SimTest;

TEST_F(Loading, ErrorsNameTheCulpritAndItsLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"\nfrobnicate.u32 %r0;", "PTX line 3: unknown instruction 'frobnicate.u32'"},
      {"add.sideways.u32 %r0, 1, 2;", "unknown instruction 'add.sideways.u32'"},
      {"add.u32 %r0, 1;", "too few operands"},
      {"add.u32 %r16, 1, 2;", "'%r16' is not declared"},
      {"add.u64 %rd0, %r0, 2;", "wrong size"},
      {"bra NOWHERE;", "'NOWHERE' is not declared"},
      {"call.uni calloc, ();", "does not define the function 'calloc'"},
      {"add.u32 %r0, 1 2;", "expected ';', found '2'"},
      {".shared .b8 big[49152];", "over the limit of 49152"},
      {"cvt.rn.satfinite.e4m3x2.f32 %h0, 1.0, 2.0;", "needs sm_89"},
      {"add.bf16 %h0, %h0, %h0;", "needs sm_90"},
      {"atom.add.noftz.bf16 %h0, [%out], %h0;", "needs sm_90"},
  };
  for (const auto& [body, text] : cases) EXPECT_TRUE(Failed(TryLoad(KernelText(body)), CUDA_ERROR_INVALID_PTX, text));
}

TEST_F(Loading, TheTargetMustHaveTheInstructionAndTheCardTheTarget) {
  EXPECT_TRUE(Failed(TryLoad(KernelText("cp.async.wait_all;", "", 75)), CUDA_ERROR_INVALID_PTX, "needs sm_80"));
  EXPECT_TRUE(Failed(TryLoad(KernelText("", "", 90)), CUDA_ERROR_INVALID_PTX, "the card is sm_80"));
  EXPECT_EQ(TryLoad(".version 9.5 .target sm_80 .address_size 64"), CUDA_SUCCESS);
  EXPECT_EQ(TryLoad(".version 99.0 .target sm_80 .address_size 64"), CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  EXPECT_EQ(TryLoad("\177ELF"), CUDA_ERROR_NO_BINARY_FOR_GPU);
}

TEST_F(Loading, ParametersAreLimitedTo32764BytesOrInOldPtxTo4096) {
  const auto load = [](const std::string& version, int bytes) {
    return TryLoad(".version " + version + " .target sm_80 .address_size 64 .entry big(.param .b8 p[" +
                   std::to_string(bytes) + "]) { ret; }");
  };
  EXPECT_EQ(load("8.1", 32764), CUDA_SUCCESS);
  EXPECT_TRUE(Failed(load("8.1", 32765), CUDA_ERROR_INVALID_PTX, "32764"));
  EXPECT_EQ(load("8.0", 4096), CUDA_SUCCESS);
  EXPECT_TRUE(Failed(load("8.0", 4097), CUDA_ERROR_INVALID_PTX, "4096"));
}

TEST_F(Loading, AKernelThatCannotRunIsRefusedWhenItIsLookedUpAndItsNeighbourRuns) {
  CUmodule module = Load(KernelText("st.global.u32 [%mine], 7;",
                                    ".entry unknown() { frobnicate; } .func unparsed() { { .reg .b128 x; } }"
                                    ".entry caller() { call unparsed; }"));
  CUfunction function = nullptr;
  EXPECT_TRUE(Failed(cuModuleGetFunction(&function, module, "unknown"), CUDA_ERROR_INVALID_PTX, "'frobnicate'"));
  EXPECT_TRUE(Failed(cuModuleGetFunction(&function, module, "caller"), CUDA_ERROR_INVALID_PTX, "'.b128'"));
  const Buffer<uint32_t> out(1);
  Check(Launch(Function(module, "test"), {.threads = 1}, out.address, out.address));
  EXPECT_EQ(out.Read()[0], 7);
}

TEST_F(Loading, TheErrorLogOptionGetsTheDetails) {
  char log[100] = {};
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log, reinterpret_cast<void*>(sizeof(log))};
  CUmodule module = nullptr;
  EXPECT_EQ(cuModuleLoadDataEx(&module, KernelText("oops;").c_str(), 2, options, values), CUDA_ERROR_INVALID_PTX);
  EXPECT_STREQ(log, "PTX line 2: unknown instruction 'oops'");
}

TEST_F(Loading, MutatedPtxLoadsOrGivesAnError) {
  const std::string sampler = KernelText(
      R"(.local .align 8 .b8 stack[16]; { .param .b32 a; .param .b32 r; st.param.b32 [a], 1; call.uni (r), twice, (a); }
      .loc 1 2 3
      L: cvt.rni.sat.s8.f32 %r0, 0f3f800000; fma.rn.f16x2 %r1, %r0, %r0, %r1; set.lt.and.u32.f64 %r2, %fd0, 1.5e-3, !%p0;
      mov.b64 {%r3, _}, %rd0; mov.b32 %r3, {%h0, %h1}; atom.cas.b64 %rd1, [table+8], %rd0, 1; ld.const.v2.u8 {%h0, %h1}, [bytes];
      shfl.sync.up.b32 %r4|%p1, %r3, 1, 0, -1; match.all.sync.b64 %r5, %rd0, -1; bar.red.or.pred %p2, 0, %p1; madc.hi.cc.u32 %r6, %r5, 3, 4;
      T: .branchtargets L, M; @%p2 brx.idx %r6, T; M: cvta.local.u64 %rd2, stack; ld.param.u8 %h2, [in+1]; cvt.rn.bf16x2.f32 %r7, %f0, %f1;)",
      R"(.file 1 "a.cu"
      .const .b8 bytes[2] = {1, 2}; .global .u64 table[] = {generic(bytes)+1, 0x10};
      .func (.param .b32 y) twice(.param .b32 x) { .reg .b32 v; ld.param.b32 v, [x]; shl.b32 v, v, 1; st.param.b32 [y], v; ret; })");
  EXPECT_GT(LoadMutants(sampler, 4000) + LoadMutants(ReadFile(FIXTURE_DIR "/triton_f16.ptx"), 500), 100)
      << "the mutations should not all stop at the parser";
}

}  // namespace
}  // namespace mydev::sim
