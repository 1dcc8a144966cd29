#pragma once

#include "csrc/cuda/kernels/portable.h"

namespace mydev::device {

// In mapped host memory, so that reading it costs no copy.
struct ErrorRecord {
  int64_t values[2];
  int32_t site;  // Zero: no error.
};

struct ErrorSink {
  ErrorRecord* record;
  int32_t* claim;  // In device memory. The thread that turns it from 0 to 1 fills the record; the host clears both.
  int32_t site;
};

}  // namespace mydev::device
