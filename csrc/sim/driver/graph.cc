// Stream capture and its rules, and the graphs that it makes.
#include <algorithm>
#include <queue>
#include <utility>

#include "csrc/sim/driver/driver.h"
#include "csrc/sim/mydev_sim.h"

namespace mydev::sim {
namespace {

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void ThrowIfInvalidated(const Capture& capture) {
  if (capture.invalidated) Fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture");
}

void Enlist(Stream& stream, const std::shared_ptr<Capture>& capture) {
  stream.capture = capture;
  stream.capture_frontier.clear();
  capture->streams.push_back(stream.shared_from_this());
}

bool LeadsToAll(const Graph& graph, const std::vector<size_t>& frontier) {
  std::vector<bool> reached(graph.nodes.size());
  for (const size_t node : frontier) reached[node] = true;
  for (size_t node = graph.nodes.size(); node-- > 0;) {
    if (!reached[node]) return false;
    for (const size_t dependency : graph.nodes[node].dependencies) reached[dependency] = true;
  }
  return true;
}

// In strict mode the newest node that may run goes first, which exposes a missing dependency.
void RunGraph(const Graph& graph) {
  if (!TheDriver().strict) {
    for (const Graph::Node& node : graph.nodes) node.work();
    return;
  }
  std::vector<size_t> unmet(graph.nodes.size());
  std::vector<std::vector<size_t>> dependents(graph.nodes.size());
  std::priority_queue<size_t> ready;
  for (size_t node = 0; node < graph.nodes.size(); ++node) {
    unmet[node] = graph.nodes[node].dependencies.size();
    for (const size_t dependency : graph.nodes[node].dependencies) dependents[dependency].push_back(node);
    if (unmet[node] == 0) ready.push(node);
  }
  while (!ready.empty()) {
    const size_t node = ready.top();
    ready.pop();
    graph.nodes[node].work();
    for (const size_t dependent : dependents[node]) {
      if (--unmet[dependent] == 0) ready.push(dependent);
    }
  }
}

CUstreamCaptureStatus StatusOf(const Stream& stream) {
  if (CaptureBlockingLegacyStream(stream) != nullptr)
    Fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "a blocking stream is capturing");
  if (!stream.capture) return CU_STREAM_CAPTURE_STATUS_NONE;
  return stream.capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

}  // namespace

void BreakCapture(Capture& capture, CUresult code, std::string_view what) {
  capture.invalidated = true;
  Fail(code, what, " is not allowed during this stream capture, which is now invalid");
}

void RecordInCapture(Stream& stream, Work work) {
  ThrowIfInvalidated(*stream.capture);
  std::vector<Graph::Node>& nodes = stream.capture->graph->nodes;
  nodes.push_back({std::move(work), stream.capture_frontier});
  stream.capture_frontier = {nodes.size() - 1};
}

void JoinCapture(Stream& stream, const Event& event) {
  Capture& capture = *event.capture;
  if (capture.ended) Fail(CUDA_ERROR_INVALID_VALUE, "the event was last recorded in a capture that has ended");
  ThrowIfInvalidated(capture);
  if (stream.is_legacy) BreakCapture(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "making the legacy stream wait");
  if (!stream.capture) Enlist(stream, event.capture);
  if (stream.capture != event.capture)
    BreakCapture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "waiting for another capture");
  stream.capture_frontier.insert(stream.capture_frontier.end(), event.capture_frontier.begin(),
                                 event.capture_frontier.end());
}

void RefuseWhileCapturing(std::string_view call) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (const auto& capture : TheDriver().captures) {
    const bool forbids =
        capture->thread == std::this_thread::get_id()
            ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
            : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (forbids) BreakCapture(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, call);
  }
}

Capture* CaptureBlockingLegacyStream(const Stream& stream) {
  if (!stream.is_legacy) return nullptr;
  for (const auto& capture : TheDriver().captures) {
    for (const auto& member : capture->streams) {
      if (member->device == stream.device && member->flags == CU_STREAM_DEFAULT) return capture.get();
    }
  }
  return nullptr;
}

extern "C" {
#pragma GCC visibility push(default)

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return Api([&] { std::swap(Out(mode), thread_mode); });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return Api([&] {
    static uint64_t last_id = 0;
    Stream& stream = StreamOf(handle);
    if (stream.is_legacy)
      Fail(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot capture; create a stream");
    if (stream.capture) Fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing already");
    const auto capture = std::make_shared<Capture>();
    capture->id = ++last_id;
    capture->mode = mode;
    capture->thread = std::this_thread::get_id();
    capture->graph = std::make_shared<Graph>();
    capture->graph_handle = TheDriver().graphs.Add(capture->graph);
    Enlist(stream, capture);
    TheDriver().captures.push_back(capture);
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return Api([&] {
    Stream& stream = StreamOf(handle);
    const std::shared_ptr<Capture> capture = stream.capture;
    Out(graph) = nullptr;
    if (!capture) Fail(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    if (capture->streams[0].get() != &stream)
      BreakCapture(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "ending on another stream");
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != std::this_thread::get_id()) {
      BreakCapture(*capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "ending on another thread");
    }
    capture->ended = true;
    for (const auto& member : std::exchange(capture->streams, {})) member->capture = nullptr;
    std::erase(TheDriver().captures, capture);
    const bool is_joined = LeadsToAll(*capture->graph, stream.capture_frontier);
    if (capture->invalidated || !is_joined) TheDriver().graphs.all().erase(capture->graph_handle);
    ThrowIfInvalidated(*capture);
    if (!is_joined)
      Fail(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the first stream did not wait for all the work of the others");
    *graph = capture->graph_handle;
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return Api([&] { Out(status) = StatusOf(StreamOf(handle)); });
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                                const CUgraphNode** dependencies, const CUgraphEdgeData** edges,
                                size_t* dependency_count) {
  return Api([&] {
    const Stream& stream = StreamOf(handle);
    Out(status) = StatusOf(stream);
    if (!stream.capture) return;
    if (dependencies != nullptr || edges != nullptr)
      Fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator has no handles for graph nodes");
    if (id != nullptr) *id = stream.capture->id;
    if (graph != nullptr) *graph = stream.capture->graph_handle;
    if (dependency_count != nullptr) *dependency_count = stream.capture_frontier.size();
  });
}

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode* nodes, size_t* count) {
  return Api([&] {
    if (nodes != nullptr)
      Fail(CUDA_ERROR_NOT_SUPPORTED, "the simulator has no handles for graph nodes, only their count");
    Out(count) = TheDriver().graphs.Get(handle)->nodes.size();
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph handle, unsigned long long /*flags*/) {
  return Api([&] {
    CurrentContext();
    CUgraphExec& out = Out(executable);
    out = TheDriver().executable_graphs.Add(std::make_shared<Graph>(*TheDriver().graphs.Get(handle)));
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return Api([&] {
    Stream& stream = StreamOf(handle);
    if (stream.capture) BreakCapture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "cuGraphLaunch");
    const std::shared_ptr<Graph> graph = TheDriver().executable_graphs.Get(executable);
    Submit(stream, [graph] { RunGraph(*graph); }, graph->last_launch);
    graph->last_launch = {stream.End()};
    ++TheDriver().counters[kGraphLaunches];
  });
}

CUresult cuGraphDestroy(CUgraph handle) {
  return Api([&] { TheDriver().graphs.Remove(handle); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return Api([&] { TheDriver().executable_graphs.Remove(executable); });
}

int mydevSimIsInGraph(const void* data) {
  const auto holds = [&](const auto& entry) { return std::ranges::count(entry.second->host_data, data) > 0; };
  bool found = false;
  Api([&] {
    found = std::ranges::any_of(TheDriver().graphs.all(), holds) ||
            std::ranges::any_of(TheDriver().executable_graphs.all(), holds);
  });
  return found ? 1 : 0;
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim
