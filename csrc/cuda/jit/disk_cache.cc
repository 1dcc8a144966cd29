#include "csrc/cuda/jit/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>

#include "csrc/cuda/jit/digest.h"

namespace mydev::cuda {
namespace {

namespace fs = std::filesystem;

constexpr char kSuffix[] = ".kernel";

std::string Checksum(std::string_view key, std::string_view body) { return Digest().Add(key).Add(body).Hex(); }

// The checksum, then each field after its length.
std::string Encode(const std::string& key, const std::vector<std::string>& fields) {
  std::string body;
  for (const std::string& field : fields) {
    const uint64_t size = field.size();
    body.append(reinterpret_cast<const char*>(&size), sizeof(size)).append(field);
  }
  return Checksum(key, body) + body;
}

std::optional<std::vector<std::string>> Decode(const std::string& key, std::string_view entry) {
  if (entry.size() < Digest::kHexLength) return std::nullopt;
  std::string_view body = entry.substr(Digest::kHexLength);
  if (!entry.starts_with(Checksum(key, body))) return std::nullopt;
  std::vector<std::string> fields;
  for (uint64_t size = 0; body.size() >= sizeof(size); body.remove_prefix(size)) {
    std::memcpy(&size, body.data(), sizeof(size));
    body.remove_prefix(sizeof(size));
    if (size > body.size()) return std::nullopt;
    fields.emplace_back(body.substr(0, size));
  }
  return fields;
}

// Readers see the old file or the whole new one. A file cut short by a power failure fails its checksum.
void ReplaceFile(const fs::path& path, std::string_view bytes) {
  std::string temporary = path.string() + ".XXXXXX";
  const int file = mkostemp(temporary.data(), O_CLOEXEC);
  if (file < 0) return;
  const bool written = write(file, bytes.data(), bytes.size()) == std::ssize(bytes);
  if (close(file) != 0 || !written || rename(temporary.c_str(), path.c_str()) != 0) unlink(temporary.c_str());
}

}  // namespace

// Entries are code, so whoever can write the folder can run anything as us.
bool DiskCache::IsPrivate() const {
  struct stat status = {};
  return stat(folder_.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::optional<std::vector<std::string>> DiskCache::Read(const std::string& key) const {
  if (!IsPrivate()) return std::nullopt;
  const fs::path path = folder_ / (key + kSuffix);
  std::ostringstream entry;
  entry << std::ifstream(path, std::ios::binary).rdbuf();
  std::optional<std::vector<std::string>> fields = Decode(key, entry.view());
  if (fields) utimensat(AT_FDCWD, path.c_str(), nullptr, 0);  // Marks it as recently used.
  return fields;
}

void DiskCache::Write(const std::string& key, const std::vector<std::string>& fields) {
  if (folder_.empty()) return;
  std::error_code ignored;
  fs::create_directories(folder_.parent_path(), ignored);
  mkdir(folder_.c_str(), S_IRWXU);
  if (!IsPrivate()) return;
  const std::string entry = Encode(key, fields);
  ReplaceFile(folder_ / (key + kSuffix), entry);
  // Listing the folder is slow, so it happens at a process's first write and then after each sixteenth of the budget.
  bytes_until_trim_ -= std::ssize(entry);
  if (bytes_until_trim_ < 0) {
    bytes_until_trim_ = static_cast<intmax_t>(max_bytes_ / 16);
    Trim();
  }
}

void DiskCache::Trim() const {
  struct Entry {
    std::pair<time_t, int64_t> used;
    uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator it(folder_, error); !error && it != fs::directory_iterator(); it.increment(error)) {
    // Matches the temporary files of killed processes too.
    const bool ours = it->path().filename().string().find(kSuffix) != std::string::npos;
    if (struct stat status = {}; ours && stat(it->path().c_str(), &status) == 0) {
      entries.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, static_cast<uintmax_t>(status.st_size), *it});
    }
  }
  std::ranges::sort(entries, std::ranges::greater(), &Entry::used);
  uintmax_t kept = 0;
  for (const Entry& entry : entries) {
    kept += entry.bytes;
    if (kept > max_bytes_ - max_bytes_ / 16) fs::remove(entry.path, error);
  }
}

}  // namespace mydev::cuda
