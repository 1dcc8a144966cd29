#include "torch_ext/device/graph.h"

#include <mutex>
#include <utility>

#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/device/host_capture.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {
namespace {

constexpr char kForeignState[] =
    "cannot use a generator state from outside the graph during graph capture: replays would not go back to it. Set "
    "the state before replay(), or pass preserve_rng_state=False to checkpoint().";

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

// The graph that a stream is recording into, if any, with the lock that guards it.
struct LockedGraph {
  explicit LockedGraph(std::optional<int> device = std::nullopt) {
    if (!mydev::IsAnyStreamCapturing()) return;
    const mydev::CapturePtr capture = mydev::CaptureOf(device ? mydev::CurrentStream(*device) : ThisThreadsStream());
    if (!capture) return;
    lock = std::unique_lock(GetRegistry().mutex);
    graph = GetRegistry().graphs.at(capture);
  }

  std::unique_lock<std::mutex> lock;
  Graph* graph = nullptr;
};

}  // namespace

Graph::Graph(mydev::PoolId pool) : device_(ThisThreadsStream().device) {
  const mydev::Stream stream = ThisThreadsStream();
  TORCH_CHECK(stream != mydev::DefaultStream(device_),
              "The default stream cannot be captured. Use torch.mydev.graph(), or another stream.");
  if (mydev::GetEngine().traits().host_memory) {
    on_host_ = std::make_unique<HostGraph>(stream, pool);
  } else {
    on_cuda_ = Check(mydev::cuda::Graph::BeginCapture(stream, pool));
  }
  const std::lock_guard lock(GetRegistry().mutex);
  GetRegistry().graphs[capture()] = this;
}

Graph::~Graph() {
  const std::lock_guard lock(GetRegistry().mutex);
  GetRegistry().graphs.erase(capture());
}

const mydev::CapturePtr& Graph::capture() const { return on_host_ ? on_host_->capture() : on_cuda_->capture(); }

void Graph::EndCapture() {
  on_host_ ? on_host_->EndCapture() : Check(on_cuda_->EndCapture());
  for (const auto& [counter, source] : sources_) TORCH_CHECK(source.draws, kForeignState);
}

void Graph::Replay() {
  const mydev::Stream stream = mydev::CurrentStream(device_);
  Check(mydev::RefuseDuringCapture(stream, "replay a graph"));
  // The host's kernels draw from the generators themselves.
  if (on_host_) return on_host_->Replay();
  for (const auto& [counter, source] : sources_) {
    if (!source.position) continue;
    PhiloxCounter::Position position = counter->Advance(source.draws.value_or(0));
    Check(mydev::CopyBytes({source.position->data(), device_}, {&position}, sizeof position, /*non_blocking=*/true));
  }
  Check(on_cuda_->Launch(stream));
}

HostGraph* Graph::CapturingOnHost(int device) {
  const LockedGraph locked(device);
  return locked.graph ? locked.graph->on_host_.get() : nullptr;
}

std::optional<mydev::device::PhiloxState> Graph::ReserveIfCapturing(const Counter& counter, uint64_t draws) {
  const auto [lock, graph] = LockedGraph();
  if (!graph) return std::nullopt;
  RandomSource& source = graph->sources_[counter];
  TORCH_CHECK(source.draws, kForeignState);
  if (!source.position) {
    // Not from the graph's pool, whose blocks the replay's earlier kernels overwrite.
    source.position =
        Check(mydev::AllocateBuffer(sizeof(PhiloxCounter::Position), mydev::DefaultStream(graph->device_)));
    mydev::KeepForReplay(*graph->capture(), source.position);
  }
  return mydev::device::PhiloxState{.offset = std::exchange(*source.draws, *source.draws + draws),
                                    .replayed = static_cast<const uint64_t*>(source.position->data())};
}

// No true state has an odd offset.
std::optional<PhiloxCounter::Position> Graph::SaveIfCapturing(const Counter& counter) {
  const auto [lock, graph] = LockedGraph();
  if (!graph) return std::nullopt;
  const auto saved = std::make_shared<PhiloxCounter::Position>();
  if (graph->on_host_) graph->on_host_->Add([counter, saved](torch::jit::Stack&) { *saved = counter->Get(); });
  graph->bookmarks_.push_back({counter, graph->sources_[counter].draws, saved});
  return PhiloxCounter::Position{.seed = graph->id_, .offset = 2 * graph->bookmarks_.size() - 1};
}

bool Graph::RestoreIfCapturing(const Counter& counter, PhiloxCounter::Position state) {
  const auto [lock, graph] = LockedGraph();
  if (!graph) return false;
  const size_t index = state.offset / 2;
  if (state.seed != graph->id_ || state.offset % 2 == 0 || index >= graph->bookmarks_.size() ||
      graph->bookmarks_[index].counter != counter) {
    // Harmless if nothing is drawn before the generator is put back.
    graph->sources_[counter].draws.reset();
    return true;
  }
  const Bookmark& bookmark = graph->bookmarks_[index];
  graph->sources_[counter].draws = bookmark.draws;
  if (graph->on_host_) {
    graph->on_host_->Add([counter, saved = bookmark.on_host](torch::jit::Stack&) { counter->Set(*saved); });
  }
  return true;
}

}  // namespace torch_mydev
