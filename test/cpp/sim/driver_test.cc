// Memory, streams and events through the driver API.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "test/cpp/sim/harness.h"

namespace mydev::sim {
namespace {

using testing::Each;
using testing::ElementsAre;
IN_BOTH_MODES(Driver);
using DeferredWork = StrictTest;

const std::string kIncrement = "red.global.add.u32 [%mine], 1;";

TEST_P(Driver, CopiesAndFillsMoveTheRightBytes) {
  const Buffer<uint16_t> a(std::vector<uint16_t>{1, 2, 3, 4});
  const Buffer<uint16_t> b(4);
  Check(cuMemsetD16(a.address + 2, 9, 2));
  Check(cuMemcpyDtoD(b.address + 2, a.address, 6));
  EXPECT_THAT(b.Read(), ElementsAre(0, 1, 9, 9));
  EXPECT_TRUE(Failed(cuMemcpyDtoD(b.address + 2, a.address, 8), CUDA_ERROR_INVALID_VALUE, "not within one allocation"));
  EXPECT_EQ(cuMemsetD32(a.address + 2, 0, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemcpyDtoH(reinterpret_cast<void*>(a.address), b.address, 2), CUDA_ERROR_INVALID_VALUE);
}

TEST_P(Driver, AllocationsCountAgainstTheCard) {
  size_t before = 0;
  size_t after = 0;
  CUdeviceptr address = 0;
  Check(cuMemGetInfo(&before, nullptr));
  Check(cuMemAlloc(&address, 1 << 20));
  Check(cuMemGetInfo(&after, nullptr));
  EXPECT_EQ(before - after, 1 << 20);
  EXPECT_EQ(cuMemAlloc(&address, before), CUDA_ERROR_OUT_OF_MEMORY);
  CUdeviceptr base = 0;
  Check(cuPointerGetAttribute(&base, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address + 100));
  EXPECT_EQ(base, address);
}

TEST_P(Driver, KernelsReachPinnedAndRegisteredMemory) {
  uint32_t* pinned = nullptr;
  Check(cuMemHostAlloc(reinterpret_cast<void**>(&pinned), 4, CU_MEMHOSTALLOC_DEVICEMAP));
  *pinned = 0;
  uint32_t registered = 42;
  Check(cuMemHostRegister(&registered, 4, 0));
  EXPECT_EQ(cuMemHostRegister(&registered, 4, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  CUdeviceptr mapped = 0;
  Check(cuMemHostGetDevicePointer(&mapped, pinned, 0));
  Check(Launch(Kernel("ld.global.u32 %r0, [%in]; st.global.u32 [%out], %r0;"), {}, mapped, &registered));
  Check(cuStreamSynchronize(nullptr));
  EXPECT_EQ(*pinned, 42);
  Check(cuMemHostUnregister(&registered));
}

TEST_P(Driver, ParametersMayComeInOneBufferAndTheWorkIsCounted) {
  const Buffer<uint32_t> out(64);
  std::array<CUdeviceptr, 2> buffer = {out.address, 0};
  size_t size = sizeof(buffer);
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &buffer, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  const auto counts = [] {
    return std::array{Counter("launches"), Counter("global_bytes_written"), Counter("instructions")};
  };
  const auto before = counts();
  Check(cuLaunchKernel(Kernel("st.global.u32 [%mine], 7;"), 1, 1, 1, 64, 1, 1, 0, nullptr, nullptr, extra));
  EXPECT_THAT(out.Read(), Each(7));
  EXPECT_THAT(counts(), ElementsAre(before[0] + 1, before[1] + 256, before[2] + 2 * 6));
}

TEST_P(Driver, ThreadsMayShareAContext) {
  const Buffer<uint32_t> out(32);
  CUfunction increment = Kernel(kIncrement);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      Check(cuCtxPushCurrent(contexts_[0]));
      CUstream stream = NewStream();
      for (int i = 0; i < 50; ++i) Check(Launch(increment, {.stream = stream}, out.address, out.address));
      Check(cuStreamSynchronize(stream));
    });
  }
  threads.clear();
  EXPECT_THAT(out.Read(), Each(200));
}

TEST_P(Driver, AHostFunctionRunsInStreamOrderAndMayNotCallTheDriver) {
  CUresult inner = CUDA_SUCCESS;
  Check(cuLaunchHostFunc(nullptr, [](void* result) { *static_cast<CUresult*>(result) = cuCtxSynchronize(); }, &inner));
  Check(cuStreamSynchronize(nullptr));
  EXPECT_EQ(inner, CUDA_ERROR_NOT_PERMITTED);
}

TEST_P(Driver, EventsTimeTheWorkBetweenThem) {
  CUevent start = NewEvent();
  CUevent end = NewEvent();
  float milliseconds = 0;
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, start, end), CUDA_ERROR_INVALID_HANDLE);
  Check(cuEventRecord(start, nullptr));
  Check(cuLaunchHostFunc(nullptr, [](void*) { usleep(2000); }, nullptr));
  Check(cuEventRecord(end, nullptr));
  Check(cuEventSynchronize(end));
  Check(cuEventElapsedTime(&milliseconds, start, end));
  EXPECT_GE(milliseconds, 2);
  Check(cuEventDestroy(end));
  EXPECT_EQ(cuEventQuery(end), CUDA_ERROR_INVALID_HANDLE);
}

TEST_P(Driver, AForkedChildIsRefused) {
  const pid_t child = fork();
  if (child == 0) _exit(cuCtxSynchronize());
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), CUDA_ERROR_NOT_INITIALIZED);
}

TEST(EntryPoints, GetProcAddressGivesTheVersionAskedFor) {
  const auto find = [](const char* name, int version) {
    void* function = nullptr;
    Check(cuGetProcAddress(name, &function, version, 0, nullptr));
    return function;
  };
  EXPECT_EQ(find("cuMemAlloc", 12000), reinterpret_cast<void*>(cuMemAlloc_v2));
  EXPECT_EQ(find("cuCtxSynchronize", 12000), reinterpret_cast<void*>(cuCtxSynchronize));
  EXPECT_EQ(find("cuCtxSynchronize", 13000), reinterpret_cast<void*>(cuCtxSynchronize_v2));
  EXPECT_EQ(find("cuserid", 13000), nullptr);
}

TEST_F(DeferredWork, AMissingStreamWaitReadsStaleData) {
  for (const bool waits : {false, true}) {
    const Buffer<uint32_t> produced(1);
    const Buffer<uint32_t> consumed(1);
    CUstream producer = NewStream();
    CUstream consumer = NewStream();
    CUevent done = NewEvent();
    Check(cuMemsetD32Async(produced.address, 7, 1, producer));
    Check(cuEventRecord(done, producer));
    if (waits) Check(cuStreamWaitEvent(consumer, done, 0));
    Check(cuMemcpyDtoDAsync(consumed.address, produced.address, 4, consumer));
    Check(cuCtxSynchronize());
    EXPECT_THAT(consumed.Read(), ElementsAre(waits ? 7 : 0));
  }
}

TEST_F(DeferredWork, FreeingDoesNotWaitForIt) {
  const Buffer<uint32_t> freed(1);
  Check(cuMemsetD32Async(freed.address, 7, 1, NewStream()));
  Check(cuMemFree(freed.address));
  EXPECT_TRUE(Failed(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS, "freed memory"));
}

TEST_F(DeferredWork, OnlyBlockingStreamsAreOrderedWithTheLegacyStream) {
  const Buffer<uint32_t> out(2);
  Check(cuMemsetD32Async(out.address, 7, 1, NewStream(CU_STREAM_DEFAULT)));
  Check(cuMemsetD32Async(out.address + 4, 7, 1, NewStream()));
  EXPECT_THAT(out.Read(), ElementsAre(7, 0));
}

TEST_F(DeferredWork, APageableSourceIsReadAtOnceAndAPinnedOneLater) {
  const Buffer<uint32_t> out(2);
  std::array<uint32_t, 2> source = {1, 1};
  Check(cuMemHostRegister(&source[1], 4, 0));
  for (int i = 0; i < 2; ++i) Check(cuMemcpyHtoDAsync(out.address + 4 * i, &source[i], 4, nullptr));
  source = {2, 2};
  EXPECT_THAT(out.Read(), ElementsAre(1, 2));
}

TEST_F(DeferredWork, PollingSaysNotReadyOnceAndThenEnds) {
  CUstream stream = NewStream();
  Check(cuMemsetD8Async(Buffer<char>(1).address, 0, 1, stream));
  EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
  EXPECT_EQ(cuStreamQuery(stream), CUDA_SUCCESS);
}

}  // namespace
}  // namespace mydev::sim
