// What the JIT reads from CUDA source and from PTX.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "csrc/core/status.h"
#include "csrc/cuda/jit/embedded_kernels.h"

namespace mydev::cuda {

// Those of `files` that `source` includes, directly or not. An #include under a false #if counts too.
std::vector<EmbeddedFile> IncludedFiles(std::string_view source, absl::Span<const EmbeddedFile> files);

// What `source` itself includes besides `files`, which NVRTC then looks for on the disk.
std::vector<std::string> OtherIncludes(std::string_view source, absl::Span<const EmbeddedFile> files);

// Without a byte-order mark, and with plain line ends.
std::string NormalizeSource(std::string_view source);

// The size in bytes of each parameter of the kernel whose symbol is `entry`.
absl::StatusOr<std::vector<size_t>> PtxParameterSizes(std::string_view ptx, std::string_view entry);

}  // namespace mydev::cuda
