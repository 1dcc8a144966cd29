// CUB's warp and block algorithms, and its decoupled look-back. Each writes a row of `out` that the test knows.
#include <cub/agent/single_pass_scan_operators.cuh>
#include <cub/block/block_adjacent_difference.cuh>
#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_exchange.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_shuffle.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_exchange.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

using namespace cub;

constexpr int kThreads = 128;
constexpr int kItems = 2;
constexpr int kTile = kThreads * kItems;
using Items = int[kItems];

// Gives `body` the algorithm, with storage for each group of kGroup threads, and the thread's items to change.
template <class Algorithm, int kGroup = kThreads, class Body>
__device__ void row(const int* x, int*& out, Body body) {
  __shared__ typename Algorithm::TempStorage storage[kThreads / kGroup];
  Items items;
  LoadDirectBlocked(threadIdx.x, x, items);
  body(Algorithm(storage[threadIdx.x / kGroup]), items);
  StoreDirectBlocked(threadIdx.x, out, items);
  out += kTile;
}

__global__ void algorithms(const int* x, int* out) {
  const auto less = [](int a, int b) { return a < b; };
  const auto total = [](auto reduce, Items& items) { items[0] = reduce.Sum(items[0] + items[1]); };
  const auto scan = [](auto scan, Items& items) { scan.InclusiveSum(items, items); };
  const auto warp_scan = [](auto scan, Items& items) { scan.InclusiveSum(items[0] + items[1], items[1]); };
  const auto merge_sort = [&](auto sort, Items& items) { sort.Sort(items, less); };
  const auto load = [&](auto load, Items& items) { load.Load(x, items); };
  const auto histogram = [](auto histogram, Items& items) {
    __shared__ unsigned counts[kThreads];
    histogram.Histogram(items, counts);
    __syncthreads();
    items[0] = counts[threadIdx.x];
  };
  row<BlockReduce<int, kThreads, BLOCK_REDUCE_RAKING>>(x, out, total);
  row<BlockReduce<int, kThreads, BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY>>(x, out, total);
  row<BlockReduce<int, kThreads, BLOCK_REDUCE_WARP_REDUCTIONS>>(x, out, total);
  row<BlockScan<int, kThreads, BLOCK_SCAN_RAKING>>(x, out, scan);
  row<BlockScan<int, kThreads, BLOCK_SCAN_RAKING_MEMOIZE>>(x, out, scan);
  row<BlockScan<int, kThreads, BLOCK_SCAN_WARP_SCANS>>(x, out, scan);
  row<BlockRadixSort<int, kThreads, kItems>>(x, out, [](auto sort, Items& items) { sort.Sort(items); });
  row<BlockMergeSort<int, kThreads, kItems>>(x, out, merge_sort);
  row<BlockLoad<int, kThreads, kItems, BLOCK_LOAD_TRANSPOSE>>(x, out, load);
  row<BlockLoad<int, kThreads, kItems, BLOCK_LOAD_WARP_TRANSPOSE>>(x, out, load);
  row<BlockLoad<int, kThreads, kItems, BLOCK_LOAD_WARP_TRANSPOSE_TIMESLICED>>(x, out, load);
  row<BlockStore<int, kThreads, kItems, BLOCK_STORE_WARP_TRANSPOSE>>(
      x, out, [&](auto store, Items& items) { store.Store(out + kTile, items); });
  out += kTile;
  row<BlockHistogram<int, kThreads, kItems, kThreads, BLOCK_HISTO_SORT>>(x, out, histogram);
  row<BlockHistogram<int, kThreads, kItems, kThreads, BLOCK_HISTO_ATOMIC>>(x, out, histogram);
  row<BlockExchange<int, kThreads, kItems>>(x, out, [](auto swap, Items& items) { swap.BlockedToStriped(items); });
  row<BlockAdjacentDifference<int, kThreads>>(x, out, [](auto difference, Items& items) {
    difference.SubtractLeft(items, items, [](int a, int b) { return a - b; });
  });
  row<BlockDiscontinuity<int, kThreads>>(x, out, [&](auto discontinuity, Items& items) {
    const Items given = {items[0], items[1]};
    discontinuity.FlagHeads(items, const_cast<Items&>(given), less);
  });
  row<BlockShuffle<int, kThreads>>(x, out, [](auto shuffle, Items& items) { shuffle.Up(items, items); });
  row<WarpReduce<int>, 32>(x, out, total);
  row<WarpScan<int, 8>, 8>(x, out, warp_scan);
  row<WarpMergeSort<int, kItems>, 32>(x, out, merge_sort);
  row<WarpExchange<int, kItems>, 32>(x, out, [](auto swap, Items& items) { swap.BlockedToStriped(items, items); });
}

// The tiles' states lie in zeroed memory, which a launch with `initializes` prepares.
template <class State>
struct Tiles : State {
  __device__ explicit Tiles(long long* memory) {
    this->d_tile_descriptors = reinterpret_cast<typename State::TxnWord*>(memory);
  }
};

__global__ void look_back(int* x, long long* memory, int tiles, bool initializes) {
  using State = ScanTileState<int>;
  using Scan = BlockScan<int, kThreads>;
  using Prefix = TilePrefixCallbackOp<int, cuda::std::plus<>, State>;
  __shared__ Scan::TempStorage scan_storage;
  __shared__ Prefix::TempStorage prefix_storage;
  Tiles<State> state(memory);
  if (initializes) return state.InitializeStatus(tiles);
  int& item = x[blockIdx.x * kThreads + threadIdx.x];
  if (blockIdx.x == 0) {
    int total;
    Scan(scan_storage).InclusiveSum(item, item, total);
    if (threadIdx.x == 0) state.SetInclusive(0, total);
  } else {
    Prefix prefix(state, prefix_storage, {}, blockIdx.x);
    Scan(scan_storage).InclusiveSum(item, item, prefix);
  }
}
