// Work that is recorded once and launched again as a whole.
#pragma once

#include <memory>

#include "csrc/core/status.h"
#include "csrc/runtime/capture.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

class Graph {
 public:
  // From now on, the stream's work is recorded instead of run, and its buffers come from `pool`.
  static absl::StatusOr<std::unique_ptr<Graph>> BeginCapture(Stream stream, PoolId pool);

  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  // The stream is usable afterwards even if this fails.
  absl::Status EndCapture();
  absl::Status Launch(Stream stream) const;

  int device() const { return stream_.device; }
  const CapturePtr& capture() const { return capture_; }

 private:
  Graph(Stream stream, CapturePtr capture);

  Stream stream_;
  CapturePtr capture_;
  bool capturing_ = false;
  void* executable_ = nullptr;
};

}  // namespace mydev::cuda
