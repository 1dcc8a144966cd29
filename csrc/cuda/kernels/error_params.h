#pragma once

#include "csrc/cuda/kernels/host_device.h"

namespace mydev::device {

// Who queued a kernel, and when. A ticket covers what one thread queues on one stream between two events or waits.
struct ErrorOrigin {
  int64_t ticket;  // From 1, and rising with time over the whole process.
  int32_t stream;
  uint32_t thread;
};

struct ErrorRecord {
  int64_t values[2];
  ErrorOrigin origin;
  int32_t site;  // Zero: no error.
};

// Tickets take the records in turn. The host empties the log whenever it issues one, and a driver queues far fewer
// launches than this.
constexpr int kErrorRecords = 4096;

// In mapped host memory, so that reading it costs no copy.
struct ErrorLog {
  int32_t has_news;
  ErrorRecord records[kErrorRecords];
};

struct ErrorSink {
  ErrorLog* log;
  uint64_t* claims;             // In device memory, one for each record. Whoever puts a new ticket there fills it.
  const ErrorOrigin* replayed;  // In a graph: the origin of the replay, which stands for `origin`.
  ErrorOrigin origin;
  int32_t site;
};

}  // namespace mydev::device
