// The in-memory cache behind KernelFromFile and KernelFromSource.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace mydev::cuda {

// For each of the two. Past it, the least recently used kernel is dropped; handles to it stay good.
inline constexpr size_t kMaxCachedKernels = 4096;

struct FileKernel {
  std::string file;
  std::string instantiation;
};

// What this process has asked KernelFromFile for, most recent first.
std::vector<FileKernel> UsedFileKernels();

}  // namespace mydev::cuda
