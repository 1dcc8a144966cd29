// What other clients of the driver call: entry points by name, libraries, the linker and extended launches.
#include <dlfcn.h>

#include "test/cpp/sim/harness.h"

namespace mydev::sim {
namespace {

using Clients = SimTest;

const std::string kStoreThread = "st.global.u32 [%mine], %t;";

TEST_F(Clients, AnEntryPointThatIsMissingSaysSo) {
  CUdeviceptr address = 0;
  EXPECT_TRUE(Failed(cuMemAllocManaged(&address, 4, 0), CUDA_ERROR_NOT_SUPPORTED, "lacks cuMemAllocManaged"));
  void* function = nullptr;
  CUdriverProcAddressQueryResult status{};
  Check(cuGetProcAddress("cuMemcpy2D", &function, 12000, 0, &status));
  ASSERT_EQ(function, reinterpret_cast<void*>(cuMemcpy2D_v2));
  EXPECT_EQ(cuMemcpy2D(nullptr), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_NE(dlsym(RTLD_DEFAULT, "cuLaunchKernel_ptsz"), nullptr);
  Check(cuGetProcAddress("cuLibraryLoadData", &function, 11000, 0, &status));
  EXPECT_EQ(status, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
}

TEST_F(Clients, ALibrarysKernelRunsInEveryContextAndAfterAReset) {
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  Check(cuLibraryLoadData(&library, KernelText(kStoreThread).c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  EXPECT_EQ(cuLibraryGetKernel(&kernel, library, "absent"), CUDA_ERROR_NOT_FOUND);
  Check(cuLibraryGetKernel(&kernel, library, "test"));
  auto* const function = reinterpret_cast<CUfunction>(kernel);
  for (const int device : {1, 0, 1}) {
    Check(cuDevicePrimaryCtxReset(device));
    Check(cuCtxSetCurrent(contexts_[device]));
    const Buffer<int> out(3);
    Check(Launch(function, {.threads = 3}, out.address, out.address));
    EXPECT_THAT(out.Read(), testing::ElementsAre(0, 1, 2));
  }
  Check(cuLibraryUnload(library));
  EXPECT_EQ(Launch(function, {}, 0L, 0L), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(cuLibraryLoadData(&library, "nonsense", nullptr, nullptr, 0, nullptr, nullptr, 0), CUDA_ERROR_INVALID_PTX);
}

TEST_F(Clients, TheLinkerTakesOnePieceOfPtx) {
  std::string ptx = KernelText(kStoreThread);
  CUlinkState link = nullptr;
  Check(cuLinkCreate(0, nullptr, nullptr, &link));
  const auto add = [&] {
    return cuLinkAddData(link, CU_JIT_INPUT_PTX, ptx.data(), ptx.size(), "", 0, nullptr, nullptr);
  };
  Check(add());
  EXPECT_EQ(add(), CUDA_ERROR_NOT_SUPPORTED);
  void* image = nullptr;
  Check(cuLinkComplete(link, &image, nullptr));
  EXPECT_NE(Function(Load(static_cast<const char*>(image)), "test"), nullptr);
  Check(cuLinkDestroy(link));
}

TEST_F(Clients, ACooperativeGridMustFitTheCard) {
  CUfunction kernel = Kernel("");
  int blocks = 0;
  Check(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, 1024, 0));
  EXPECT_EQ(blocks, 2);
  Check(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, 32, 40 << 10));
  EXPECT_EQ(blocks, 164 / (40 + 4 + 1));
  int threads = 0;
  Check(cuOccupancyMaxPotentialBlockSize(&blocks, &threads, kernel, nullptr, 0, 300));
  EXPECT_EQ(std::pair(blocks, threads), std::pair(8 * 108, 256));

  int64_t zero = 0;
  void* parameters[] = {&zero, &zero};
  const auto launch = [&](unsigned grid) {
    return cuLaunchCooperativeKernel(kernel, grid, 1, 1, 1024, 1, 1, 0, nullptr, parameters);
  };
  EXPECT_EQ(launch(2 * 108), CUDA_SUCCESS);
  EXPECT_TRUE(Failed(launch(2 * 108 + 1), CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, "216 fit"));
}

TEST_F(Clients, ALaunchAttributeThatWouldBeIgnoredWronglyIsRefused) {
  CUlaunchAttribute attribute{};
  const CUlaunchConfig config{1, 1, 1, 32, 1, 1, 0, nullptr, &attribute, 1};
  int64_t zero = 0;
  void* parameters[] = {&zero, &zero};
  attribute.id = CU_LAUNCH_ATTRIBUTE_PRIORITY;
  EXPECT_EQ(cuLaunchKernelEx(&config, Kernel(""), parameters, nullptr), CUDA_SUCCESS);
  attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT;
  EXPECT_EQ(cuLaunchKernelEx(&config, Kernel(""), parameters, nullptr), CUDA_ERROR_NOT_SUPPORTED);
}

TEST_F(Clients, ALimitIsKeptUntilAReset) {
  size_t bytes = 0;
  Check(cuCtxSetLimit(CU_LIMIT_PRINTF_FIFO_SIZE, 123));
  Check(cuCtxGetLimit(&bytes, CU_LIMIT_PRINTF_FIFO_SIZE));
  EXPECT_EQ(bytes, 123);
  Check(cuDevicePrimaryCtxReset(0));
  Check(cuCtxGetLimit(&bytes, CU_LIMIT_PRINTF_FIFO_SIZE));
  EXPECT_EQ(bytes, 1 << 20);
  EXPECT_EQ(cuCtxSetLimit(CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 1), CUDA_ERROR_UNSUPPORTED_LIMIT);
}

}  // namespace
}  // namespace mydev::sim
