// The in-memory cache behind kernel.h.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "csrc/cuda/kernel.h"

namespace mydev::cuda {

// For each way of asking. Past it, the least recently used kernel is dropped; handles to it stay good.
inline constexpr size_t kMaxCachedKernels = 4096;

// The #include lines for device files. Each is given by its name alone, which is unique under csrc/cuda.
absl::StatusOr<std::string> IncludeLines(std::initializer_list<std::string_view> files);

// As KernelFromFile, for a built-in kernel that needs several files or a few lines of glue: `prelude` holds those.
absl::StatusOr<Kernel> KernelFromPrelude(std::string_view prelude, std::string_view instantiation);

// With the user's options for NVRTC.
absl::StatusOr<Kernel> KernelFromSource(std::string_view source, std::string_view name,
                                        std::vector<std::string> options);

struct BuiltInKernel {
  std::string prelude;
  std::string instantiation;
};

// What this process has asked KernelFromFile and KernelFromPrelude for.
std::vector<BuiltInKernel> UsedKernels();

}  // namespace mydev::cuda
