#include "csrc/runtime/caching_allocator.h"

#include <algorithm>
#include <cstdint>

#include "csrc/runtime/device_mapper.h"

namespace mydev {
namespace {

constexpr size_t kMiB = size_t{1} << 20U;
constexpr size_t kBlockUnit = 512;
constexpr size_t kHugePage = 2 * kMiB;
constexpr size_t kLargestRequest = size_t{1} << 62U;
constexpr size_t kHostCacheSlack = 256 * kMiB;

size_t RoundUpTo(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// The sizes of torch.cuda, so that memory figures carry over.
size_t SegmentSizeFor(size_t size) {
  if (size <= BlockPool::kSmallLimit) return 2 * kMiB;
  return size < 10 * kMiB ? 20 * kMiB : RoundUpTo(size, 2 * kMiB);
}

}  // namespace

class CachingAllocator::BlockBuffer final : public Buffer {
 public:
  BlockBuffer(CachingAllocator& owner, Block* block, size_t bytes, Stream stream, PoolId pool)
      : Buffer(block->data, bytes, owner.device_), owner_(owner), block_(block), stream_(stream), pool_(pool) {}
  ~BlockBuffer() override { owner_.Free(block_, size()); }

  PoolId pool() const { return pool_; }

  void RecordStream(Stream stream) const {
    if (owner_.traits_.host_memory || stream == stream_) return;
    const std::lock_guard lock(owner_.mutex_);
    if (std::ranges::count(block_->other_streams, stream) == 0) block_->other_streams.push_back(stream);
  }

 private:
  CachingAllocator& owner_;
  Block* block_;
  Stream stream_;
  PoolId pool_;
};

CachingAllocator::CachingAllocator(Engine& engine, int device, std::optional<size_t> limit)
    : engine_(engine), traits_(engine.traits()), device_(device), limit_(limit) {}

CachingAllocator::~CachingAllocator() {
  pool_users_.clear();
  EmptyCache().IgnoreError();
}

absl::StatusOr<BufferPtr> CachingAllocator::Allocate(size_t bytes, Stream stream) {
  if (bytes == 0) return std::make_shared<Buffer>(nullptr, 0, device_);
  if (InBadFork()) return CheckNotInBadFork();
  const size_t size = RoundUpTo(std::min(bytes, kLargestRequest), kBlockUnit);
  const bool small = size <= BlockPool::kSmallLimit;
  const CapturePtr capture = IsAnyStreamCapturing() ? CaptureOf(stream) : nullptr;
  const PoolId id = capture ? capture->pool : kSharedPool;

  std::unique_lock lock(mutex_);
  if (!pending_uses_.empty() || !postponed_.empty()) MYDEV_RETURN_IF_ERROR(CollectFinishedBlocks(false));
  BlockPool& pool = PoolFor(id, stream, small);
  Block* block = pool.Take(size);
  if (!block) {
    MYDEV_ASSIGN_OR_RETURN(block, TakeFromNewSegment(pool, bytes, size));
  }
  stats_.allocation.Add(small, 1);
  stats_.allocated_bytes.Add(small, block->size);
  stats_.requested_bytes.Add(small, bytes);
  stats_.active.Add(small, 1);
  stats_.active_bytes.Add(small, block->size);
  most_active_bytes_ = std::max<size_t>(most_active_bytes_, stats_.active_bytes.all.current);
  lock.unlock();
  return std::make_shared<BlockBuffer>(*this, block, bytes, stream, id);
}

void CachingAllocator::RecordStream(const Buffer& buffer, Stream stream) {
  if (const auto* ours = dynamic_cast<const BlockBuffer*>(&buffer)) ours->RecordStream(stream);
}

PoolId CachingAllocator::PoolOf(const Buffer& buffer) {
  const auto* ours = dynamic_cast<const BlockBuffer*>(&buffer);
  return ours ? ours->pool() : kSharedPool;
}

void CachingAllocator::Free(Block* block, size_t bytes) {
  if (InBadFork()) return;
  const std::lock_guard lock(mutex_);
  const bool small = block->pool->small();
  stats_.allocation.Add(small, -1);
  stats_.allocated_bytes.Add(small, -static_cast<int64_t>(block->size));
  stats_.requested_bytes.Add(small, -static_cast<int64_t>(bytes));
  Retire(block);
}

BlockPool& CachingAllocator::PoolFor(PoolId pool, Stream stream, bool small) {
  // Where work is done when its call returns, all streams can share their blocks.
  const PoolKey key(pool, traits_.host_memory ? 0 : stream.id, small);
  return pools_.try_emplace(key, small, traits_.share_blocks || pool != kSharedPool, stats_).first->second;
}

absl::StatusOr<Block*> CachingAllocator::TakeFromNewSegment(BlockPool& pool, size_t bytes, size_t size) {
  // The host's memory has other users, and running out of it kills the process: bound what changing shapes leave
  // behind.
  const size_t reserved = stats_.reserved_bytes.all.current;
  if (traits_.host_memory && reserved > most_active_bytes_ + most_active_bytes_ / 2 + kHostCacheSlack) {
    MYDEV_RETURN_IF_ERROR(ReleaseCache());
  }

  const Segment exact{pool.reusable() ? size : bytes, size};
  const Segment roomy = pool.reusable() ? Segment{SegmentSizeFor(size), SegmentSizeFor(size)} : exact;
  absl::Status added = AddSegment(pool, roomy);
  if (absl::IsResourceExhausted(added)) {
    ++stats_.num_alloc_retries;
    MYDEV_RETURN_IF_ERROR(CollectFinishedBlocks(true));
    if (Block* block = pool.Take(size)) return block;
    MYDEV_RETURN_IF_ERROR(ReleaseCache());
    added = AddSegment(pool, roomy);
  }
  if (absl::IsResourceExhausted(added) && exact.size < roomy.size) added = AddSegment(pool, exact);
  if (absl::IsResourceExhausted(added)) return OutOfMemory(bytes);
  if (!added.ok()) return added;
  return pool.Take(size);
}

absl::Status CachingAllocator::AddSegment(BlockPool& pool, Segment segment) {
  const size_t reserved = stats_.reserved_bytes.all.current;
  MYDEV_REQUIRE(reserved + segment.size <= Allowance(), kResourceExhausted, "over the limit");
  MYDEV_ASSIGN_OR_RETURN(void* const data, device_ == Location::kHost
                                               ? engine_.AllocatePinned(segment.engine_bytes)
                                               : engine_.Allocate(device_, segment.engine_bytes));
  segments_.emplace(static_cast<char*>(data), segment);
  pool.AddSegment(static_cast<char*>(data), segment.size);
  stats_.segment.Add(pool.small(), 1);
  stats_.reserved_bytes.Add(pool.small(), segment.size);
  ++stats_.num_device_alloc;
  return absl::OkStatus();
}

// Recycles a freed block now, or once the other streams that use it have caught up.
void CachingAllocator::Retire(Block* block) {
  if (block->other_streams.empty() && block->pool->reusable()) return Recycle(block);
  // Recording an event or freeing a segment would disturb the capture.
  if (IsAnyStreamCapturing()) return postponed_.push_back(block);
  std::map<StreamKey, std::unique_ptr<Event>> events;
  for (const Stream stream : block->other_streams) {
    const auto& event = events[{stream.device, stream.id}] = std::make_unique<Event>(engine_);
    if (!event->Record(stream).ok()) return postponed_.push_back(block);
  }
  block->other_streams.clear();
  for (auto& [stream, event] : events) {
    pending_uses_[stream].push_back({std::move(event), block});
    ++block->pending_events;
  }
  if (block->pending_events == 0) Recycle(block);
}

void CachingAllocator::Recycle(Block* block) {
  BlockPool& pool = *block->pool;
  stats_.active.Add(pool.small(), -1);
  stats_.active_bytes.Add(pool.small(), -static_cast<int64_t>(block->size));
  pool.Put(block);
  if (!pool.reusable()) ReleaseFreeSegments(pool).IgnoreError();
}

absl::Status CachingAllocator::CollectFinishedBlocks(bool wait) {
  if (IsAnyStreamCapturing()) return absl::OkStatus();
  for (Block* block : std::exchange(postponed_, {})) Retire(block);
  if (wait) ++stats_.num_sync_all_streams;
  for (auto entry = pending_uses_.begin(); entry != pending_uses_.end();) {
    std::deque<PendingUse>& uses = entry->second;
    for (; !uses.empty(); uses.pop_front()) {
      const auto& [event, block] = uses.front();
      if (wait) MYDEV_RETURN_IF_ERROR(event->Synchronize());
      MYDEV_ASSIGN_OR_RETURN(const bool done, event->IsDone());
      if (!done) break;
      if (--block->pending_events == 0) Recycle(block);
    }
    entry = uses.empty() ? pending_uses_.erase(entry) : std::next(entry);
  }
  return absl::OkStatus();
}

absl::Status CachingAllocator::ReleaseFreeSegments(BlockPool& pool) {
  // The host takes back part of a segment too, so a small tensor need not keep the pages of a freed large one.
  for (char* cut : traits_.host_memory ? pool.CutAroundFreeBlocks(kHugePage) : std::vector<char*>()) {
    auto& [start, segment] = *std::prev(segments_.upper_bound(cut));
    const size_t kept = cut - start;
    segments_.emplace(cut, Segment{segment.engine_bytes - kept, segment.size - kept});
    segment = {kept, kept};
    stats_.segment.Add(pool.small(), 1);
  }
  absl::Status result;
  for (char* data : pool.RemoveFreeSegments()) {
    const Segment segment = segments_.at(data);
    const absl::Status freed = device_ == Location::kHost ? engine_.FreePinned(data, segment.engine_bytes)
                                                          : engine_.Free(device_, data, segment.engine_bytes);
    result.Update(freed);
    if (!freed.ok() && pool.reusable()) {
      pool.AddSegment(data, segment.size);
      continue;
    }
    segments_.erase(data);
    stats_.segment.Add(pool.small(), -1);
    stats_.reserved_bytes.Add(pool.small(), -static_cast<int64_t>(segment.size));
    ++stats_.num_device_free;
  }
  return result;
}

absl::Status CachingAllocator::ReleaseCache() {
  if (IsAnyStreamCapturing()) return absl::OkStatus();
  for (auto& [key, pool] : pools_) {
    if (!pool_users_.contains(std::get<0>(key))) MYDEV_RETURN_IF_ERROR(ReleaseFreeSegments(pool));
  }
  return absl::OkStatus();
}

absl::Status CachingAllocator::EmptyCache() {
  MYDEV_RETURN_IF_ERROR(CheckNotInBadFork());
  const std::lock_guard lock(mutex_);
  MYDEV_RETURN_IF_ERROR(CollectFinishedBlocks(true));
  MYDEV_RETURN_IF_ERROR(ReleaseCache());
  std::erase_if(pools_, [](const auto& entry) { return !entry.second.HasSegments(); });
  return absl::OkStatus();
}

void CachingAllocator::RetainPool(PoolId pool) {
  const std::lock_guard lock(mutex_);
  ++pool_users_[pool];
}

void CachingAllocator::ReleasePool(PoolId pool) {
  const std::lock_guard lock(mutex_);
  if (--pool_users_[pool] <= 0) pool_users_.erase(pool);
}

bool CachingAllocator::Owns(const void* pointer) const {
  const std::lock_guard lock(mutex_);
  const auto after = segments_.upper_bound(static_cast<const char*>(pointer));
  if (after == segments_.begin()) return false;
  const auto& [start, segment] = *std::prev(after);
  return reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(start) < segment.engine_bytes;
}

size_t CachingAllocator::TotalMemory() const {
  const size_t physical = device_ == Location::kHost ? kLargestRequest - 1 : engine_.properties(device_).total_memory;
  return std::min(physical, limit_.value_or(physical));
}

size_t CachingAllocator::Allowance() const {
  return fraction_ < 1 ? static_cast<size_t>(fraction_ * static_cast<double>(TotalMemory())) : TotalMemory();
}

absl::StatusOr<MemoryInfo> CachingAllocator::LimitedMemory() const {
  MYDEV_ASSIGN_OR_RETURN(const MemoryInfo memory, engine_.Memory(device_));
  const size_t reserved = stats_.reserved_bytes.all.current;
  return MemoryInfo{std::min(memory.free, TotalMemory() - reserved), TotalMemory()};
}

absl::StatusOr<MemoryInfo> CachingAllocator::Memory() const {
  const std::lock_guard lock(mutex_);
  return LimitedMemory();
}

absl::Status CachingAllocator::OutOfMemory(size_t bytes) {
  ++stats_.num_ooms;
  MYDEV_REQUIRE(device_ != Location::kHost, kResourceExhausted, "mydev out of memory. Tried to pin ",
                FormatByteSize(bytes), " of host memory, with ", FormatByteSize(stats_.reserved_bytes.all.current),
                " pinned already. Pin less, or use pageable memory.");
  MYDEV_ASSIGN_OR_RETURN(const MemoryInfo memory, LimitedMemory());
  const size_t allocated = stats_.allocated_bytes.all.current;
  return MYDEV_ERROR(kResourceExhausted, "mydev out of memory. Tried to allocate ", FormatByteSize(bytes), ". ",
                     DeviceName(device_), " has a total capacity of ", FormatByteSize(memory.total),
                     limit_ ? " (see MYDEV_MEMORY_LIMIT)" : "", " of which ", FormatByteSize(memory.free), " is free",
                     fraction_ < 1 ? Cat("; set_per_process_memory_fraction allows ", FormatByteSize(Allowance())) : "",
                     ". ", FormatByteSize(allocated), " is allocated, and ",
                     FormatByteSize(stats_.reserved_bytes.all.current - allocated),
                     " is reserved but unallocated. Free some tensors, or use a smaller batch or model.");
}

double CachingAllocator::fraction() const {
  const std::lock_guard lock(mutex_);
  return fraction_;
}

absl::Status CachingAllocator::SetFraction(double fraction) {
  MYDEV_REQUIRE(fraction >= 0 && fraction <= 1, kInvalidArgument, "the memory fraction is ", fraction,
                ". Give a number from 0 to 1.");
  const std::lock_guard lock(mutex_);
  fraction_ = fraction;
  return absl::OkStatus();
}

MemoryStats CachingAllocator::Stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void CachingAllocator::ResetPeakStats() {
  const std::lock_guard lock(mutex_);
  stats_.ResetPeaks();
}

void CachingAllocator::ResetAccumulatedStats() {
  const std::lock_guard lock(mutex_);
  stats_.ResetTotals();
}

}  // namespace mydev
