// CUB's block algorithms, each over one block of 128 threads with 4 items.
#include <cub/block/block_load.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

constexpr int kThreads = 128;
constexpr int kItems = 4;

extern "C" __global__ void reduce(double* out, const double* in, int valid_threads) {
  using Reduce = cub::BlockReduce<double, kThreads>;
  __shared__ Reduce::TempStorage storage;
  const double sum = Reduce(storage).Sum(in[threadIdx.x], valid_threads);
  if (threadIdx.x == 0) *out = sum;
}

extern "C" __global__ void scan(long long* data) {
  using Scan = cub::BlockScan<long long, kThreads>;
  __shared__ Scan::TempStorage storage;
  long long items[kItems];
  cub::LoadDirectBlocked(threadIdx.x, data, items);
  Scan(storage).InclusiveSum(items, items);
  for (int i = 0; i < kItems; ++i) data[threadIdx.x * kItems + i] = items[i];
}

extern "C" __global__ void sort(float* keys, int* positions) {
  using Sort = cub::BlockRadixSort<float, kThreads, kItems, int>;
  __shared__ Sort::TempStorage storage;
  float my_keys[kItems];
  int my_positions[kItems];
  cub::LoadDirectBlocked(threadIdx.x, keys, my_keys);
  for (int i = 0; i < kItems; ++i) my_positions[i] = threadIdx.x * kItems + i;
  Sort(storage).SortBlockedToStriped(my_keys, my_positions);
  for (int i = 0; i < kItems; ++i) {
    keys[i * kThreads + threadIdx.x] = my_keys[i];
    positions[i * kThreads + threadIdx.x] = my_positions[i];
  }
}
