// Recoverable errors: see csrc/cuda/device_errors.h.
#pragma once

#include "csrc/cuda/kernels/error_params.h"

namespace mydev::device {

MYDEV_INLINE void report_error(const ErrorSink& sink, int64_t first = 0, int64_t second = 0) {
  if (atomicExch(sink.claim, 1) != 0) return;
  volatile ErrorRecord* record = sink.record;
  record->values[0] = first;
  record->values[1] = second;
  __threadfence_system();
  record->site = sink.site;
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
