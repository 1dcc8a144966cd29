// A graph of either engine, whose random numbers are fresh on each replay.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "csrc/core/buffer.h"
#include "csrc/cuda/driver/graph.h"
#include "csrc/cuda/kernels/philox_params.h"
#include "torch_ext/device/philox_generator.h"

namespace torch_mydev {

class HostGraph;

class Graph {
 public:
  using Counter = std::shared_ptr<PhiloxCounter>;

  // Begins to capture the current stream.
  explicit Graph(mydev::PoolId pool);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  void EndCapture();
  // On the current stream of the graph's device.
  void Replay();

  // Null unless the device's current stream is being captured, on the host engine.
  static HostGraph* CapturingOnHost(int device);

  // These do nothing unless the current stream is being captured. A state that is saved then is a bookmark, which
  // stands for wherever each replay has got to; activation checkpointing goes back to it.
  static std::optional<mydev::device::PhiloxState> ReserveIfCapturing(const Counter& counter, uint64_t draws);
  static std::optional<PhiloxCounter::Position> SaveIfCapturing(const Counter& counter);
  static bool RestoreIfCapturing(const Counter& counter, PhiloxCounter::Position state);

 private:
  struct RandomSource {
    mydev::BufferPtr position;          // The generator's seed and offset, written before each replay.
    std::optional<uint64_t> draws = 0;  // Nothing while it has a state from outside the capture.
  };
  struct Bookmark {
    Counter counter;
    std::optional<uint64_t> draws;
    std::shared_ptr<PhiloxCounter::Position> on_host;
  };

  const mydev::CapturePtr& capture() const;

  int device_;
  uint64_t id_ = mydev::NewPoolId();
  std::unique_ptr<mydev::cuda::Graph> on_cuda_;
  std::unique_ptr<HostGraph> on_host_;
  std::map<Counter, RandomSource> sources_;
  std::vector<Bookmark> bookmarks_;
};

}  // namespace torch_mydev
