#include <array>
#include <numeric>

#include "test/cpp/sim/harness.h"

namespace mydev::sim {
namespace {

IN_BOTH_MODES(Programs);

CUmodule LoadPrograms() { return Load(ReadFile(COMPILED_PTX_DIR "/programs.ptx")); }

TEST_P(Programs, DivergentCallsPassStructsAndPointersToLocals) {
  const Buffer<double> out(32);
  Check(Launch(Function(LoadPrograms(), "calls"), {}, out.address, 4));
  const std::vector<double> values = out.Read();
  for (int t = 0; t < 32; ++t) EXPECT_EQ(values[t], (t % 3 == 0 ? 7 : t + 0.5) + 100 * (t % 2 + 1) + 3000) << t;
}

TEST_P(Programs, DeepRecursionIsAFault) {
  Check(Launch(Function(LoadPrograms(), "calls"), {}, Buffer<double>(32).address, 20));
  EXPECT_TRUE(Failed(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED, "recursion"));
}

TEST_P(Programs, OneGenericLoadReachesEveryStateSpaceAndTablesAreInitialized) {
  std::array<int16_t, 40> table{};
  std::iota(table.begin(), table.end(), -10);
  CUmodule module = LoadPrograms();
  CUdeviceptr scales = 0;
  Check(cuModuleGetGlobal(&scales, nullptr, module, "scales"));
  const float new_scale = 2;
  Check(cuMemcpyHtoD(scales, &new_scale, sizeof(new_scale)));
  const Buffer<float> out(32);
  Check(Launch(Function(module, "tables"), {.shared_bytes = 64}, out.address, table));
  const std::vector<float> values = out.Read();
  for (int t = 0; t < 32; ++t) EXPECT_EQ(values[t], table[t + t % 4] * (std::array{2, 10, 100}[t % 3]) + 6) << t;
}

TEST_P(Programs, PrintfPrintsAndAssertNamesItsCondition) {
  testing::internal::CaptureStdout();
  Check(Launch(Function(LoadPrograms(), "talk"), {.threads = 2}, 1));
  EXPECT_TRUE(Failed(cuCtxSynchronize(), CUDA_ERROR_ASSERT, "threadIdx.x < limit"));
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "thread 0  0.50 10000000000|thread 1  0.50 10000000000|");
}

}  // namespace
}  // namespace mydev::sim
