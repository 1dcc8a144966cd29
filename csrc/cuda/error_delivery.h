// The engine's side of device_errors.h.
#pragma once

#include "csrc/core/status.h"

namespace mydev::cuda {

// Allocates the device's error record now, which graph capture would not allow later.
absl::Status PrepareErrorRecord(int device);

// Returns the error that a kernel has flagged, if any, and clears it. Called after a synchronisation.
absl::Status TakeFlaggedError(int device);

// For a failure of queued work that another thread of the host has found. It is delivered like a kernel's.
void FlagErrorFromHost(int device, const absl::Status& error);

}  // namespace mydev::cuda
