// Stream capture, its rules, and graph launches.
#include <functional>
#include <thread>

#include "test/cpp/sim/harness.h"

namespace mydev::sim {
namespace {

using testing::Each;
IN_BOTH_MODES(Capture);
using StrictCapture = StrictTest;

CUstream Begin(CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL, unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = NewStream(flags);
  Check(cuStreamBeginCapture(stream, mode));
  return stream;
}

CUresult TryEnd(CUstream stream) {
  CUgraph graph = nullptr;
  return cuStreamEndCapture(stream, &graph);
}

CUgraphExec End(CUstream stream) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  Check(cuStreamEndCapture(stream, &graph));
  Check(cuGraphInstantiateWithFlags(&executable, graph, 0));
  Check(cuGraphDestroy(graph));
  return executable;
}

CUevent Recorded(CUstream stream) {
  CUevent event = NewEvent();
  Check(cuEventRecord(event, stream));
  return event;
}

CUresult Allocate() {
  CUdeviceptr address = 0;
  return cuMemAlloc(&address, 4);
}

TEST_P(Capture, WorkRunsAtEachLaunchAndNotDuringCapture) {
  const Buffer<uint32_t> out(32);
  CUfunction increment = Kernel("red.global.add.u32 [%mine], 1;");
  const uint64_t launches = Counter("launches");
  const uint64_t graph_launches = Counter("graph_launches");
  CUstream stream = Begin();
  Check(Launch(increment, {.stream = stream}, out.address, out.address));
  CUgraphExec graph = End(stream);
  for (int i = 0; i < 3; ++i) Check(cuGraphLaunch(graph, nullptr));
  Check(cuGraphExecDestroy(graph));
  EXPECT_THAT(out.Read(), Each(3));
  EXPECT_EQ(Counter("launches"), launches);
  EXPECT_EQ(Counter("graph_launches"), graph_launches + 3);
}

TEST_P(Capture, EachForbiddenCallFailsAndInvalidatesTheCapture) {
  CUevent outside = Recorded(nullptr);
  const std::pair<CUresult, std::function<CUresult(CUstream)>> cases[] = {
      {CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuStreamSynchronize},
      {CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuStreamQuery},
      {CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](CUstream) { return cuCtxSynchronize(); }},
      {CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](CUstream) { return Allocate(); }},
      {CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&](CUstream) { return cuEventQuery(outside); }},
      {CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, [](CUstream) { return cuEventRecord(NewEvent(), nullptr); }},
      {CUDA_ERROR_STREAM_CAPTURE_ISOLATION, [&](CUstream stream) { return cuStreamWaitEvent(stream, outside, 0); }},
      {CUDA_ERROR_CAPTURED_EVENT, [](CUstream stream) { return cuEventSynchronize(Recorded(stream)); }},
      {CUDA_ERROR_STREAM_CAPTURE_MERGE,
       [](CUstream stream) { return cuStreamWaitEvent(stream, Recorded(Begin()), 0); }},
  };
  for (const auto& [code, call] : cases) {
    CUstream stream = Begin(CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_DEFAULT);
    EXPECT_EQ(call(stream), code);
    CUstreamCaptureStatus status{};
    Check(cuStreamIsCapturing(stream, &status));
    EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    EXPECT_EQ(TryEnd(stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  }
}

TEST_P(Capture, TheModeSaysWhichThreadsMayAllocate) {
  const auto allowed = [&](CUstreamCaptureMode mode, bool same_thread) {
    CUstream stream = Begin(mode);
    if (same_thread) Allocate();
    if (!same_thread) std::thread([&] { Check(cuCtxSetCurrent(contexts_[0])), Allocate(); }).join();
    return TryEnd(stream) == CUDA_SUCCESS;
  };
  EXPECT_FALSE(allowed(CU_STREAM_CAPTURE_MODE_GLOBAL, false));
  EXPECT_TRUE(allowed(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, false));
  EXPECT_FALSE(allowed(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, true));
  EXPECT_TRUE(allowed(CU_STREAM_CAPTURE_MODE_RELAXED, true));
}

TEST_P(Capture, MustEndWhereItBeganWithAllStreamsJoined) {
  const Buffer<uint32_t> out(1);
  EXPECT_EQ(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CUstream side = NewStream();
  EXPECT_EQ(TryEnd(side), CUDA_ERROR_ILLEGAL_STATE);
  CUstream origin = Begin();
  Check(cuStreamWaitEvent(side, Recorded(origin), 0));
  Check(cuMemsetD32Async(out.address, 1, 1, side));
  EXPECT_EQ(TryEnd(origin), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  origin = Begin();
  Check(cuStreamWaitEvent(side, Recorded(origin), 0));
  EXPECT_EQ(TryEnd(side), CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  std::thread([&] { EXPECT_EQ(TryEnd(origin), CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD); }).join();
}

TEST_F(StrictCapture, BranchesAreOrderedOnlyByTheirEvents) {
  for (const bool joins_first : {false, true}) {
    const Buffer<uint32_t> produced(1);
    const Buffer<uint32_t> consumed(1);
    CUstream side = NewStream();
    CUstream origin = Begin();
    Check(cuStreamWaitEvent(side, Recorded(origin), 0));
    Check(cuMemsetD32Async(produced.address, 7, 1, side));
    if (joins_first) Check(cuStreamWaitEvent(origin, Recorded(side), 0));
    Check(cuMemcpyDtoDAsync(consumed.address, produced.address, 4, origin));
    Check(cuStreamWaitEvent(origin, Recorded(side), 0));
    Check(cuGraphLaunch(End(origin), nullptr));
    EXPECT_THAT(consumed.Read(), Each(joins_first ? 7 : 0));
  }
}

TEST_P(Capture, ThePeerFormOfACopyCannotBeCaptured) {
  const Buffer<uint32_t> buffer(2);
  CUstream stream = Begin(CU_STREAM_CAPTURE_MODE_RELAXED);
  EXPECT_EQ(cuMemcpyPeerAsync(buffer.address, contexts_[0], buffer.address + 4, contexts_[0], 4, stream),
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(TryEnd(stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(StrictCapture, LaunchesOfOneGraphAreInOrderOnAnyStreams) {
  const Buffer<uint32_t> total(1);
  CUstream stream = Begin();
  Check(
      Launch(Kernel("red.global.add.u32 [%out], 1;"), {.threads = 1, .stream = stream}, total.address, total.address));
  CUgraphExec graph = End(stream);
  Check(cuGraphLaunch(graph, NewStream()));
  Check(cuGraphLaunch(graph, nullptr));
  EXPECT_THAT(total.Read(), Each(2));
}

TEST_P(Capture, AGraphThatOutlivesItsMemoryFaults) {
  const Buffer<uint32_t> out(1);
  CUstream stream = Begin();
  Check(cuMemsetD32Async(out.address, 1, 1, stream));
  CUgraphExec graph = End(stream);
  Check(cuMemFree(out.address));
  Check(cuGraphLaunch(graph, stream));
  EXPECT_TRUE(Failed(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS, "freed"));
}

}  // namespace
}  // namespace mydev::sim
