// A graph of the CUDA engine whose random numbers are fresh on each replay.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "csrc/core/buffer.h"
#include "csrc/cuda/graph.h"
#include "csrc/cuda/kernels/philox_params.h"
#include "torch_ext/device/philox_generator.h"

namespace torch_mydev {

class Graph {
 public:
  // Begins to capture the current stream.
  explicit Graph(mydev::PoolId pool);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  void EndCapture();
  // On the current stream of the graph's device.
  void Replay();

  // Nothing unless the current stream is being captured.
  static std::optional<mydev::device::PhiloxState> ReserveIfCapturing(const std::shared_ptr<PhiloxCounter>& counter,
                                                                      uint64_t draws);

 private:
  struct RandomSource {
    mydev::BufferPtr position;  // The generator's seed and offset, written before each replay.
    uint64_t draws = 0;
  };

  std::unique_ptr<mydev::cuda::Graph> graph_;
  std::map<std::shared_ptr<PhiloxCounter>, RandomSource> sources_;
};

}  // namespace torch_mydev
