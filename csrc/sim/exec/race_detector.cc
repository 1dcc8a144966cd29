#include "csrc/sim/exec/race_detector.h"

#include <bit>

#include "csrc/sim/exec/block.h"
#include "csrc/sim/exec/describe.h"

namespace mydev::sim {

void RaceDetector::StartBlock(uint64_t shared_bytes, uint32_t granule, uint32_t warps) {
  granule_shift_ = std::countr_zero(granule);
  if (cells_.size() <= shared_bytes / granule) cells_.resize(shared_bytes / granule + 1);
  threads_.resize(size_t{warps} * kLanes);
  for (Thread& thread : threads_) thread.copies.clear();
  block_start_time_ = block_barrier_time_ = ++now_;
}

bool RaceDetector::IsOrdered(const Event& earlier, int thread) const {
  if (earlier.access == Access::kAsyncWrite) return earlier.time < block_start_time_;
  if (earlier.time < block_barrier_time_ || earlier.thread == thread) return true;
  if (earlier.time < std::min(handovers_[earlier.thread / kLanes].fenced, handovers_[thread / kLanes].acquired))
    return true;
  if (earlier.thread / kLanes != thread / kLanes) return false;
  const auto since = earlier.access == Access::kRead ? &Thread::reads_ended : &Thread::writes_published;
  return earlier.time < threads_[thread].*since && earlier.time < threads_[earlier.thread].*since;
}

void RaceDetector::Check(const Warp& warp, const Step& step, int lane, uint32_t offset, uint32_t bytes, Access access) {
  const int thread = warp.Thread(lane);
  const Event event{now_, static_cast<uint32_t>(&step - warp.block->kernel->steps.data()),
                    static_cast<uint16_t>(thread), access};
  if (access == Access::kAsyncWrite)
    threads_[thread].copies.push_back({offset, bytes, threads_[thread].committed_groups});
  for (uint32_t i = offset >> granule_shift_; i < (offset + bytes) >> granule_shift_; ++i) {
    Cell& cell = cells_[i];
    const Access before = cell.write.access;
    const bool commutes = access == Access::kAtomic ? before == Access::kAtomic
                                                    : access == Access::kRewrite && before != Access::kAsyncWrite;
    if (!commutes && !IsOrdered(cell.write, thread)) Report(warp, step, lane, offset, access, cell.write);
    if (access == Access::kRead) {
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

void RaceDetector::Report(const Warp& warp, const Step& step, int lane, uint32_t offset, Access access,
                          const Event& earlier) {
  const char* const verb = access == Access::kRead ? "read" : "written";
  const std::string other = DescribeThread(*warp.block->launch, earlier.thread);
  const std::string line = DescribeStep(*warp.block->kernel, earlier.step);
  if (earlier.access == Access::kAsyncWrite) {
    Fault(warp, step, lane, CUDA_ERROR_LAUNCH_FAILED,
          Concat("shared address ", offset, " is ", verb, " before ", other, " has waited for its cp.async of ", line));
  }
  Fault(warp, step, lane, CUDA_ERROR_LAUNCH_FAILED,
        Concat("shared-memory race: address ", offset, " is ", verb, " with no barrier since ", other,
               earlier.access == Access::kRead ? " read" : " wrote", " it at ", line));
}

void RaceDetector::OnWarpOperation(const Warp& warp, LaneMask lanes, bool publishes_writes) {
  ++now_;
  for (const int lane : LanesOf(lanes)) {
    Thread& thread = threads_[warp.Thread(lane)];
    thread.reads_ended = now_;
    if (publishes_writes) thread.writes_published = now_;
  }
}

void RaceDetector::OnFence(const Warp& warp) { handovers_[warp.index].fenced = ++now_; }

void RaceDetector::OnOrderedRead(const Warp& warp) { handovers_[warp.index].acquired = now_; }

void RaceDetector::CommitAsyncGroup(const Warp& warp) {
  for (const int lane : LanesOf(warp.active)) ++threads_[warp.Thread(lane)].committed_groups;
}

void RaceDetector::WaitForAsyncGroups(const Warp& warp, uint64_t allowed_pending) {
  for (const int lane : LanesOf(warp.active)) {
    Thread& thread = threads_[warp.Thread(lane)];
    std::erase_if(thread.copies, [&](const AsyncCopy& copy) {
      if (thread.committed_groups - copy.group <= allowed_pending) return false;
      for (uint32_t i = copy.offset >> granule_shift_; i < (copy.offset + copy.bytes) >> granule_shift_; ++i) {
        cells_[i].write.access = Access::kWrite;
        cells_[i].write.time = now_;
      }
      return true;
    });
  }
}

}  // namespace mydev::sim
