// The CUDA C++ kernels of planted_faults.py. Each has its fault unless `right` is set.
#include <cuda_pipeline_primitives.h>

constexpr int kThreads = 128;

__device__ __noinline__ float element(const float* x, int i) {
  return x[i];  // overrun: fault
}

__global__ void overrun(float* x, float* out, int* state, int count, bool right) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  if (i < count - right) out[i] = element(x, i + 1);  // overrun: fault
}

__global__ void misaligned(float* x, float* out, int* state, int count, bool right) {
  const float4 four = *reinterpret_cast<float4*>(x + (right ? 4 : 2));  // misaligned: fault
  *out = four.x + four.y + four.z + four.w;
}

__global__ void shared_overrun(float* x, float* out, int* state, int count, bool right) {
  __shared__ float tile[kThreads];
  tile[threadIdx.x + !right] = x[threadIdx.x];  // shared_overrun: fault
  __syncthreads();
  *out = tile[1];
}

__global__ void shared_barrier(float* x, float* out, int* state, int count, bool right) {
  __shared__ float tile[kThreads];
  tile[threadIdx.x] = x[threadIdx.x];  // shared_barrier: fault
  if (right) __syncthreads();
  out[threadIdx.x] = tile[kThreads - 1 - threadIdx.x];  // shared_barrier: other
}

__global__ void copy_wait(float* x, float* out, int* state, int count, bool right) {
  __shared__ float tile[kThreads];
  __pipeline_memcpy_async(tile + threadIdx.x, x + threadIdx.x, sizeof(float));  // copy_wait: other
  __pipeline_commit();
  if (right) __pipeline_wait_prior(0);
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x];  // copy_wait: fault
}

__global__ void plain_add(float* x, float* out, int* state, int count, bool right) {
  if (threadIdx.x != 0) return;
  if (right) atomicAdd(out + 2, x[blockIdx.x]);
  if (!right) out[2] += x[blockIdx.x];  // plain_add: fault, other
}

__global__ void last_block_fence(float* x, float* out, int* state, int count, bool right) {
  if (threadIdx.x != 0) return;
  x[blockIdx.x] = -1;  // last_block_fence: other
  if (right) __threadfence();
  if (atomicAdd(state, 1) != gridDim.x - 1) return;
  for (int i = 0; i < gridDim.x; ++i) *out += x[i];  // last_block_fence: fault
  *state = 0;
}

__global__ void deadlock(float* x, float* out, int* state, int count, bool right) {
  if (threadIdx.x == 3) __syncwarp(right ? 8 : 9);  // deadlock: fault
  __syncthreads();                                  // deadlock: other
}
