#include "csrc/runtime/block_pool.h"

#include <cstdint>
#include <functional>
#include <iterator>
#include <utility>

namespace mydev {
namespace {

void Unlink(Block* block) {
  if (block->previous) block->previous->next = block->next;
  if (block->next) block->next->previous = block->previous;
  delete block;
}

Block* IfFree(Block* block) { return block && block->free ? block : nullptr; }

}  // namespace

bool BySizeThenAddress::operator()(const Block* a, const Block* b) const {
  return a->size != b->size ? a->size < b->size : std::less<>()(a->data, b->data);
}

bool BySizeThenAddress::operator()(const Block* block, size_t size) const { return block->size < size; }

void BlockPool::AddSegment(char* data, size_t size) {
  Insert(new Block{.pool = this, .data = data, .size = size});
  ++segments_;
}

std::vector<char*> BlockPool::RemoveFreeSegments() {
  std::vector<char*> removed;
  for (auto position = free_.begin(); position != free_.end();) {
    Block* block = *position++;
    if (!block->IsWholeSegment()) continue;
    removed.push_back(block->data);
    free_.erase(block->position);
    delete block;
  }
  segments_ -= removed.size();
  return removed;
}

std::vector<char*> BlockPool::CutAroundFreeBlocks(size_t unit) {
  std::vector<char*> cuts;
  for (Block* block : std::vector(free_.lower_bound(unit), free_.end())) {
    const auto address = reinterpret_cast<uintptr_t>(block->data);
    const size_t head = block->previous ? (unit - address % unit) % unit : 0;
    const size_t tail = block->next ? (address + block->size) % unit : 0;
    if (block->IsWholeSegment() || block->size < head + unit + tail) continue;
    char* const start = block->data + head;
    char* const end = block->data + block->size - tail;
    CountSplit((head > 0 ? 1 : 0) + (tail > 0 ? 1 : 0) - 1, start - end);
    if (Block* before = std::exchange(block->previous, nullptr)) {
      before->next =
          head > 0 ? new Block{.pool = this, .data = block->data, .size = head, .previous = before} : nullptr;
      if (before->next) Insert(before->next);
      cuts.push_back(start);
    }
    if (Block* after = std::exchange(block->next, nullptr)) {
      after->previous = tail > 0 ? new Block{.pool = this, .data = end, .size = tail, .next = after} : nullptr;
      if (after->previous) Insert(after->previous);
      cuts.push_back(end);
    }
    free_.erase(block->position);
    block->data = start;
    block->size = end - start;
    Insert(block);
  }
  segments_ += cuts.size();
  return cuts;
}

Block* BlockPool::Take(size_t size) {
  const auto best = free_.lower_bound(size);
  if (best == free_.end()) return nullptr;
  Block* block = *best;
  const bool whole = block->IsWholeSegment();
  const size_t rest = block->size - size;
  if (rest <= (small_ ? 0 : kSmallLimit)) {
    if (!whole) CountSplit(-1, -static_cast<int64_t>(block->size));
    free_.erase(best);
    block->free = false;
    return block;
  }
  auto* front = new Block{.pool = this, .data = block->data, .size = size, .previous = block->previous, .next = block};
  if (front->previous) front->previous->next = front;
  block->previous = front;
  Resize(block, block->data + size, rest);
  CountSplit(whole ? 1 : 0, whole ? static_cast<int64_t>(rest) : -static_cast<int64_t>(size));
  return front;
}

void BlockPool::Put(Block* block) {
  Block* const before = IfFree(block->previous);
  Block* const after = IfFree(block->next);
  const int neighbours = (before ? 1 : 0) + (after ? 1 : 0);
  const size_t neighbour_bytes = (before ? before->size : 0) + (after ? after->size : 0);
  char* const data = before ? before->data : block->data;
  const size_t size = block->size + neighbour_bytes;

  Block* const merged = before ? before : after ? after : block;
  if (before && after) {
    free_.erase(after->position);
    Unlink(after);
  }
  if (merged == block) {
    Insert(block);
  } else {
    Unlink(block);
    Resize(merged, data, size);
  }
  const bool split = !merged->IsWholeSegment();
  CountSplit((split ? 1 : 0) - neighbours, static_cast<int64_t>(split ? size : 0) - neighbour_bytes);
}

void BlockPool::Insert(Block* block) {
  block->free = true;
  block->position = free_.insert(block).first;
}

// The block usually keeps its rank, and then the tree needs no change.
void BlockPool::Resize(Block* free_block, char* data, size_t size) {
  const bool grows = size > free_block->size;
  free_block->data = data;
  free_block->size = size;
  const auto position = free_block->position;
  const BySizeThenAddress less;
  const bool in_order = grows ? std::next(position) == free_.end() || less(free_block, *std::next(position))
                              : position == free_.begin() || less(*std::prev(position), free_block);
  if (!in_order) free_block->position = free_.insert(free_.extract(position)).position;
}

void BlockPool::CountSplit(int64_t blocks, int64_t bytes) {
  if (blocks != 0) stats_.inactive_split.Add(small_, blocks);
  stats_.inactive_split_bytes.Add(small_, bytes);
}

}  // namespace mydev
