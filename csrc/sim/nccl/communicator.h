// A rank's end of a communicator, and the "kernel" that runs a group of operations on it.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "csrc/sim/nccl/links.h"

namespace mydev::sim::nccl {

// ncclGetLastError's text.
void SetLastError(const std::string& details);

struct Communicator {
  Communicator(const std::string& id, int rank, int size, int device);

  // Runs in a host function. Like NCCL's kernels it waits for its peers, and after an error it waits for an abort.
  void Run(const std::vector<Operation>& group);

  const int rank;
  const int size;
  const int device;
  bool blocking = true;
  std::atomic<bool> in_progress = false;  // After a non-blocking call, until someone asks.
  std::atomic<bool> aborted = false;
  std::atomic<Result> async_error = kSuccess;
  std::atomic<int> unfinished_groups = 0;
  std::vector<const void*> captured_launches;

 private:
  void Offer(const Operation& operation);
  void Collect(const Operation& operation);
  std::string TakeMatching(int peer, Channel channel, const Signature& own, const Signature& expected);

  Links links_;
};

}  // namespace mydev::sim::nccl
