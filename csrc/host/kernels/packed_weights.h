// Keeps the panels of matrices that are multiplied again and again without changing.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "csrc/core/buffer.h"
#include "csrc/host/kernels/panels.h"

namespace mydev::host {

// Makes all panels stale, after a write whose buffer is not known.
void NoteUntracedWrite();

// Panels belong to their buffer and die with it, so the cache must outlive every buffer that it has seen. When it is
// full it takes no more: a model reads its weights in a cycle, in which eviction would only ever lose.
class PackedWeights {
 public:
  explicit PackedWeights(int64_t limit) : limit_(limit) {}

  // Counts a use of `matrix`, which lies in `buffer`. Returns its panels if it has earned them, or else null.
  std::shared_ptr<const PackedPanels> Use(const Processor& processor, Buffer& buffer, const Matrices& matrix,
                                          int64_t depth, int64_t columns);

  // Frees the buffer's panels if it has been written or exported since they were made.
  void DropIfStale(Buffer& buffer);

  int64_t bytes() const { return bytes_; }

 private:
  struct Record;

  static void Refresh(Record& record, const Buffer& buffer);

  const int64_t limit_;
  std::atomic<int64_t> bytes_ = 0;
  std::mutex mutex_;
};

}  // namespace mydev::host
