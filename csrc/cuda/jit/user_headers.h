// The headers that a user's kernel may include beside ours: the toolkit's, and stand-ins for the standard library's.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "csrc/cuda/jit/embedded_kernels.h"

namespace mydev::cuda {

// Whether a compilation needs no header but ours.
bool IsSelfContained(std::string_view source, const std::vector<std::string>& options);

// Ours, and the stand-ins under names such as "stdint.h", but for those that would hide a header of the user's.
std::vector<EmbeddedFile> HeadersInMemory(std::string_view source, const std::vector<std::string>& options);

// Looked for each time, so that a package can be installed while a notebook runs.
std::vector<std::filesystem::path> ToolkitHeaderFolders();

// A text that changes when a file on the disk that this compilation reads does. Nothing if it may read any but the
// toolkit's, since there is no telling which.
std::optional<std::string> StampOfHeaders(std::string_view source, const std::vector<std::string>& options);

// What to do about the header that NVRTC's log says is missing. Empty if it says no such thing.
std::string CureForMissingHeader(std::string_view log);

}  // namespace mydev::cuda
