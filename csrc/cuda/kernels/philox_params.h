#pragma once

#include "csrc/cuda/kernels/host_device.h"

namespace mydev::device {

// Where a kernel's random numbers start. Offsets count 32-bit draws of each thread, in multiples of 4.
struct PhiloxState {
  uint64_t seed;
  uint64_t offset;
  // Set under graph capture: the seed and a base offset, which each replay rewrites. `offset` is then added to the
  // base.
  const uint64_t* replayed;
};

}  // namespace mydev::device
