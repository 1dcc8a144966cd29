#include "torch_ext/device/graph.h"

#include <mutex>
#include <utility>

#include "csrc/runtime/memory.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {
namespace {

// Autograd's threads draw numbers into a capture too.
struct Registry {
  std::mutex mutex;
  std::map<mydev::CapturePtr, Graph*> graphs;
};

Registry& GetRegistry() {
  static auto* const registry = new Registry;
  return *registry;
}

mydev::Stream ThisThreadsStream() { return mydev::CurrentStream(ResolveDeviceIndex(-1)); }

}  // namespace

Graph::Graph(mydev::PoolId pool) : graph_(Check(mydev::cuda::Graph::BeginCapture(ThisThreadsStream(), pool))) {
  const std::lock_guard lock(GetRegistry().mutex);
  GetRegistry().graphs[graph_->capture()] = this;
}

Graph::~Graph() {
  const std::lock_guard lock(GetRegistry().mutex);
  GetRegistry().graphs.erase(graph_->capture());
}

void Graph::EndCapture() { Check(graph_->EndCapture()); }

void Graph::Replay() {
  const int device = graph_->device();
  const mydev::Stream stream = mydev::CurrentStream(device);
  Check(mydev::RefuseDuringCapture(stream, "replay a graph"));
  for (const auto& [counter, source] : sources_) {
    PhiloxCounter::Position position = counter->Advance(source.draws);
    Check(mydev::CopyBytes({source.position->data(), device}, {&position}, sizeof position, /*non_blocking=*/true));
  }
  Check(graph_->Launch(stream));
}

std::optional<mydev::device::PhiloxState> Graph::ReserveIfCapturing(const std::shared_ptr<PhiloxCounter>& counter,
                                                                    uint64_t draws) {
  const mydev::Stream stream = ThisThreadsStream();
  const mydev::CapturePtr capture = mydev::CaptureOf(stream);
  if (!capture) return std::nullopt;
  const std::lock_guard lock(GetRegistry().mutex);
  RandomSource& source = GetRegistry().graphs.at(capture)->sources_[counter];
  if (!source.position) {
    // Not from the graph's pool, whose blocks the replay's earlier kernels overwrite.
    source.position =
        Check(mydev::AllocateBuffer(sizeof(PhiloxCounter::Position), mydev::DefaultStream(stream.device)));
    mydev::KeepForReplay(*capture, source.position);
  }
  return mydev::device::PhiloxState{.offset = std::exchange(source.draws, source.draws + draws),
                                    .replayed = static_cast<const uint64_t*>(source.position->data())};
}

}  // namespace torch_mydev
