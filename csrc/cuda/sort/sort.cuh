// A stable sort of short rows, or of the start of long ones: a bitonic network for each tile, then merges.
// Bits is the unsigned type of the elements' size.
#pragma once

#include "csrc/cuda/sort/search.cuh"
#include "csrc/cuda/sort/sort_key.cuh"

namespace mydev::device {

// The position breaks ties, so no two items of a row are equal.
template <class Key>
struct alignas(2 * sizeof(Key)) SortItem {
  Key position;
  Key key;

  MYDEV_INLINE static SortItem last() { return {~Key{0}, ~Key{0}}; }
  MYDEV_INLINE bool operator<(const SortItem& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

template <class Bits, class Item>
MYDEV_INLINE void emit_sorted(const SortPass& pass, int64_t row, int64_t place, Item item) {
  if (place >= pass.target_length) return;
  const int64_t offset = row * pass.target_length + place;
  if (pass.target) {
    static_cast<Item*>(pass.target)[offset] = item;
    return;
  }
  static_cast<Bits*>(pass.values)[offset] = static_cast<const Bits*>(pass.input)[row * pass.row_length + item.position];
  pass.indices[offset] = item.position;
}

// A block holds two items for each thread: one tile, or several short ones.
template <class Bits>
__global__ void __launch_bounds__(1 << (kLogSortTile - 1)) sort_tiles(const __grid_constant__ SortPass pass) {
  using Key = SortKey<Bits>;
  using Item = SortItem<Key>;
  extern __shared__ Vector<char, 16> sort_tile[];
  Item* const items = reinterpret_cast<Item*>(sort_tile);
  const unsigned count = 2 * blockDim.x;
  const int64_t tiles_per_row = ((pass.source_length - 1) >> pass.log_run) + 1;

  // Calls visit(slot, row, tile of the row, place in the tile) for this thread's two slots.
  const auto for_each_slot = [&](auto visit) {
#pragma unroll 1
    for (unsigned slot = threadIdx.x; slot < count; slot += blockDim.x) {
      const int64_t tile = (int64_t{blockIdx.x} * count + slot) >> pass.log_run;
      visit(slot, tile / tiles_per_row, tile % tiles_per_row, slot & ((1u << pass.log_run) - 1));
    }
  };
  for_each_slot([&](unsigned slot, int64_t row, int64_t tile, unsigned place) {
    const int64_t position = (tile << pass.log_run) + place, offset = row * pass.source_length + position;
    if (row >= pass.rows || position >= pass.source_length) {
      items[slot] = Item::last();
    } else if (pass.source) {
      items[slot] = static_cast<const Item*>(pass.source)[offset];
    } else {
      items[slot] = {Key(position), sort_key<Key>(pass.order, static_cast<const Bits*>(pass.input)[offset])};
    }
  });

  const auto order = [&](unsigned low, unsigned high) {
    __syncthreads();
    if (low >= count) return;
    const Item a = items[low], b = items[high];
    if (b < a) items[low] = b, items[high] = a;
  };
  // Each round joins sorted runs in pairs. Once they are as long as what is kept, the greater half is dropped.
#pragma unroll 1
  for (int log_size = 1; log_size <= pass.log_run; ++log_size) {
    const int log_live = ::min(log_size - 1, pass.log_kept);
    const unsigned live = 1u << log_live, start = threadIdx.x >> log_live << log_size, i = threadIdx.x & (live - 1);
    order(start + i, start + (1u << (log_size - 1)) + live - 1 - i);
    const int log_pairs = ::min(log_size, pass.log_kept) - 1;
#pragma unroll 1
    for (unsigned distance = live / 2; distance > 0; distance /= 2) {
      const unsigned pair = threadIdx.x & ((1u << log_pairs) - 1);
      const unsigned low = (threadIdx.x >> log_pairs << log_size) + 2 * pair - (pair & (distance - 1));
      order(low, low + distance);
    }
  }
  __syncthreads();

  for_each_slot([&](unsigned slot, int64_t row, int64_t tile, unsigned place) {
    if (row < pass.rows && place >> pass.log_kept == 0) {
      emit_sorted<Bits>(pass, row, (tile << pass.log_kept) + place, items[slot]);
    }
  });
}

// A block makes one chunk of the merged runs: it finds which items belong there, and ranks them in shared memory.
template <class Bits>
__global__ void __launch_bounds__(kMergeThreads) merge_runs(const __grid_constant__ SortPass pass) {
  using Item = SortItem<SortKey<Bits>>;
  __shared__ Item items[kMergeChunk];
  __shared__ int64_t from_first[2];  // How many items of the first run come before the chunk's start, and its end.

  const unsigned chunks_per_row = (pass.target_length + kMergeChunk - 1) / kMergeChunk;
  const int64_t row = blockIdx.x / chunks_per_row, place = int64_t{blockIdx.x % chunks_per_row} * kMergeChunk;
  const int64_t run = int64_t{1} << pass.log_run, begin = place & (2 * run - 1);
  const int64_t both_size = ::min(2 * run, pass.source_length - (place - begin));
  const int64_t first_size = ::min(run, both_size);
  const int count = ::min(int64_t{kMergeChunk}, both_size - begin);
  const Item* const first = static_cast<const Item*>(pass.source) + row * pass.source_length + place - begin;
  const Item* const second = first + first_size;

  if (threadIdx.x < 2) {
    const int64_t taken = begin + threadIdx.x * count;
    from_first[threadIdx.x] =
        partition_point(::max(int64_t{0}, taken - (both_size - first_size)), ::min(taken, first_size),
                        [&](int64_t i) { return first[i] < second[taken - 1 - i]; });
  }
  __syncthreads();
  const int split = from_first[1] - from_first[0];
  for (int i = threadIdx.x; i < count; i += kMergeThreads) {
    items[i] = i < split ? first[from_first[0] + i] : second[begin - from_first[0] + i - split];
  }
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += kMergeThreads) {
    const Item item = items[i];
    const int other =
        partition_point(i < split ? split : 0, i < split ? count : split, [&](int j) { return items[j] < item; });
    emit_sorted<Bits>(pass, row, place + i + other - split, item);
  }
}

}  // namespace mydev::device
