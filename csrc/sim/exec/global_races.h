// Strict mode's watch over the global memory that one launch touches.
//
// The launch's blocks take turns on one host thread, so one clock serves them all: the number of the segment, a
// stretch of one block's accesses. A block knows the latest segment whose atomic or ordered write it has read. Another
// block's access is ordered before it if that block had released the access by then. Every real chain of releases and
// acquires meets that test; so, rarely, does an unrelated one. In return an access costs a constant time.
#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

#include "csrc/sim/exec/launch.h"
#include "csrc/sim/exec/race_detector.h"

namespace mydev::sim {

struct Block;

class GlobalRaceDetector {
 public:
  using Access = RaceDetector::Access;

  void Check(const Warp& warp, const Step& step, int lane, uint64_t address, uint32_t bytes, Access access);
  // Lets other blocks acquire what this one has done so far.
  void Release(const Block& block);
  // Acquires all that has been released, as a barrier between blocks does.
  void AcquireAll(const Block& block);

 private:
  static constexpr uint32_t kPageBytes = 512;
  static constexpr uint32_t kNever = UINT32_MAX;

  struct BlockState {
    Dim3 index{};
    uint32_t acquired = 0;
    std::vector<uint32_t> unreleased;  // Its segments that have plain accesses.
  };
  struct Segment {
    const BlockState* block = nullptr;
    uint64_t time = 0;  // On the clock of the block's own detector.
    uint32_t released = kNever;
  };
  enum Kind : uint8_t { kRead, kWrite, kUpdate, kAccumulate, kAtomic };
  struct Event {
    uint64_t segment : 30 = 0;  // 0 if there was none.
    uint64_t step : 21 = 0;
    uint64_t thread : 10 = 0;
    uint64_t kind : 3 = kRead;
  };
  struct Cell {
    Event write;
    Event last;              // Read or atomic.
    Event other;             // Likewise, by a thread as far from that one as there has been.
    uint32_t published = 0;  // The segment of the last atomic or ordered write.
  };
  // A cell is as large as the smallest access to its page.
  struct Page {
    int cell_shift = 0;
    std::vector<Cell> cells;
  };

  BlockState& StateOf(const Block& block);
  uint32_t SegmentOf(const Block& block, bool is_plain);
  Page& PageOf(uint64_t address, int cell_shift);
  bool IsInBlock(const Event& event) const { return segments_[event.segment].block == current_; }
  bool IsOrdered(const Block& block, const Event& earlier, const Event& event) const;
  // Both return the earlier access that `event` races with, if there is one, and otherwise record it.
  const Event* Store(const Block& block, Cell& cell, Event event, bool is_guarded, bool changes);
  const Event* Share(const Block& block, Cell& cell, const Event& event);
  [[noreturn]] void Report(const Warp& warp, const Step& step, uint64_t address, const Event& event,
                           const Event& earlier) const;

  std::map<Dim3, BlockState> blocks_;
  BlockState* current_ = nullptr;
  std::vector<Segment> segments_{1};
  bool is_segment_open_ = false;
  std::unordered_map<uint64_t, Page> pages_;
  uint64_t recent_page_number_ = 0;
  Page* recent_page_ = nullptr;
};

}  // namespace mydev::sim
