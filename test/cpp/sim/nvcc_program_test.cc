#include <algorithm>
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

TEST_P(Programs, TheBlocksOfACooperativeLaunchWaitForEachOther) {
  std::vector<int> values(5 * 64);
  std::iota(values.begin(), values.end(), 0);
  Buffer<int> buffer(values);
  int rounds = 3;
  void* arguments[] = {&buffer.address, &rounds};
  Check(cuLaunchCooperativeKernel(Function(LoadPrograms(), "rotate_blocks"), 5, 1, 1, 64, 1, 1, 0, nullptr, arguments));
  std::ranges::rotate(values, values.begin() + rounds * 64);
  EXPECT_EQ(buffer.Read(), values);
}

TEST_P(Programs, EachPieceOfTheHeapHasItsOwnBoundsAndLife) {
  const auto run = [](int index, int frees) {
    Check(cuDevicePrimaryCtxReset(0));
    Check(Launch(Function(LoadPrograms(), "misuse_heap"), {}, index, frees));
    return cuCtxSynchronize();
  };
  EXPECT_EQ(run(2, 0), CUDA_SUCCESS);
  EXPECT_TRUE(Failed(run(3, 0), CUDA_ERROR_ILLEGAL_ADDRESS, "malloc"));
  EXPECT_TRUE(Failed(run(0, 1), CUDA_ERROR_ILLEGAL_ADDRESS, "malloc"));
  EXPECT_TRUE(Failed(run(0, 2), CUDA_ERROR_ILLEGAL_ADDRESS, "already free"));
}

TEST_P(Programs, ParametersMayExceed4096Bytes) {
  std::array<int, 8000> table{};
  std::iota(table.begin(), table.end(), 0);
  const Buffer<int> out(32);
  Check(Launch(Function(LoadPrograms(), "large_parameters"), {}, table, out.address));
  EXPECT_EQ(out.Read()[31], 31 * 250);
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
