#include "csrc/host/machine.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <string_view>

#include "absl/strings/ascii.h"

namespace mydev::host {
namespace {

// What follows the colon on the first line that starts with `key`.
std::string ReadField(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
  }
  return "";
}

size_t ContainerLimit() {
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (size_t limit = 0; std::ifstream(path) >> limit) return limit;
  }
  return std::numeric_limits<size_t>::max();
}

}  // namespace

std::string ProcessorName() {
  const std::string name = ReadField("/proc/cpuinfo", "model name");
  return name.empty() ? "CPU" : name;
}

MemoryInfo MachineMemory() {
  static const size_t total = std::min<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), ContainerLimit());
  const std::string available_kib = ReadField("/proc/meminfo", "MemAvailable");
  if (available_kib.empty()) return {total, total};
  return {std::min<size_t>(std::strtoull(available_kib.c_str(), nullptr, 10) * 1024, total), total};
}

}  // namespace mydev::host
