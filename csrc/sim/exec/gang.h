// Blocks that may wait for each other, and so take turns on one host thread: a cluster, or the whole grid of a
// cooperative launch. Usually that is one block.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "csrc/sim/exec/block.h"

namespace mydev::sim {

// One for each host thread.
class Gang {
 public:
  static uint64_t SizeFor(const Launch& launch);

  void Prepare(const Launch& launch, const Environment& environment);
  // Runs the grid's gang of that number to its end, or reports that it has none.
  // In strict mode, it calls `while_spinning` now and then if it seems to wait for another gang.
  void Run(uint64_t number, const std::function<void()>& while_spinning);
  std::span<Block> blocks() { return blocks_; }

 private:
  std::vector<Block> blocks_;
};

}  // namespace mydev::sim
