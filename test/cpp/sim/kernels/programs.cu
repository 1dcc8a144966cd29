// Language features that turn into calls, local memory, tables and indexed parameters.
#include <cooperative_groups.h>

#include <cassert>
#include <cstdio>

struct Triple {
  int a;
  double b;
  char c;
};

__noinline__ __device__ Triple Rotate(Triple t, int* calls) {
  ++*calls;
  if (t.a % 3 == 0) return t;
  return {t.c, t.a + 0.5, static_cast<char>(t.b)};
}

__noinline__ __device__ int Fibonacci(int n) { return n < 2 ? n : Fibonacci(n - 1) + Fibonacci(n - 2); }

extern "C" __global__ void calls(double* out, int depth) {
  int count = 0;
  Triple t{static_cast<int>(threadIdx.x), 7, 9};
  for (int i = 0; i < threadIdx.x % 2 + 1; ++i) t = Rotate(t, &count);
  out[threadIdx.x] = t.b + 100 * count + 1000 * Fibonacci(depth);
}

struct Table {
  short values[40];
};
__constant__ float scales[3] = {1, 10, 100};
__device__ int offsets[2] = {5, 6};
__device__ int* second_offset = &offsets[1];

__noinline__ __device__ int Peek(const short* anywhere) { return *anywhere; }

extern "C" __global__ void tables(float* out, const __grid_constant__ Table table) {
  extern __shared__ short dynamic[];
  __shared__ short fixed[33];
  const int t = threadIdx.x;
  short local[8];
  for (int i = 0; i < 8; ++i) local[(i + t) % 8] = table.values[t + i];
  fixed[t] = local[t % 8];
  dynamic[t] = local[(t + 1) % 8];
  __syncthreads();
  const short* const sources[] = {&fixed[t], &dynamic[t], &local[(t + 2) % 8], &table.values[t + 3]};
  out[t] = Peek(sources[t % 4]) * scales[t % 3] + *second_offset;
}

extern "C" __global__ void talk(int limit) {
  printf("%s %d %5.2f %llx|", "thread", threadIdx.x, 0.5f, 1ULL << 40);
  assert(threadIdx.x < limit);
}

extern "C" __global__ void rotate_blocks(int* values, int rounds) {
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  for (int round = 0; round < rounds; ++round) {
    const int next = values[(grid.thread_rank() + blockDim.x) % grid.size()];
    grid.sync();
    values[grid.thread_rank()] = next;
    grid.sync();
  }
}

extern "C" __global__ void misuse_heap(int index, int frees) {
  auto* const values = static_cast<volatile int*>(malloc(3 * sizeof(int)));
  for (int i = 0; i < frees; ++i) free(const_cast<int*>(values));
  values[index] = 1;
}

struct LargeTable {
  int values[8000];
};

extern "C" __global__ void large_parameters(const __grid_constant__ LargeTable table, int* out) {
  out[threadIdx.x] = table.values[threadIdx.x * 250];
}
