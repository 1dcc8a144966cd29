#include "csrc/sim/exec/race_detector.h"

#include <bit>

#include "csrc/sim/exec/block.h"
#include "csrc/sim/exec/describe.h"

namespace mydev::sim {
namespace {

using Kind = RaceDetector::Access;

bool IsRead(Kind access) { return access == Kind::kRead || access == Kind::kBulkRead || access == Kind::kProductRead; }
bool IsAsync(Kind access) { return access >= Kind::kAsyncWrite; }

const char* NameOf(Kind access) {
  if (access == Kind::kProductRead) return "wgmma";
  return access == Kind::kAsyncWrite ? "cp.async" : "cp.async.bulk";
}

}  // namespace

void RaceDetector::StartBlock(uint64_t shared_bytes, uint32_t granule, uint32_t warps) {
  granule_shift_ = std::countr_zero(granule);
  if (cells_.size() <= shared_bytes / granule) cells_.resize(shared_bytes / granule + 1);
  threads_.resize(size_t{warps} * kLanes);
  for (Thread& thread : threads_) {
    for (Queue& queue : thread.queues) queue.copies.clear();
  }
  bulk_stores_.clear();
  clocks.StartBlock(warps);
  block_start_time_ = block_barrier_time_ = clocks.Tick();
}

bool RaceDetector::IsOrdered(const Event& earlier, int thread) const {
  if (!IsAsync(earlier.access) && (earlier.time < block_barrier_time_ || earlier.thread == thread)) return true;
  if (earlier.mbarrier != 0 && clocks.Knows(thread / kLanes, earlier.mbarrier, earlier.time)) return true;
  if (IsAsync(earlier.access)) return earlier.time < block_start_time_;
  if (clocks.Knows(thread / kLanes, earlier.thread / kLanes, earlier.time)) return true;
  if (earlier.time < std::min(handovers_[earlier.thread / kLanes].fenced, handovers_[thread / kLanes].acquired))
    return true;
  if (earlier.thread / kLanes != thread / kLanes) return false;
  const auto since = earlier.access == Access::kRead ? &Thread::reads_ended : &Thread::writes_published;
  return earlier.time < threads_[thread].*since && earlier.time < threads_[earlier.thread].*since;
}

void RaceDetector::Check(const Warp& warp, const Step& step, int lane, uint32_t offset, uint32_t bytes, Access access) {
  const int thread = warp.Thread(lane);
  const Event event{clocks.now(), 0, static_cast<uint32_t>(&step - warp.block->kernel->steps.data()),
                    static_cast<uint16_t>(thread), access};
  if (IsAsync(access) && access != Access::kBulkWrite) {
    Queue& queue = QueueOf(thread, access);
    queue.copies.push_back({offset, bytes, queue.committed_groups, event.time});
  }
  for (Cell& cell : CellsOf(offset, bytes)) {
    const Access before = cell.write.access;
    const bool commutes =
        access == Access::kAtomic ? before == Access::kAtomic : access == Access::kRewrite && !IsAsync(before);
    if (!commutes && !IsOrdered(cell.write, thread)) Report(warp, step, lane, offset, access, cell.write);
    if (IsRead(access)) {
      const bool keeps_other_warp = cell.read.thread / kLanes == warp.index &&
                                    cell.other_read.thread / kLanes != warp.index &&
                                    cell.other_read.time >= block_barrier_time_;
      if (cell.read.thread != thread && !keeps_other_warp) cell.other_read = cell.read;
      cell.read = event;
      continue;
    }
    for (const Event* read : {&cell.read, &cell.other_read}) {
      if (!IsOrdered(*read, thread)) Report(warp, step, lane, offset, access, *read);
    }
    cell.write = event;
  }
}

void RaceDetector::OnBulkWrite(const Warp& warp, const Step& step, int lane, uint32_t offset, uint32_t bytes,
                               uint32_t mbarrier) {
  // What a warp of another block knows of this one is not followed.
  if (&warp.block->races == this) Check(warp, step, lane, offset, bytes, Access::kBulkWrite);
  const Event event{clocks.now(), clocks.OfMbarrier(mbarrier),
                    static_cast<uint32_t>(&step - warp.block->kernel->steps.data()),
                    static_cast<uint16_t>(warp.Thread(lane)), Access::kBulkWrite};
  for (Cell& cell : CellsOf(offset, bytes)) cell = {.write = event};
}

void RaceDetector::OnBulkStore(const Warp& warp, const Step& step, int lane, uint64_t address, uint32_t bytes) {
  const int thread = warp.Thread(lane);
  bulk_stores_[address + bytes] = {address, QueueOf(thread, Access::kBulkRead).committed_groups,
                                   static_cast<uint32_t>(&step - warp.block->kernel->steps.data()), thread};
}

void RaceDetector::FinishBulkStores(const Warp& warp, uint64_t allowed_pending) {
  std::erase_if(bulk_stores_, [&](const auto& entry) {
    const BulkStore& store = entry.second;
    return store.thread / kLanes == warp.index && (warp.active & LaneBit(store.thread % kLanes)) != 0 &&
           QueueOf(store.thread, Access::kBulkRead).committed_groups - store.group > allowed_pending;
  });
}

void RaceDetector::CheckGlobalRead(const Warp& warp, const Step& step, int lane, uint64_t address,
                                   uint32_t bytes) const {
  const auto found = bulk_stores_.upper_bound(address);
  if (found == bulk_stores_.end() || found->second.start >= address + bytes) return;
  const Block& block = *warp.block;
  Fault(
      warp, step, lane, CUDA_ERROR_LAUNCH_FAILED,
      Concat("address ", Hex(address), DescribeArgument(*block.launch, *block.environment.memory, address, ", "),
             " is read before ", DescribeThread(*block.launch, found->second.thread),
             " has waited, without .read, for its cp.async.bulk of ", DescribeStep(*block.kernel, found->second.step)));
}

void RaceDetector::SignalAsyncWrites(int thread, uint32_t mbarrier) {
  const VectorClocks::Agent agent = clocks.OfMbarrier(mbarrier);
  // Copies that an earlier mbarrier took over leave the queue, which would otherwise grow for ever.
  std::erase_if(QueueOf(thread, Access::kAsyncWrite).copies, [&](const AsyncCopy& copy) {
    bool is_pending = false;
    for (Cell& cell : CellsOf(copy.offset, copy.bytes)) {
      if (cell.write.time != copy.time || IsOrdered(cell.write, thread)) continue;
      if (cell.write.mbarrier == 0) cell.write.mbarrier = agent;
      is_pending = true;
    }
    return !is_pending;
  });
}

void RaceDetector::Report(const Warp& warp, const Step& step, int lane, uint32_t offset, Access access,
                          const Event& earlier) {
  const char* const verb = IsRead(access) ? "read" : "written";
  const std::string other = DescribeThread(*warp.block->launch, earlier.thread);
  const std::string line = DescribeStep(*warp.block->kernel, earlier.step);
  if (IsAsync(earlier.access) && earlier.mbarrier != 0) {
    Fault(warp, step, lane, CUDA_ERROR_LAUNCH_FAILED,
          Concat("shared address ", offset, " is ", verb, " with no wait at the mbarrier of the ",
                 NameOf(earlier.access), " that ", other, " started at ", line));
  }
  if (IsAsync(earlier.access)) {
    Fault(warp, step, lane, CUDA_ERROR_LAUNCH_FAILED,
          Concat("shared address ", offset, " is ", verb, " before ", other, " has waited for its ",
                 NameOf(earlier.access), " of ", line));
  }
  Fault(warp, step, lane, CUDA_ERROR_LAUNCH_FAILED,
        Concat("shared-memory race: address ", offset, " is ", verb, " with no barrier since ", other,
               earlier.access == Access::kRead ? " read" : " wrote", " it at ", line));
}

void RaceDetector::OnWarpOperation(const Warp& warp, LaneMask lanes, bool publishes_writes) {
  clocks.Tick();
  for (const int lane : LanesOf(lanes)) {
    Thread& thread = threads_[warp.Thread(lane)];
    thread.reads_ended = now();
    if (publishes_writes) thread.writes_published = now();
  }
}

void RaceDetector::OnFence(const Warp& warp) { handovers_[warp.index].fenced = clocks.Tick(); }

void RaceDetector::OnOrderedRead(const Warp& warp) { handovers_[warp.index].acquired = now(); }

void RaceDetector::CommitAsyncGroup(const Warp& warp, Access kind) {
  clocks.Tick();  // The time of an access then tells its group.
  for (const int lane : LanesOf(warp.active)) ++QueueOf(warp.Thread(lane), kind).committed_groups;
}

void RaceDetector::WaitForAsyncGroups(const Warp& warp, uint64_t allowed_pending, Access kind) {
  for (const int lane : LanesOf(warp.active)) {
    const int thread = warp.Thread(lane);
    Queue& queue = QueueOf(thread, kind);
    std::erase_if(queue.copies, [&](const AsyncCopy& copy) {
      if (queue.committed_groups - copy.group <= allowed_pending) return false;
      for (Cell& cell : CellsOf(copy.offset, copy.bytes)) {
        for (Event* event : {&cell.write, &cell.read, &cell.other_read}) {
          if (event->access != kind || event->thread != thread || event->time != copy.time) continue;
          event->access = IsRead(kind) ? Access::kRead : Access::kWrite;
          if (event->mbarrier == 0) event->time = clocks.now();
        }
      }
      return true;
    });
  }
}

}  // namespace mydev::sim
