// Each device's random numbers come from a Philox seed and offset, as on CUDA.
#pragma once

#include <ATen/core/Generator.h>

#include <optional>

#include "csrc/cuda/kernels/philox_params.h"

namespace torch_mydev {

// A negative index means the current device.
const at::Generator& DefaultGenerator(c10::DeviceIndex device = -1);
at::Generator NewGenerator(c10::DeviceIndex device = -1);

// These take from `generator`, or else from the default one of the current device, and refuse one of another device
// type.

// Reserves `draws_per_thread` 32-bit numbers for each thread of a kernel.
mydev::device::PhiloxState ReservePhilox(const std::optional<at::Generator>& generator, uint64_t draws_per_thread);

// A fresh CPU generator for one call of an ATen CPU kernel, its whole state decided by the seed and the offset.
at::Generator DeriveCpuGenerator(const std::optional<at::Generator>& generator);

// For an op that a graph of the host engine records: a generator that shares this one's position from now on.
at::Generator GeneratorForReplay(const std::optional<at::Generator>& generator);

}  // namespace torch_mydev
