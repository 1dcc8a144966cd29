#include "csrc/cuda/driver/graph.h"

#include <utility>

#include "csrc/cuda/driver/driver.h"
#include "csrc/cuda/driver/error_delivery.h"
#include "csrc/runtime/activity.h"
#include "csrc/runtime/allocators.h"

namespace mydev::cuda {

absl::StatusOr<std::unique_ptr<Graph>> Graph::BeginCapture(Stream stream, PoolId pool) {
  // The stream may be another library's, and so the first that the device sees.
  MYDEV_RETURN_IF_ERROR(PrepareErrorLog(stream.device));
  MYDEV_ASSIGN_OR_RETURN(CapturePtr capture, mydev::BeginCapture(stream, pool));
  std::unique_ptr<Graph> graph(new Graph(stream, std::move(capture)));
  // Relaxed, because the allocator may need a new segment and the JIT a new module.
  MYDEV_RETURN_IF_ERROR(
      MYDEV_DRIVER_CALL(stream.device, StreamBeginCapture, NativeStream(stream), CU_STREAM_CAPTURE_MODE_RELAXED));
  graph->capturing_ = true;
  return graph;
}

Graph::Graph(Stream stream, CapturePtr capture) : stream_(stream), capture_(std::move(capture)) {
  AllocatorOf(device()).RetainPool(capture_->pool);
}

Graph::~Graph() {
  if (capturing_) EndCapture().IgnoreError();
  mydev::EndCapture(capture_);
  // The driver lets launches that are under way finish.
  if (executable_) MYDEV_DRIVER_CALL(device(), GraphExecDestroy, static_cast<CUgraphExec>(executable_)).IgnoreError();
  AllocatorOf(device()).ReleasePool(capture_->pool);
}

absl::Status Graph::EndCapture() {
  MYDEV_REQUIRE(std::exchange(capturing_, false), kFailedPrecondition, "this graph is not being captured.");
  CUgraph graph = nullptr;
  const absl::Status ended = MYDEV_DRIVER_CALL(device(), StreamEndCapture, NativeStream(stream_), &graph);
  mydev::EndCapture(capture_);
  if (!ended.ok()) return WithContext(ended, "the capture failed (wait for each stream that joins it before it ends)");

  CUgraphExec executable = nullptr;
  absl::Status status = MYDEV_DRIVER_CALL(device(), GraphInstantiateWithFlags, &executable, graph, 0);
  executable_ = executable;
  status.Update(MYDEV_DRIVER_CALL(device(), GraphDestroy, graph));
  return status;
}

absl::Status Graph::Launch(Stream stream) const {
  MYDEV_REQUIRE(executable_, kFailedPrecondition, "this graph has no finished capture to replay.");
  MYDEV_RETURN_IF_ERROR(RefuseDuringCapture(stream, "replay a graph"));
  MYDEV_RETURN_IF_ERROR(NoteReplay(capture_, stream));
  const ActivityScope activity(ActivityKind::kKernel, "Graph replay", stream);
  MYDEV_RETURN_IF_ERROR(
      MYDEV_DRIVER_CALL(device(), GraphLaunch, static_cast<CUgraphExec>(executable_), NativeStream(stream)));
  for (const BufferPtr& buffer : capture_->kept) CachingAllocator::RecordStream(*buffer, stream);
  return absl::OkStatus();
}

}  // namespace mydev::cuda
