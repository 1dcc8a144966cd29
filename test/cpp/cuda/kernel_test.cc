#include "csrc/cuda/kernel.h"

#include <sys/wait.h>
#include <unistd.h>

#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/driver/driver.h"
#include "csrc/cuda/driver/graph.h"
#include "csrc/cuda/jit/compiler.h"
#include "csrc/cuda/jit/kernel_cache.h"
#include "csrc/cuda/jit/kernel_state.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"
#include "csrc/runtime/synchronize.h"
#include "test/cpp/runtime/started_test.h"

namespace mydev::cuda {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using Kernels = StartedTest;

constexpr char kStore[] =
    "template <int kFactor> __global__ void store(int* out, int value) { *out = kFactor * value; }";

int StoreAndRead(const Kernel& kernel, int device, int value) {
  const Stream stream = CurrentStream(device);
  const BufferPtr buffer = AllocateBuffer(sizeof(int), stream).value();
  int result = 0;
  EXPECT_EQ(kernel.Launch(stream, {}, buffer->data(), value), absl::OkStatus());
  EXPECT_EQ(CopyBytes({&result}, {buffer->data(), device}, sizeof(int)), absl::OkStatus());
  return result;
}

int64_t CodeFetches() { return GetCompilerCounters().compiles + GetCompilerCounters().disk_hits; }

TEST_F(Kernels, OneCompileServesEveryThreadAndDevice) {
  const int64_t before = CodeFetches();
  OnFourThreads([](int thread) {
    for (int device = 0; device < kTestDevices; ++device) {
      EXPECT_EQ(StoreAndRead(KernelFromSource(kStore, "store<3>").value(), device, thread), 3 * thread);
    }
  });
  EXPECT_EQ(CodeFetches(), before + 1);
}

TEST_F(Kernels, BadLaunchesAreRefusedBeforeTheDriverSeesThem) {
  const Kernel kernel = KernelFromSource(kStore, "store<1>").value();
  const Stream stream = DefaultStream(0);
  void* null = nullptr;
  EXPECT_THAT(MessageOf(kernel.Launch(stream, {}, null)), HasSubstr("'store<1>': it takes 2 arguments, but got 1"));
  EXPECT_THAT(MessageOf(kernel.Launch(stream, {}, null, 1.0)), HasSubstr("has 4 bytes, but its argument has 8"));
  EXPECT_THAT(MessageOf(kernel.Launch(stream, {{1, 65536}, {}}, null, 1)), HasSubstr("the grid is (1, 65536, 1)"));
  EXPECT_THAT(MessageOf(kernel.Launch(stream, {{}, {64, 32}}, null, 1)), HasSubstr("at most 1024 threads"));
  EXPECT_THAT(MessageOf(kernel.Launch(stream, {{}, {}, 1 << 20}, null, 1)), HasSubstr("dynamic shared memory"));
  ASSERT_OK(kernel.Launch(stream, {{0}, {}}, null, 1));
  EXPECT_EQ(StoreAndRead(kernel, 0, 7), 7);
}

TEST_F(Kernels, AnEvictedKernelKeepsWorkingAndIsFetchedAgain) {
  const Kernel held = KernelFromSource(kStore, "store<5>").value();
  EXPECT_EQ(StoreAndRead(held, 0, 1), 5);
  for (size_t i = 0; i < kMaxCachedKernels; ++i) ASSERT_OK(KernelFromSource("", Cat("never_launched", i)).status());
  const int64_t before = CodeFetches();
  EXPECT_EQ(StoreAndRead(held, 0, 2), 10);
  EXPECT_EQ(StoreAndRead(KernelFromSource(kStore, "store<5>").value(), 0, 3), 15);
  EXPECT_EQ(CodeFetches(), before + 1);
}

TEST_F(Kernels, DroppedKernelsAreUnloadedWithoutHarmingOthers) {
  for (int round = 0; round < 8; ++round) {
    for (int device = 0; device < 2; ++device) {
      for (int copy = 0; copy < 10; ++copy) {
        const Kernel kernel(std::make_shared<Kernel::State>(ProgramFromSource(kStore, "store<2>")));
        EXPECT_EQ(StoreAndRead(kernel, device, copy), 2 * copy);
      }
    }
  }
}

TEST_F(Kernels, UnloadingLeavesACaptureOnAnotherStreamValid) {
  const auto fresh = [] { return Kernel(std::make_shared<Kernel::State>(ProgramFromSource(kStore, "store<2>"))); };
  std::vector<Kernel> dropped;
  for (int copy = 0; copy < 64; ++copy) EXPECT_EQ(StoreAndRead(dropped.emplace_back(fresh()), 4, 1), 2);
  dropped.clear();
  const auto graph = Graph::BeginCapture(StreamFromPool(4).value(), NewPoolId()).value();
  EXPECT_EQ(StoreAndRead(fresh(), 4, 2), 4);
  ASSERT_OK(graph->EndCapture());
}

TEST_F(Kernels, ACopyBetweenDevicesCanBeCaptured) {
  const Stream stream = StreamFromPool(5).value();
  const BufferPtr source = AllocateBuffer(1, stream).value();
  const BufferPtr target = AllocateBuffer(1, DefaultStream(6)).value();
  const auto graph = Graph::BeginCapture(stream, NewPoolId()).value();
  ASSERT_OK(GetEngine().FillBytes(source->data(), 'x', 1, stream));
  ASSERT_OK(GetEngine().Copy({target->data(), 6}, {source->data(), 5}, 1, stream));
  ASSERT_OK(graph->EndCapture());
  ASSERT_OK(graph->Launch(stream));
  ASSERT_OK(Synchronize(stream));
  char copied = 0;
  ASSERT_OK(CopyBytes({&copied}, {target->data(), 6}, 1));
  EXPECT_EQ(copied, 'x');
}

TEST_F(Kernels, CopiesReachMoreDevicesThanCanBePeers) {
  const BufferPtr source = AllocateBuffer(1, DefaultStream(8)).value();
  ASSERT_OK(GetEngine().FillBytes(source->data(), 'x', 1, DefaultStream(8)));
  for (int device = 0; device < kTestDevices; ++device) {
    const BufferPtr target = AllocateBuffer(1, DefaultStream(device)).value();
    char copied = 0;
    ASSERT_OK(CopyBytes({target->data(), device}, {source->data(), 8}, 1));
    ASSERT_OK(CopyBytes({&copied}, {target->data(), device}, 1));
    EXPECT_EQ(copied, 'x');
  }
  EXPECT_THAT(MessageOf(MYDEV_DRIVER_CALL(8, CtxEnablePeerAccess, PrimaryContext(11).value(), 0)),
              HasSubstr("TOO_MANY_PEERS"));
}

TEST_F(Kernels, ACardNewerThanNvrtcGetsCodeForTheFirstOfItsGeneration) {
  EXPECT_THAT(Compile(ProgramFromSource(kStore, "store<1>"), 99)->log, HasSubstr("'sm_90'"));
  EXPECT_THAT(Compile(ProgramFromSource(kStore, "store<1>"), 109)->log, testing::ContainsRegex("'sm_(90|100)'"));
}

TEST_F(Kernels, AnotherLibrarysContextIsPutBack) {
  const Kernel kernel = KernelFromSource(kStore, "store<1>").value();
  EXPECT_EQ(StoreAndRead(kernel, 0, 1), 1);
  for (const int their_device : {0, 7}) {
    CUcontext theirs = PrimaryContext(their_device).value();
    Driver().CtxSetCurrent(theirs);
    EXPECT_EQ(StoreAndRead(kernel, 1, 2), 2);
    CUcontext current = nullptr;
    Driver().CtxGetCurrent(&current);
    EXPECT_EQ(current, theirs);
  }
}

TEST_F(Kernels, AFlaggedErrorNamesItsOpOnceAndLeavesTheDeviceUsable) {
  const Kernel kernel = KernelFromSource(R"(
    #include "csrc/cuda/kernels/errors.cuh"
    __global__ void check(int64_t index, mydev::device::ErrorSink sink) { mydev::device::check_index(index, 4, sink); }
  )",
                                         "check")
                            .value();
  for (const int64_t index : {9, -2}) {
    {
      const OpNameScope name("lookup");
      ASSERT_OK(kernel.Launch(DefaultStream(3), {{2}, {64}}, index, GetIndexErrorSink(DefaultStream(3)).value()));
    }
    const absl::Status error = GetEngine().SynchronizeDevice(3);
    EXPECT_EQ(error.code(), absl::StatusCode::kOutOfRange);
    EXPECT_THAT(MessageOf(error), AllOf(HasSubstr(Cat("lookup(): index ", index, " is")), HasSubstr("size 4")));
    ASSERT_OK(GetEngine().SynchronizeDevice(3));
  }
}

TEST_F(Kernels, AForkedChildIsToldToSpawn) {
  const pid_t child = fork();
  if (child == 0) _exit(MessageOf(GetEngine().Allocate(0, 64).status()).find("spawn") == std::string::npos);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(Kernels, AMissingFileIsNamed) {
  EXPECT_THAT(MessageOf(KernelFromFile("absent.cuh", "kernel").status()), HasSubstr("no kernel file absent.cuh"));
}

}  // namespace
}  // namespace mydev::cuda
