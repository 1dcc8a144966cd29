#include "csrc/cuda/jit/kernel_cache.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "csrc/cuda/jit/embedded_kernels.h"
#include "csrc/cuda/jit/kernel_state.h"
#include "csrc/cuda/jit/source_text.h"
#include "csrc/cuda/jit/user_headers.h"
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

  template <class Visit>
  void ForEach(const Visit& visit) {
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) visit(entry.origin, entry.name);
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

struct Caches {
  KernelCache sources;
  KernelCache files;
  KernelCache preludes;
};

Caches& GetCaches() {
  static auto* caches = new Caches;
  return *caches;
}

absl::StatusOr<Program> ProgramFromFile(std::string_view file, std::string_view instantiation) {
  MYDEV_ASSIGN_OR_RETURN(const std::string prelude, IncludeLines({file}));
  return ProgramFromPrelude(prelude, instantiation);
}

}  // namespace

absl::StatusOr<std::string> IncludeLines(std::initializer_list<std::string_view> files) {
  static const auto* const paths = [] {
    auto* by_name = new absl::flat_hash_map<std::string_view, std::string_view>;
    for (const EmbeddedFile& file : EmbeddedKernelFiles()) {
      by_name->emplace(file.path.substr(file.path.rfind('/') + 1), file.path);
    }
    return by_name;
  }();
  std::string lines;
  for (const std::string_view name : files) {
    const auto found = paths->find(name);
    MYDEV_REQUIRE(found != paths->end(), kInternal, "There is no kernel file ", name, " under csrc/cuda");
    lines.append("#include \"").append(found->second).append("\"\n");
  }
  return lines;
}

absl::StatusOr<Kernel> KernelFromSource(std::string_view source, std::string_view name) {
  return KernelFromSource(source, name, {});
}

absl::StatusOr<Kernel> KernelFromSource(std::string_view source, std::string_view name,
                                        std::vector<std::string> options) {
  if (options.empty() && IsSelfContained(NormalizeSource(source), options)) {
    return GetCaches().sources.Get(source, name, ProgramFromSource);
  }
  // A file on the disk may have been edited since the last time. Only the disk cache can tell.
  Program program = ProgramFromSource(source, name);
  program.options = std::move(options);
  return Kernel(std::make_shared<Kernel::State>(std::move(program)));
}

absl::StatusOr<Kernel> KernelFromFile(std::string_view file, std::string_view instantiation) {
  return GetCaches().files.Get(file, instantiation, ProgramFromFile);
}

absl::StatusOr<Kernel> KernelFromPrelude(std::string_view prelude, std::string_view instantiation) {
  return GetCaches().preludes.Get(prelude, instantiation, ProgramFromPrelude);
}

std::vector<BuiltInKernel> UsedKernels() {
  std::vector<BuiltInKernel> kernels;
  GetCaches().files.ForEach(
      [&](const std::string& file, const std::string& name) { kernels.push_back({*IncludeLines({file}), name}); });
  GetCaches().preludes.ForEach(
      [&](const std::string& prelude, const std::string& name) { kernels.push_back({prelude, name}); });
  return kernels;
}

}  // namespace mydev::cuda
