#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "csrc/core/status.h"

namespace mydev {

inline constexpr int kMaxDevices = 64;

enum class EngineKind : uint8_t { kCuda, kSim, kHost };
enum class FallbackPolicy : uint8_t { kWarn, kError, kSilent };

std::string_view Name(EngineKind kind);

// The MYDEV_* environment variables.
struct Settings {
  std::optional<EngineKind> engine;  // Absent: a GPU if there is one, else the host.
  int device_count = 1;
  FallbackPolicy fallback = FallbackPolicy::kWarn;
  std::optional<size_t> memory_limit;
  std::string cache_dir;
  bool sim_strict = false;
};

// Case and surrounding blanks do not matter, and an empty value means the default.
absl::StatusOr<Settings> ReadSettings();

// An environment variable without its surrounding blanks; empty if it is not set. A path may start with "~/".
std::string ReadText(const char* variable);
std::string ReadPath(const char* variable);

// "1GiB", "1.5 gb", "4096".
absl::StatusOr<size_t> ParseByteSize(std::string_view text);
std::string FormatByteSize(size_t bytes);

}  // namespace mydev
