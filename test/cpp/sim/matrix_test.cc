// Tensor-core layouts. The fixtures come from another compiler, so a misreading of the manual cannot cancel out.
#include <bit>
#include <random>

#include "test/cpp/sim/harness.h"

namespace mydev::sim {
namespace {

IN_BOTH_MODES(TensorCores);

constexpr int kTile = 32;
constexpr int kDepth = 112;  // The last tile is half empty, which cp.async fills with zeros.

// For small integers, which every format holds exactly.
uint16_t AsHalf(float x) {
  const auto bits = std::bit_cast<uint32_t>(x * 0x1p-112F);
  return (bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff);
}
uint16_t AsBfloat(float x) { return std::bit_cast<uint32_t>(x) >> 16; }
int8_t AsByte(float x) { return static_cast<int8_t>(x); }
float AsFloat(float x) { return x; }

template <class T>
void CompareTritonMatmul(const std::string& name, T (*encode)(float)) {
  std::mt19937 random(1);
  std::vector<int> a(kTile * kDepth);
  std::vector<int> b(kDepth * kTile);
  const auto fill = [&](std::vector<int>& values) {
    std::vector<T> encoded;
    for (int& value : values) encoded.push_back(encode(value = std::uniform_int_distribution(-100, 100)(random)));
    return Buffer(encoded).address;
  };
  const Buffer<float> c(kTile * kTile);
  CUfunction matmul = Function(Load(ReadFile(FIXTURE_DIR "/triton_" + name + ".ptx")), "matmul");
  const uint64_t before = Counter("mma_instructions");
  const CUdeviceptr scratch = 0;
  Check(Launch(matmul, {.threads = 128, .shared_bytes = 4096 * sizeof(T)}, c.address, fill(a), fill(b), kDepth, scratch,
               scratch));

  std::vector<float> expected(c.size);
  for (int i = 0; i < kTile * kTile; ++i) {
    for (int k = 0; k < kDepth; ++k) expected[i] += a[i / kTile * kDepth + k] * b[k * kTile + i % kTile];
  }
  EXPECT_EQ(c.Read(), expected);
  EXPECT_EQ(Counter("mma_instructions") - before, (kTile / 16) * (kTile / 8) * (128 * sizeof(T) / 32));
}

TEST_P(TensorCores, TritonHalfMatmulIsExact) { CompareTritonMatmul("f16", AsHalf); }
TEST_P(TensorCores, TritonBfloatMatmulIsExact) { CompareTritonMatmul("bf16", AsBfloat); }
TEST_P(TensorCores, TritonByteMatmulIsExact) { CompareTritonMatmul("s8", AsByte); }
TEST_P(TensorCores, TritonTf32MatmulIsExact) { CompareTritonMatmul("tf32", AsFloat); }

// Fills %r0 to %r5 with small integers that differ by lane, as `convert` (with %f0 as its input) encodes them.
std::string Fragments(const std::string& convert, const std::string& inputs) {
  std::string text = "mov.f32 %f15, 0.0;";
  for (int i = 0; i < 6; ++i) {
    text += "mad.lo.u32 %r9, %t, " + std::to_string(i + 1) + ", 3; rem.u32 %r9, %r9, 7; cvt.rn.f32.u32 %f0, %r9;" +
            convert + " %r" + std::to_string(i) + inputs + ";";
  }
  return text;
}

const std::string kStoreChecksum =
    "fma.rn.f32 %f1, %f1, 3.0, %f2; fma.rn.f32 %f1, %f1, 3.0, %f3; fma.rn.f32 %f1, %f1, 3.0, %f4; st.global.f32 "
    "[%mine], %f1;";

TEST_P(TensorCores, TwoShallowProductsEqualOneDeepOne) {
  const auto compare = [](const std::string& fragments, const std::string& deep, const std::string& shallow,
                          const std::string& types) {
    const auto mma = [&](const std::string& shape) {
      return "mma.sync.aligned." + shape + ".row.col.f32." + types + ".f32 {%f1,%f2,%f3,%f4},";
    };
    EXPECT_EQ(RunBody(fragments + mma(deep) + "{%r0,%r1,%r2,%r3},{%r4,%r5},{%f15,%f15,%f15,%f15};" + kStoreChecksum),
              RunBody(fragments + mma(shallow) + "{%r0,%r1},{%r4},{%f15,%f15,%f15,%f15};" + mma(shallow) +
                      "{%r2,%r3},{%r5},{%f1,%f2,%f3,%f4};" + kStoreChecksum));
  };
  compare(Fragments("cvt.rn.f16x2.f32", ", %f0, 2.0"), "m16n8k16", "m16n8k8", "f16.f16");
  compare(Fragments("cvt.rn.bf16x2.f32", ", %f0, 2.0"), "m16n8k16", "m16n8k8", "bf16.bf16");
  compare(Fragments("cvt.rna.tf32.f32", ", %f0"), "m16n8k8", "m16n8k4", "tf32.tf32");
}

TEST_P(TensorCores, HalfAccumulatorsHoldThePackedFloatResult) {
  const std::string start = Fragments("cvt.rn.f16x2.f32", ", %f0, 2.0") + "mma.sync.aligned.m16n8k16.row.col.";
  EXPECT_EQ(RunBody(start + "f16.f16.f16.f16 {%r6,%r7},{%r0,%r1,%r2,%r3},{%r4,%r5},{0,0}; st.global.b32 [%mine], %r7;"),
            RunBody(start + "f32.f16.f16.f32 {%f1,%f2,%f3,%f4},{%r0,%r1,%r2,%r3},{%r4,%r5},{%f15,%f15,%f15,%f15};"
                            "cvt.rn.f16x2.f32 %r7, %f4, %f3; st.global.b32 [%mine], %r7;"));
}

TEST_P(TensorCores, LoadingOneMatrixIgnoresTheOtherLanesAddresses) {
  const auto words =
      RunBody(R"(mov.u32 %r0, tile; mad.lo.u32 %r1, %t, 4, %r0; st.shared.u32 [%r1], %t; bar.warp.sync -1;
    setp.lt.u32 %p0, %t, 8; mad.lo.u32 %r1, %t, 16, %r0; selp.u32 %r1, %r1, 999999, %p0;
    ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r2}, [%r1]; st.global.u32 [%mine], %r2;)");
  for (uint32_t lane = 0; lane < 32; ++lane) EXPECT_EQ(words[lane], lane);
}

TEST_P(TensorCores, CodeForSm75MustGiveEveryLaneAnAddress) {
  const std::string body = R"(setp.lt.u32 %p0, %t, 8; mov.u32 %r0, tile; selp.u32 %r1, %r0, 999984, %p0;
    ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r2}, [%r1];)";
  Check(Launch(Function(Load(KernelText(body, "", 75)), "test"), {}, CUdeviceptr{0}, CUdeviceptr{0}));
  EXPECT_TRUE(Failed(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS, "thread (8,0,0)"));
}

}  // namespace
}  // namespace mydev::sim
