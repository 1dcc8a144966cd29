#pragma once

#include <string_view>

#include "absl/types/span.h"

namespace mydev::cuda {

struct EmbeddedFile {
  std::string_view path;  // From the repository's root, as in an #include. Both views end in a NUL.
  std::string_view text;
};

// The device files under csrc/cuda, as they were at build time.
absl::Span<const EmbeddedFile> EmbeddedKernelFiles();

}  // namespace mydev::cuda
