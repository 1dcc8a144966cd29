#include "csrc/host/processor.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

namespace mydev::host {
namespace {

struct FreeFloats {
  void operator()(float* data) const { std::free(data); }
};
using AlignedFloats = std::unique_ptr<float[], FreeFloats>;

absl::StatusOr<AlignedFloats> AllocateFloats(int64_t count) {
  // Huge pages are physically contiguous, so a block that fits the second-level cache does not collide with itself.
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t wanted = count * sizeof(float);
  const int64_t alignment = wanted >= kHugePage ? kHugePage : kCacheLine;
  AlignedFloats floats(static_cast<float*>(std::aligned_alloc(alignment, RoundUp(wanted, alignment))));
  MYDEV_REQUIRE(floats != nullptr, kResourceExhausted, "the host has no memory left for ", wanted,
                " bytes of working space. Free some memory or use smaller tensors.");
#ifdef MADV_HUGEPAGE
  if (alignment == kHugePage) madvise(floats.get(), wanted / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return floats;
}

}  // namespace

int Processor::PartsFor(int64_t work, int64_t grain) const { return std::clamp<int64_t>(work / grain, 1, threads); }

void Processor::ForEachShare(int64_t count, int64_t item_size, absl::FunctionRef<void(Range)> work) const {
  constexpr int64_t kElementsPerThread = 1 << 14;
  const int parts = PartsFor(count * item_size, kElementsPerThread);
  if (parts == 1) return work({0, count});
  run(parts, [&](int part) { work(Share(count, part, parts)); });
}

Range Share(int64_t size, int64_t part, int64_t parts, int64_t unit) {
  const int64_t units = CeilDiv(size, unit);
  return {std::min(size, units * part / parts * unit), std::min(size, units * (part + 1) / parts * unit)};
}

absl::StatusOr<float*> Scratch(int64_t count) {
  constexpr int64_t kGranule = 1 << 19;
  thread_local AlignedFloats scratch;
  thread_local int64_t capacity = 0;
  if (count > capacity) {
    MYDEV_ASSIGN_OR_RETURN(scratch, AllocateFloats(RoundUp(count, kGranule)));
    capacity = RoundUp(count, kGranule);
  }
  return scratch.get();
}

}  // namespace mydev::host
