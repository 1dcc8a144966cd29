// Recoverable errors: see csrc/cuda/driver/device_errors.h.
#pragma once

#include "csrc/cuda/kernels/error_params.h"

namespace mydev::device {

MYDEV_INLINE void report_error(const ErrorSink& sink, int64_t first = 0, int64_t second = 0) {
  const ErrorOrigin origin = sink.replayed != nullptr ? *sink.replayed : sink.origin;
  const uint64_t ticket = origin.ticket;
  if (atomicExch(sink.claims + ticket % kErrorRecords, ticket) == ticket) return;
  volatile ErrorLog* log = sink.log;
  volatile ErrorRecord& record = log->records[ticket % kErrorRecords];
  record.values[0] = first;
  record.values[1] = second;
  record.origin.ticket = origin.ticket;
  record.origin.stream = origin.stream;
  record.origin.thread = origin.thread;
  __threadfence_system();
  record.site = sink.site;
  __threadfence_system();
  log->has_news = 1;
}

// Whether 0 <= index < size. If not, the error is reported and the caller must not use the index.
MYDEV_INLINE bool check_index(int64_t index, int64_t size, const ErrorSink& sink) {
  if (static_cast<uint64_t>(index) < static_cast<uint64_t>(size)) return true;
  report_error(sink, index, size);
  return false;
}

// The same, but a negative index counts from the end.
MYDEV_INLINE bool wrap_index(int64_t& index, int64_t size, const ErrorSink& sink) {
  if (index < 0 && index >= -size) index += size;
  return check_index(index, size, sink);
}

}  // namespace mydev::device
