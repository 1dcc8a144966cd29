#include "csrc/core/settings.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <initializer_list>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace mydev {
namespace {

template <class T>
absl::StatusOr<T> ReadChoice(const char* name, std::initializer_list<std::pair<std::string_view, T>> choices) {
  const std::string value = ReadText(name);
  if (value.empty()) return choices.begin()->second;
  std::string names;
  for (const auto& [word, choice] : choices) {
    if (absl::AsciiStrToLower(value) == word) return choice;
    names += Cat(names.empty() ? "" : ", ", word);
  }
  return MYDEV_ERROR(kInvalidArgument, name, " is '", value, "'. Set it to one of: ", names, ".");
}

absl::StatusOr<bool> ReadSwitch(const char* name) {
  return ReadChoice<bool>(name, {{"0", false},
                                 {"1", true},
                                 {"false", false},
                                 {"true", true},
                                 {"off", false},
                                 {"on", true},
                                 {"no", false},
                                 {"yes", true}});
}

// For a program written for CUDA: the GPUs that it lists, or one for each of torchrun's ranks.
absl::StatusOr<int> CountExpectedGpus(std::optional<int> configured) {
  if (!std::getenv("CUDA_VISIBLE_DEVICES")) {
    int ranks = 1;
    if (!absl::SimpleAtoi(ReadText("LOCAL_WORLD_SIZE"), &ranks)) ranks = 1;
    return configured.value_or(std::clamp(ranks, 1, kMaxDevices));
  }
  const std::string list = ReadText("CUDA_VISIBLE_DEVICES");
  int count = 0;
  // As for the driver, the list ends at the first entry that names no GPU.
  for (const absl::string_view entry : absl::StrSplit(list, ',')) {
    unsigned ordinal = 0;
    if (!absl::SimpleAtoi(entry, &ordinal) && !absl::StartsWith(entry, "GPU-") && !absl::StartsWith(entry, "MIG-"))
      break;
    ++count;
  }
  MYDEV_REQUIRE(count > 0, kNotFound, "No CUDA GPUs are available: CUDA_VISIBLE_DEVICES is '", list, "'.");
  return std::min(count, configured.value_or(kMaxDevices));
}

absl::StatusOr<std::optional<size_t>> ReadByteSize(const char* name) {
  const std::string value = ReadText(name);
  if (value.empty()) return std::optional<size_t>();
  MYDEV_ASSIGN_OR_RETURN(const size_t bytes, ParseByteSize(value), name);
  return std::optional(bytes);
}

std::string CacheDir() {
  if (std::string chosen = ReadPath("MYDEV_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const std::string root = ReadText("XDG_CACHE_HOME"); !root.empty()) return root + "/torch_mydev";
  const std::string home = ReadText("HOME");
  return home.empty() ? "" : home + "/.cache/torch_mydev";
}

std::optional<double> UnitBytes(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t position = std::string_view("kmgt").find(unit.front());
  const std::string_view suffix = unit.substr(1);
  const bool binary = suffix.empty() || suffix == "i" || suffix == "ib";
  if (position == std::string_view::npos || (!binary && suffix != "b")) return std::nullopt;
  return std::pow(binary ? 1024 : 1000, position + 1);
}

}  // namespace

std::string_view Name(EngineKind kind) {
  constexpr std::string_view kNames[] = {"cuda", "sim", "host"};
  return kNames[static_cast<int>(kind)];
}

std::string ReadText(const char* variable) {
  const char* value = std::getenv(variable);
  return value ? std::string(absl::StripAsciiWhitespace(value)) : "";
}

std::string ReadPath(const char* variable) {
  const std::string path = ReadText(variable);
  return path.starts_with("~/") ? ReadText("HOME") + path.substr(1) : path;
}

absl::StatusOr<Settings> ReadSettings() {
  using enum EngineKind;
  using enum FallbackPolicy;
  Settings settings;
  MYDEV_ASSIGN_OR_RETURN(
      settings.engine, ReadChoice<std::optional<EngineKind>>(
                           "MYDEV_ENGINE", {{"auto", std::nullopt}, {"cuda", kCuda}, {"sim", kSim}, {"host", kHost}}));
  MYDEV_ASSIGN_OR_RETURN(
      settings.fallback,
      ReadChoice<FallbackPolicy>("MYDEV_FALLBACK", {{"warn", kWarn}, {"error", kError}, {"silent", kSilent}}));
  MYDEV_ASSIGN_OR_RETURN(settings.sim_strict, ReadSwitch("MYDEV_SIM_STRICT"));

  const std::string count = ReadText("MYDEV_DEVICE_COUNT");
  if (!count.empty()) {
    MYDEV_REQUIRE(absl::SimpleAtoi(count, &settings.device_count) && settings.device_count >= 1 &&
                      settings.device_count <= kMaxDevices,
                  kInvalidArgument, "MYDEV_DEVICE_COUNT is '", count, "'. Set it to a whole number from 1 to ",
                  kMaxDevices, ".");
  }
  if (ReadSwitch("MYDEV_REDIRECT_CUDA").value_or(false)) {
    MYDEV_ASSIGN_OR_RETURN(settings.device_count,
                           CountExpectedGpus(count.empty() ? std::nullopt : std::optional(settings.device_count)));
  }
  MYDEV_ASSIGN_OR_RETURN(settings.memory_limit, ReadByteSize("MYDEV_MEMORY_LIMIT"));
  settings.cache_dir = CacheDir();
  return settings;
}

absl::StatusOr<size_t> ParseByteSize(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(internal::Piece(text)));
  const size_t unit_start = std::min(lower.find_first_not_of("0123456789."), lower.size());
  const std::optional<double> unit = UnitBytes(std::string(absl::StripAsciiWhitespace(lower.substr(unit_start))));
  double number = 0;
  MYDEV_REQUIRE(unit && absl::SimpleAtod(lower.substr(0, unit_start), &number) && number * *unit < 0x1p63,
                kInvalidArgument, "'", text, "' is not a size. Write a number and a unit, such as 512MiB or 1.5GB.");
  return static_cast<size_t>(number * *unit);
}

std::string FormatByteSize(size_t bytes) {
  if (bytes < 1024) return Cat(bytes, " bytes");
  constexpr const char* kUnits[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  for (size_t rest = bytes >> 20; rest > 0; rest >>= 10) ++unit;
  const double value = static_cast<double>(bytes) / static_cast<double>(size_t{1024} << (10 * unit));
  return absl::StrFormat("%.2f %s", value, kUnits[unit]);
}

}  // namespace mydev
