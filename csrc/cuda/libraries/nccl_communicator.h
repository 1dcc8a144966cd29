// An NCCL communicator with its own stream, watched so that a lost rank is an error and not a hang.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>

#include "csrc/cuda/libraries/nccl_library.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda::nccl {

// The arguments of one of NCCL's functions.
struct Call {
  enum Kind { kBroadcast, kReduce, kAllReduce, kReduceScatter, kAllGather, kSend, kReceive };

  Kind kind;
  const void* input = nullptr;
  void* output = nullptr;
  size_t count = 0;
  DataType type = DataType::kUInt8;
  Reduction reduction = Reduction::kSum;
  int peer = 0;  // Or the root.
};

absl::StatusOr<UniqueId> NewUniqueId(int device);

// After any failure it is aborted, which ends its kernels, and the device's next synchronisation returns the failure.
class Communicator {
 public:
  // Blocks until every rank has called it.
  static absl::StatusOr<std::shared_ptr<Communicator>> Join(const UniqueId& id, int rank, int size, int device,
                                                            std::chrono::milliseconds timeout);
  ~Communicator();

  Stream stream() const { return stream_; }
  absl::Status health() const;

  // Queues the calls as one NCCL group, which fails unless it is done within `timeout`.
  absl::Status Launch(std::string_view name, std::span<const Call> calls, std::chrono::milliseconds timeout);
  // Waits for what is queued.
  absl::Status Drain();
  void Abort(const absl::Status& reason);
  // The orderly end, which every rank must come to.
  absl::Status Close();

 private:
  struct Pending {
    std::string name;
    std::chrono::milliseconds timeout;
    std::chrono::steady_clock::time_point start;
    void* done = nullptr;  // An event; null while the calls are being queued.
  };

  // NCCL's destroy and abort wait until every graph with the communicator's work is gone. So graphs share this with
  // us, and the last to let go aborts what we have left in it.
  struct Remains {
    ~Remains();

    const Library& library;
    Comm* comm = nullptr;
  };

  Communicator(Comm* comm, Stream stream);
  bool IsInGraph() const { return remains_.use_count() > 1; }
  absl::Status Queue(std::span<const Call> calls);
  absl::Status MarkEndOfLast();
  absl::Status FindFailure();
  void RetireFinished();
  void AbortOnFailure();
  void StopWatching();

  const Library& library_;
  std::atomic<Comm*> comm_;  // Null once it is aborted or closed.
  const Stream stream_;
  const std::shared_ptr<Remains> remains_ = std::make_shared<Remains>(library_);
  std::timed_mutex launch_mutex_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Pending> pending_;
  absl::Status failure_;
  uint32_t last_thread_ = 0;  // That the latest launch was for.
  bool stopping_ = false;

  // Two threads, because a driver call can block behind the very kernel that only an abort will end.
  std::thread retirer_;
  std::thread aborter_;
};

}  // namespace mydev::cuda::nccl
