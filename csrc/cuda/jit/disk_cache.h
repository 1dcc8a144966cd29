#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace mydev::cuda {

// Lists of strings kept between processes, which may share the folder. The cache only saves time, so it has no errors:
// a damaged entry is a miss, and a folder that cannot be written, or that others could write, holds nothing.
class DiskCache {
 public:
  // An empty path turns the cache off.
  DiskCache(std::filesystem::path folder, uintmax_t max_bytes) : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  // `key` must do as a file name.
  std::optional<std::vector<std::string>> Read(const std::string& key) const;
  void Write(const std::string& key, const std::vector<std::string>& fields);

 private:
  bool IsPrivate() const;
  // Removes the least recently used entries until the rest fit.
  void Trim() const;

  std::filesystem::path folder_;
  uintmax_t max_bytes_;
  std::atomic<intmax_t> bytes_until_trim_ = 0;
};

}  // namespace mydev::cuda
