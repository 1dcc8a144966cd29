// Best-fit bookkeeping over segments of memory: splits a block to fit, and merges free neighbours. Not thread-safe.
#pragma once

#include <cstddef>
#include <set>
#include <vector>

#include "csrc/runtime/memory_stats.h"
#include "csrc/runtime/stream.h"

namespace mydev {

class BlockPool;
struct Block;

struct BySizeThenAddress {
  using is_transparent = void;
  bool operator()(const Block* a, const Block* b) const;
  bool operator()(const Block* block, size_t size) const;
};
using FreeBlocks = std::set<Block*, BySizeThenAddress>;

// A part of a segment. Its neighbours are the parts on either side.
struct Block {
  BlockPool* pool = nullptr;
  char* data = nullptr;
  size_t size = 0;
  Block* previous = nullptr;
  Block* next = nullptr;
  bool free = false;
  FreeBlocks::iterator position;  // While free.

  std::vector<Stream> other_streams;  // Where it is in use, besides the stream it was allocated for.
  int pending_events = 0;

  bool IsWholeSegment() const { return !previous && !next; }
};

class BlockPool {
 public:
  // Blocks up to this size have segments of their own, so that they do not pin down large ones.
  static constexpr size_t kSmallLimit = size_t{1} << 20U;

  // The pool keeps the inactive_split figures of `stats`.
  BlockPool(bool small, bool reusable, MemoryStats& stats) : small_(small), reusable_(reusable), stats_(stats) {}
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;

  bool small() const { return small_; }
  bool reusable() const { return reusable_; }

  void AddSegment(char* data, size_t size);
  // Forgets the segments that are wholly free, and returns where they start.
  std::vector<char*> RemoveFreeSegments();
  // Cuts segments at multiples of `unit`, so that what is free within them becomes segments. Returns the cuts.
  std::vector<char*> CutAroundFreeBlocks(size_t unit);
  bool HasSegments() const { return segments_ > 0; }

  // The smallest free block that fits, cut down to size where the rest is worth keeping. Null if there is none.
  Block* Take(size_t size);
  void Put(Block* block);

 private:
  void Insert(Block* block);
  void Resize(Block* free_block, char* data, size_t size);
  void CountSplit(int64_t blocks, int64_t bytes);

  bool small_;
  bool reusable_;
  MemoryStats& stats_;
  FreeBlocks free_;
  size_t segments_ = 0;
};

}  // namespace mydev
