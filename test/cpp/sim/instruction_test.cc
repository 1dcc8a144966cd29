// Single instructions at their edges, against values worked out from the PTX manual.
#include <bit>
#include <cmath>

#include "test/cpp/sim/harness.h"

namespace mydev::sim {
namespace {

using Instructions = SimTest;

struct Case {
  const char* code;
  uint64_t expected;
};

// `result` names the register that the code leaves its answer in.
void ExpectAll(const std::string& result, std::initializer_list<Case> cases) {
  const std::string widen = result == "%rd0" || result == "%fd0" ? "mov.b64 %rd15, "
                            : result == "%h0"                    ? "cvt.u64.u16 %rd15, "
                                                                 : "cvt.u64.u32 %rd15, ";
  for (const Case& c : cases) {
    const Buffer<uint64_t> out(1);
    Check(Launch(Kernel(c.code + (";" + widen + result) + "; st.global.u64 [%out], %rd15;"), {.threads = 1},
                 out.address, out.address));
    EXPECT_EQ(out.Read()[0], c.expected) << c.code << " gave 0x" << std::hex << out.Read()[0];
  }
}

TEST_F(Instructions, VideoInstructionsSelectSaturateAndMerge) {
  ExpectAll("%r0", {
                       {"mov.b32 %r1, 0x80ff017f; vadd.s32.s32.u32 %r0, %r1.b3, %r1.h1", 0x80ff - 128},
                       {"mov.b32 %r1, 0x80ff017f; vadd.s32.s32.s32.sat %r0.b1, %r1.b0, %r1.b1, -1", 0xffff7fff},
                       {"vsub.u32.u32.u32.sat %r0, 1, 2", 0},
                       {"vabsdiff.s32.s32.s32.add %r0, -3, 4, 10", 17},
                       {"vmax.s32.s32.u32.min %r0, -1, 9, -2", 0xfffffffe},
                       {"vshl.u32.u32.u32.wrap %r0, 3, 33", 6},
                       {"vshr.s32.s32.u32.clamp %r0, -8, 40", 0xffffffff},
                       {"vset.s32.u32.lt %r0, -1, -1", 1},
                       {"mov.b32 %r1, 3; vmad.s32.u32.u32 %r0, -%r1, 5, 1", 0xfffffff2},
                       {"mov.b32 %r1, 3; vmad.s32.u32.u32 %r0, 2, 5, -%r1", 7},
                       {"vmad.u32.u32.u32.po.sat.shr7 %r0, 16, 16, 127", 3},
                       {"vavrg2.s32.s32.s32 %r0, 0xfffd0003, 0, 0", 0xfffe0002},
                       {"mov.b32 %r1, 0x04030201; vadd4.u32.u32.u32 %r0.b20, %r1.b0123, %r1, -1", 0xff05ff05},
                       {"vmin4.s32.s32.s32.add %r0, 0xff010203, 0x02020202, 100", 104},
                       {"vset2.u32.u32.ge %r0, 0x00050001, 0x00050002, 0", 0x10000},
                   });
}

TEST_F(Instructions, TheIndexOfAnArraysElementIsScaledByItsSize) {
  ExpectAll("%r0", {{".shared .b64 cells[8]; mov.u32 %r1, cells; mov.u32 %r0, cells[5]; sub.u32 %r0, %r0, %r1", 40}});
}

TEST_F(Instructions, IntegerArithmeticWrapsSaturatesAndCarries) {
  ExpectAll("%r0", {
                       {"add.sat.s32 %r0, 0x7fffffff, 1", 0x7fffffff},
                       {"sub.sat.s32 %r0, -2, 0x7fffffff", 0x80000000},
                       {"mul.hi.s32 %r0, -1, 2", 0xffffffff},
                       {"mul.hi.u32 %r0, -1, 2", 1},
                       {"mul.wide.s16 %r0, -2, 3", 0xfffffffa},
                       {"mul24.hi.u32 %r0, 0xffffffff, 0x10000", 0xffffff},
                       {"mad24.lo.s32 %r0, 0xffffff, 3, 1", 0xfffffffe},
                       {"div.s32 %r0, -7, 2", 0xfffffffd},
                       {"rem.s32 %r0, -7, 2", 0xffffffff},
                       {"div.u32 %r0, 1, 0", 0xffffffff},
                       {"div.u32 %r0, 0xfffffffe, 0xffffffff", 0},
                       {"div.s32 %r0, 0x80000000, -1", 0x80000000},
                       {"abs.s32 %r0, -5", 5},
                       {"min.u32 %r0, -1, 3", 3},
                       {"sad.s32 %r0, -1, 3, 10", 14},
                       {"add.cc.u32 %r1, -1, 1; addc.cc.u32 %r1, -1, 0; addc.u32 %r0, 5, 0", 6},
                       {"sub.cc.u32 %r1, 0, 1; subc.cc.u32 %r1, 7, 7; subc.u32 %r0, 5, 0", 4},
                       {"mad.lo.cc.u32 %r1, -1, 1, 1; madc.hi.u32 %r0, -1, 2, 10", 12},
                       {"dp4a.s32.u32 %r0, 0xff010203, 0xff010101, 1000", 751},
                       {"dp2a.hi.u32.s32 %r0, 0x00020003, 0xff020000, 1", 5},
                   });
  ExpectAll("%rd0", {
                        {"mul.hi.u64 %rd0, -1, -1", UINT64_MAX - 1},
                        {"mul.hi.s64 %rd0, -1, 5", UINT64_MAX},
                        {"mad.wide.s32 %rd0, -2, 3, 7", 1},
                        {"div.s64 %rd0, 0x8000000000000000, -1", 0x8000000000000000},
                    });
  ExpectAll("%h0", {{"mov.b16 %h1, 0xffff; add.s16 %h1, %h1, 3; max.u16 %h0, %h1, 5", 5},
                    {"shr.s16 %h0, 0x8000, 15", 0xffff},
                    {"mul.hi.s16 %h0, -2, 3", 0xffff}});
}

TEST_F(Instructions, BitOperationsHandleCountsPastTheWidth) {
  ExpectAll("%r0", {
                       {"shl.b32 %r0, 1, 32", 0},
                       {"shr.u32 %r0, -1, 40", 0},
                       {"shr.s32 %r0, -8, 40", 0xffffffff},
                       {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3},
                       {"shf.l.wrap.b32 %r0, 5, 6, 0", 6},
                       {"shf.r.clamp.b32 %r0, 5, 6, 40", 6},
                       {"bfe.u32 %r0, 0xabcd, 4, 8", 0xbc},
                       {"bfe.s32 %r0, 0xabcd, 4, 8", 0xffffffbc},
                       {"bfe.s32 %r0, 0x80000000, 28, 8", 0xfffffff8},
                       {"bfe.s32 %r0, -1, 3, 0", 0},
                       {"bfi.b32 %r0, 0xff, 0x1000, 4, 4", 0x10f0},
                       {"bfi.b32 %r0, -1, 7, 32, 4", 7},
                       {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x8741", 0xff774411},
                       {"prmt.b32.b4e %r0, 0x33221100, 0x77665544, 1", 0x66770011},
                       {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1e", 0x1e},
                       {"brev.b32 %r0, 0x12345678", 0x1e6a2c48},
                       {"clz.b64 %r0, 1", 63},
                       {"popc.b64 %r0, -1", 64},
                       {"bfind.s32 %r0, -5", 2},
                       {"bfind.u32 %r0, 0", 0xffffffff},
                       {"bfind.shiftamt.u32 %r0, 5", 29},
                       {"fns.b32 %r0, 0xaaaaaaaa, 3, 2", 5},
                       {"fns.b32 %r0, 0xaaaaaaaa, 2, -1", 1},
                       {"fns.b32 %r0, 0xaaaaaaaa, 2, 0", 0xffffffff},
                       {"bmsk.wrap.b32 %r0, 33, 2", 6},
                       {"bmsk.clamp.b32 %r0, 28, 40", 0xf0000000},
                       {"szext.wrap.s32 %r0, 0x1f, 4", 0xffffffff},
                       {"cnot.b32 %r0, 0", 1},
                       {"mov.b64 {_, %r0}, 0x1122334455667788", 0x11223344},
                       {"mov.b32 %r0, {1, 2, 3, 4}", 0x04030201},
                   });
}

TEST_F(Instructions, FloatArithmeticHonoursItsModifiers) {
  ExpectAll("%f0", {
                       {"add.rp.f32 %f0, 1.0, 1.0e-20", 0x3f800001},
                       {"sub.rz.f32 %f0, 1.0, 1.0e-20", 0x3f7fffff},
                       {"div.rm.f32 %f0, 1.0, 3.0", 0x3eaaaaaa},
                       {"div.rm.f32 %f0, 1.0, 3.0; div.rn.f32 %f0, 1.0, 3.0", 0x3eaaaaab},
                       {"fma.rn.f32 %f0, 0f3f800001, 0f3f800001, 0fbf800002", 0x28800000},
                       {"mul.f32 %f0, 0f00800000, 0.5", 0x00400000},
                       {"mul.ftz.f32 %f0, 0f00800000, -0.5", 0x80000000},
                       {"add.sat.f32 %f0, 0f7fc00000, 1.0", 0},
                       {"mul.sat.f32 %f0, 2.0, 3.0", 0x3f800000},
                       {"min.f32 %f0, 0f7fc00000, 2.0", 0x40000000},
                       {"min.f32 %f0, 0.0, 0f80000000", 0x80000000},
                       {"max.f32 %f0, 0f80000000, 0.0", 0},
                       {"copysign.f32 %f0, -1.0, 2.0", 0xc0000000},
                       {"div.approx.f32 %f0, 0f7f000000, 0f7f000000", 0},
                       {"ex2.approx.f32 %f0, 3.0", 0x41000000},
                       {"rsqrt.approx.f32 %f0, 4.0", 0x3f000000},
                       {"tanh.approx.f32 %f0, 50.0", 0x3f800000},
                   });
  ExpectAll("%fd0", {{"rcp.approx.ftz.f64 %fd0, 3.0", 0x3fd5555500000000},
                     {"rcp.approx.ftz.f64 %fd0, 0d800fffffffffffff", 0xfff0000000000000},
                     {"rsqrt.approx.ftz.f64 %fd0, 0d40100000ffffffff", 0x3fe0000000000000},
                     {"rsqrt.approx.f64 %fd0, 9.0", 0x3fd5555555555555}});
  ExpectAll("%fd0", {{"sqrt.rz.f64 %fd0, 2.0", 0x3ff6a09e667f3bcc}, {"rcp.rp.f64 %fd0, 3.0", 0x3fd5555555555556}});
  ExpectAll("%r0", {
                       {"add.f16x2 %r0, 0x3c004000, 0x3c003c00", 0x40004200},
                       {"fma.rn.relu.bf16x2 %r0, 0x3f80bf80, 0x40004000, 0x3f803f80", 0x40400000},
                       {"max.NaN.f16x2 %r0, 0x7e003c00, 0x3c004000", 0x7fff4000},
                       {"neg.bf16x2 %r0, 0x3f808000", 0xbf800000},
                   });
  ExpectAll("%h0", {{"fma.rn.f16 %h0, 0x3c01, 0x3c01, 0xbc02", 0x0010}, {"mul.ftz.f16 %h0, 0x0400, 0x3800", 0}});
}

TEST_F(Instructions, ComparisonsTreatNanAsTheirNameSays) {
  const auto holds = [](const std::string& code) {
    return RunBody(code + "; selp.u32 %r0, 1, 0, %p0; st.global.u32 [%mine], %r0;")[0] == 1;
  };
  const std::pair<std::string, const char*> relations[] = {{"eq", "010"}, {"ne", "101"}, {"lt", "100"},
                                                           {"le", "110"}, {"gt", "001"}, {"ge", "011"}};
  for (const auto& [name, truth] : relations) {
    for (int i = 0; i < 3; ++i) {
      for (const std::string type : {".f32", "u.f64", ".s32", ".s64"}) {
        EXPECT_EQ(holds("setp." + name + type + " %p0, " + std::to_string(i - 1) + ", 0"), truth[i] == '1')
            << name << type << i;
      }
    }
    EXPECT_FALSE(holds("setp." + name + ".f32 %p0, 0f7fc00000, 1.0"));
    EXPECT_TRUE(holds("setp." + name + "u.f32 %p0, 0f7fc00000, 1.0"));
  }
  EXPECT_TRUE(holds("setp.hi.u32 %p0, -1, 1"));
  EXPECT_TRUE(holds("mov.pred %p2, 0; setp.num.and.f32 %p1|%p0, 0f7fc00000, 1.0, !%p2"));
  EXPECT_TRUE(holds("testp.subnormal.f32 %p0, 0f00000001"));
  ExpectAll("%r0", {{"set.lt.f16x2.f16x2 %r0, 0x3c004000, 0x40003c00", 0x3c000000},
                    {"set.eq.u32.f32 %r0, 1.0, 1.0", 0xffffffff},
                    {"slct.u32.f32 %r0, 1, 2, 0f80000000", 1}});
}

TEST_F(Instructions, ConversionsRoundAndSaturate) {
  ExpectAll("%r0", {
                       {"cvt.rni.s32.f32 %r0, 2.5", 2},
                       {"cvt.rmi.s32.f32 %r0, -0.5", 0xffffffff},
                       {"cvt.rzi.s32.f32 %r0, 1.0e20", 0x7fffffff},
                       {"cvt.rzi.u32.f32 %r0, -3.0", 0},
                       {"cvt.rzi.s32.f32 %r0, 0f7fc00000", 0},
                       {"cvt.rzi.s8.f32 %r0, -300.0", 0xffffff80},
                       {"cvt.sat.u8.s32 %r0, -1", 0},
                       {"cvt.sat.s16.u32 %r0, 70000", 0x7fff},
                       {"cvt.s32.s8 %r0, 0x180", 0xffffff80},
                       {"cvt.u16.s8 %r0, 0x80", 0xff80},
                       {"cvt.rz.f32.u32 %r0, 0xffffffff", 0x4f7fffff},
                       {"cvt.rm.f32.u32 %r0, 0", 0},
                       {"cvt.rp.f32.f64 %r0, 1.0e-60", 1},
                       {"cvt.rna.tf32.f32 %r0, 0f3f801000", 0x3f802000},
                       {"cvt.rn.f16x2.f32 %r0, 1.0, 2.0", 0x3c004000},
                       {"cvt.rn.relu.bf16x2.f32 %r0, -1.0, 2.0", 0x00004000},
                   });
  ExpectAll("%h0", {
                       {"cvt.rn.f16.f32 %h0, 65520.0", 0x7c00},
                       {"cvt.rz.f16.f32 %h0, 1.0e9", 0x7bff},
                       {"cvt.rn.satfinite.f16.f32 %h0, -1.0e9", 0xfbff},
                       {"cvt.rp.f16.f32 %h0, 1.0e-20", 1},
                       {"cvt.rn.f16.f64 %h0, 0d3ff0020000000001", 0x3c01},
                       {"cvt.rn.f16.s64 %h0, -2049", 0xe800},
                       {"cvt.rn.bf16.f32 %h0, 0f3f818000", 0x3f82},
                       {"cvt.rmi.f16.f16 %h0, 0x3e00", 0x3c00},
                   });
  ExpectAll("%rd0", {{"cvt.rzi.u64.f64 %rd0, 1.0e30", UINT64_MAX},
                     {"mov.b64 %rd1, 0x180000000; cvt.s64.s32 %rd0, %rd1", 0xffffffff80000000}});
}

TEST_F(Instructions, EveryHalfWidensExactlyAndMidpointsRoundToEven) {
  const Buffer<uint32_t> out(2 * 0x7c00);
  Check(Launch(Kernel(R"(mad.lo.u32 %r0, %ctaid.x, 32, %t; mad.wide.u32 %rd0, %r0, 8, %out; add.u32 %r1, %r0, 1;
    cvt.f32.f16 %f0, %r0; cvt.f32.f16 %f1, %r1; add.f32 %f1, %f0, %f1; mul.f32 %f1, %f1, 0.5; cvt.f64.f32 %fd0, %f1;
    cvt.rn.f16.f32 %h0, %f1; cvt.rn.f16.f64 %h1, %fd0; mov.b32 %r2, {%h0, %h1}; st.global.v2.b32 [%rd0], {%f0, %r2};)"),
               {.blocks = 0x7c00 / 32}, out.address, out.address));
  const std::vector<uint32_t> words = out.Read();
  for (int bits = 0; bits < 0x7c00; ++bits) {
    const float value = bits < 1024 ? std::ldexp(bits, -24) : std::ldexp(1024 + bits % 1024, bits / 1024 - 25);
    ASSERT_EQ(std::bit_cast<float>(words[2 * bits]), value);
    ASSERT_EQ(words[2 * bits + 1], (bits + bits % 2) * 0x10001U);
  }
}

TEST_F(Instructions, LoadsExtendIntoWiderRegisters) {
  ExpectAll("%rd0",
            {
                {"st.shared.u8 [tile+1], 0x80; ld.shared.s8 %rd0, [tile+1]", 0xffffffffffffff80},
                {"st.shared.v4.u16 [tile], {1, 2, 3, -4}; cvta.shared.u64 %rd1, tile; ld.v2.u32 {_, %rd0}, [%rd1]",
                 0xfffc0003},
                {"cvta.shared.u64 %rd1, tile; isspacep.shared %p0, %rd1; isspacep.global %p1, %rd1; xor.pred %p0, %p0, "
                 "%p1; selp.u64 %rd0, 1, 0, %p0",
                 1},
            });
}

TEST_F(Instructions, AtomicsReturnTheOldValueAndLeaveTheNew) {
  const Case cases[] = {
      {"inc.u32 %r0, [%out], 5", 0},           {"dec.u32 %r0, [%out], 3", 3},
      {"min.s32 %r0, [%out], -1", 0xffffffff}, {"min.u32 %r0, [%out], -1", 5},
      {"cas.b32 %r0, [%out], 4, 9", 5},        {"cas.b16 %r0, [%out], 5, 9", 9},
      {"exch.b32 %r0, [%out], 7", 7},          {"xor.b32 %r0, [%out], 6", 3},
      {"add.f32 %r0, [%out], 0f00000001", 0},  {"add.noftz.f16x2 %r0, [%out], 0x3c000001", 0x3c000006},
  };
  for (const Case& c : cases) {
    const Buffer<uint32_t> out(std::vector<uint32_t>{5, 0});
    Check(Launch(Kernel(std::string("atom.relaxed.gpu.global.") + c.code + "; st.global.u32 [%out+4], %r0;"),
                 {.threads = 1}, out.address, out.address));
    EXPECT_THAT(out.Read(), testing::ElementsAre(c.expected, 5)) << c.code;
  }
}

}  // namespace
}  // namespace mydev::sim
