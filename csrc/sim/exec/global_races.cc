#include "csrc/sim/exec/global_races.h"

#include <algorithm>
#include <bit>

#include "csrc/sim/exec/block.h"
#include "csrc/sim/exec/describe.h"

namespace mydev::sim {

GlobalRaceDetector::BlockState& GlobalRaceDetector::StateOf(const Block& block) {
  if (current_ == nullptr || current_->index != block.index) {
    current_ = &blocks_[block.index];
    current_->index = block.index;
    is_segment_open_ = false;
  }
  return *current_;
}

// An atomic needs its time only to within a barrier, so a loop that spins on one adds no segments.
uint32_t GlobalRaceDetector::SegmentOf(const Block& block, bool is_plain) {
  if (!is_segment_open_ || segments_.back().time < (is_plain ? block.races.now() : block.races.barrier_time())) {
    if (segments_.size() == 1U << 30) Fail(CUDA_ERROR_OUT_OF_MEMORY, "the launch is too long for strict mode");
    segments_.push_back({current_, block.races.now()});
    is_segment_open_ = true;
  }
  const auto segment = static_cast<uint32_t>(segments_.size() - 1);
  std::vector<uint32_t>& unreleased = current_->unreleased;
  if (is_plain && (unreleased.empty() || unreleased.back() != segment)) unreleased.push_back(segment);
  return segment;
}

void GlobalRaceDetector::Release(const Block& block) {
  std::vector<uint32_t>& unreleased = StateOf(block).unreleased;
  if (unreleased.empty()) return;
  for (const uint32_t segment : unreleased) segments_[segment].released = segments_.size();
  unreleased.clear();
  is_segment_open_ = false;
}

void GlobalRaceDetector::AcquireAll(const Block& block) { StateOf(block).acquired = segments_.size(); }

GlobalRaceDetector::Page& GlobalRaceDetector::PageOf(uint64_t address, int cell_shift) {
  if (recent_page_ == nullptr || recent_page_number_ != address / kPageBytes) {
    recent_page_number_ = address / kPageBytes;
    recent_page_ = &pages_[recent_page_number_];
  }
  Page& page = *recent_page_;
  if (!page.cells.empty() && page.cell_shift <= cell_shift) return page;
  std::vector<Cell> finer(kPageBytes >> cell_shift);
  for (size_t i = 0; i < finer.size() && !page.cells.empty(); ++i)
    finer[i] = page.cells[i >> (page.cell_shift - cell_shift)];
  return page = {cell_shift, std::move(finer)};
}

bool GlobalRaceDetector::IsOrdered(const Block& block, const Event& earlier, const Event& event) const {
  if (earlier.segment == 0) return true;
  const Segment& segment = segments_[earlier.segment];
  if (earlier.kind >= kAccumulate && earlier.segment <= current_->acquired) return true;
  if (segment.block != current_) return segment.released <= current_->acquired;
  const Access access = earlier.kind == kRead ? Access::kRead : Access::kWrite;
  return block.races.IsOrdered({segment.time, 0, 0, static_cast<uint16_t>(earlier.thread), access}, event.thread);
}

// Triton gives a small tensor's elements to several threads each. All of them load it, but a predicate lets only one
// store it, and the others' values are dropped. So such an update in place does not race with the loads before it.
const GlobalRaceDetector::Event* GlobalRaceDetector::Store(const Block& block, Cell& cell, Event event, bool is_guarded,
                                                           bool changes) {
  const auto is_blocks_load = [&](const Event& earlier) { return earlier.kind == kRead && IsInBlock(earlier); };
  if (is_guarded && is_blocks_load(cell.last) &&
      (cell.last.thread == event.thread || (is_blocks_load(cell.other) && cell.other.step == cell.last.step))) {
    event.kind = kUpdate;
  }
  if (changes && !IsOrdered(block, cell.write, event)) return &cell.write;
  for (const Event* earlier : {&cell.last, &cell.other}) {
    const bool is_harmless = !changes || (event.kind == kUpdate && is_blocks_load(*earlier));
    if (!is_harmless && !IsOrdered(block, *earlier, event)) return earlier;
  }
  cell.write = event;
  return nullptr;
}

const GlobalRaceDetector::Event* GlobalRaceDetector::Share(const Block& block, Cell& cell, const Event& event) {
  if (const Event& write = cell.write; !IsOrdered(block, write, event)) {
    if (event.kind != kRead || write.kind != kUpdate || event.step > write.step || !IsInBlock(write)) return &write;
  }
  // Looking before an atomic maximum or exchange is a common idiom, but a sum that is read early is wrong.
  const uint64_t rival = event.kind == kRead ? kAccumulate : kRead;
  for (const Event* earlier : {&cell.last, &cell.other}) {
    if (event.kind != kAtomic && earlier->kind == rival && !IsOrdered(block, *earlier, event)) return earlier;
  }
  const auto distance = [&](const Event& earlier) {
    // What races with such an access races with this one too.
    if (earlier.segment == 0 || (earlier.kind == event.kind && IsOrdered(block, earlier, event))) return 0;
    if (!IsInBlock(earlier)) return 4;
    const bool is_other_warp = earlier.thread / kLanes != event.thread / kLanes;
    return 1 + static_cast<int>(earlier.thread != event.thread) + static_cast<int>(is_other_warp);
  };
  if (distance(cell.last) >= distance(cell.other)) cell.other = cell.last;
  cell.last = event;
  return nullptr;
}

void GlobalRaceDetector::Check(const Warp& warp, const Step& step, int lane, uint64_t address, uint32_t bytes,
                               Access access) {
  const Block& block = *warp.block;
  BlockState& state = StateOf(block);
  const bool stores = access == Access::kWrite || access == Access::kRewrite;
  const bool is_plain = stores || access == Access::kRead;
  Event event;
  if (access != Access::kOrderedRead) event.segment = SegmentOf(block, is_plain);
  event.step = &step - block.kernel->steps.data();
  event.thread = warp.Thread(lane);
  if (stores) event.kind = kWrite;
  if (!is_plain) event.kind = access == Access::kAccumulate ? kAccumulate : kAtomic;

  const int cell_shift = std::countr_zero(address | bytes | 16);
  for (uint64_t at = address; at < address + bytes;) {
    Page& page = PageOf(at, cell_shift);
    Cell& cell = page.cells[at % kPageBytes >> page.cell_shift];
    const Event* earlier = nullptr;
    if (access == Access::kOrderedRead) {
      state.acquired = std::max(state.acquired, cell.published);
    } else if (stores) {
      earlier = Store(block, cell, event, step.flow != Flow::kPlain, access == Access::kWrite);
    } else {
      if (!is_plain) cell.published = event.segment;
      if (access != Access::kOrderedWrite) earlier = Share(block, cell, event);
    }
    if (earlier != nullptr) Report(warp, step, at, event, *earlier);
    at += uint64_t{1} << page.cell_shift;
  }
}

void GlobalRaceDetector::Report(const Warp& warp, const Step& step, uint64_t address, const Event& event,
                                const Event& earlier) const {
  constexpr std::array kPassive = {"read", "written", "written", "updated atomically", "updated atomically"};
  constexpr std::array kPast = {"read", "wrote", "wrote", "atomically updated", "atomically updated"};
  const Block& block = *warp.block;
  const std::string argument = DescribeArgument(*block.launch, *block.environment.memory, address, "");
  Fault(
      warp, step, static_cast<int>(event.thread % kLanes), CUDA_ERROR_LAUNCH_FAILED,
      Concat("global-memory race: ", argument.empty() ? "address " + Hex(address) : argument, " is ",
             kPassive[event.kind], IsInBlock(earlier) ? " with no barrier since " : " with no fence and atomic since ",
             DescribeThread(*block.launch, earlier.thread), " of block ",
             DescribeIndex(segments_[earlier.segment].block->index), " ", kPast[earlier.kind], " it at ",
             DescribeStep(*block.kernel, earlier.step)));
}

}  // namespace mydev::sim
