#include "csrc/cuda/kernel_cache.h"

#include <list>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "csrc/cuda/kernel_state.h"
#include "csrc/runtime/fork.h"

namespace mydev::cuda {
namespace {

class KernelCache {
 public:
  // `origin` is a file's name or a source text. Nothing is compiled here, so the lock is held only briefly.
  template <class MakeProgram>
  absl::StatusOr<Kernel> Get(std::string_view origin, std::string_view name, const MakeProgram& make_program) {
    const std::lock_guard lock(mutex_);
    if (const auto known = index_.find(KeyOf(origin, name)); known != index_.end()) {
      entries_.splice(entries_.begin(), entries_, known->second);
      return known->second->kernel;
    }
    MYDEV_ASSIGN_OR_RETURN(Program program, absl::StatusOr<Program>(make_program(origin, name)));
    if (entries_.size() == kMaxCachedKernels) {
      index_.erase(KeyOf(entries_.back().origin, entries_.back().name));
      entries_.pop_back();
    }
    entries_.push_front(
        {std::string(origin), std::string(name), Kernel(std::make_shared<Kernel::State>(std::move(program)))});
    const Entry& entry = entries_.front();
    index_[KeyOf(entry.origin, entry.name)] = entries_.begin();
    return entry.kernel;
  }

  std::vector<FileKernel> List() {
    const std::lock_guard lock(mutex_);
    std::vector<FileKernel> kernels;
    kernels.reserve(entries_.size());
    for (const Entry& entry : entries_) kernels.push_back({entry.origin, entry.name});
    return kernels;
  }

 private:
  struct Entry {
    std::string origin;
    std::string name;
    Kernel kernel;
  };
  using Key = std::pair<absl::string_view, absl::string_view>;

  static Key KeyOf(std::string_view origin, std::string_view name) {
    return {mydev::internal::Piece(origin), mydev::internal::Piece(name)};
  }

  ForkSafeMutex mutex_;
  std::list<Entry> entries_;  // Most recently used first.
  absl::flat_hash_map<Key, std::list<Entry>::iterator> index_;
};

KernelCache& FileKernels() {
  static auto* cache = new KernelCache;
  return *cache;
}

}  // namespace

absl::StatusOr<Kernel> KernelFromSource(std::string_view source, std::string_view name) {
  static auto* cache = new KernelCache;
  return cache->Get(source, name, ProgramFromSource);
}

absl::StatusOr<Kernel> KernelFromFile(std::string_view file, std::string_view instantiation) {
  return FileKernels().Get(file, instantiation, ProgramFromFile);
}

std::vector<FileKernel> UsedFileKernels() { return FileKernels().List(); }

}  // namespace mydev::cuda
