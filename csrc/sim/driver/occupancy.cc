// How many blocks fit a multiprocessor, by the simulator's estimate of a kernel's registers.
#include <algorithm>

#include "csrc/sim/driver/driver.h"

namespace mydev::sim {

uint32_t ResidentBlocks(const LoadedKernel& loaded, uint64_t threads, uint64_t dynamic_shared_bytes) {
  const Kernel& kernel = loaded.kernel;
  if (threads > kernel.max_threads || dynamic_shared_bytes > loaded.max_dynamic_shared_bytes) return 0;
  const auto card = [&](CUdevice_attribute attribute) -> uint64_t { return DeviceAttribute(attribute, loaded.device); };
  const uint64_t lanes = RoundUp(threads, kLanes);
  const uint64_t shared_bytes =
      kernel.static_shared_bytes + dynamic_shared_bytes + card(CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK);
  return std::min({card(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR),
                   card(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / lanes,
                   card(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) / std::max<uint64_t>(shared_bytes, 1),
                   kRegistersPerBlock / (kernel.registers * lanes)});
}

extern "C" {
#pragma GCC visibility push(default)

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t shared_bytes) {
  return Api([&] {
    Expect(threads > 0, "a block needs a thread");
    Out(blocks) = static_cast<int>(ResidentBlocks(*KernelOf(function), threads, shared_bytes));
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, CUfunction function, int threads,
                                                              size_t shared_bytes, unsigned /*flags*/) {
  return cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared_bytes);
}

// Outside the lock, since it calls the user's function.
CUresult cuOccupancyMaxPotentialBlockSize(int* grid_size, int* block_size, CUfunction function,
                                          CUoccupancyB2DSize shared_bytes_of, size_t shared_bytes, int limit) {
  CUresult result = Api([&] {
    Expect(limit >= 0, "the limit on the block size is negative");
    Out(grid_size) = Out(block_size) = 0;
  });
  const int largest = limit == 0 ? kMaxThreadsPerBlock : std::min<int>(limit, kMaxThreadsPerBlock);
  int most_threads = 0;
  for (int threads = largest; threads > 0 && result == CUDA_SUCCESS; threads = (threads - 1) / kLanes * kLanes) {
    int blocks = 0;
    result = cuOccupancyMaxActiveBlocksPerMultiprocessor(
        &blocks, function, threads, shared_bytes_of != nullptr ? shared_bytes_of(threads) : shared_bytes);
    if (blocks * threads <= most_threads) continue;
    most_threads = blocks * threads;
    *grid_size = blocks * static_cast<int>(kMultiprocessors);
    *block_size = threads;
  }
  return result;
}

CUresult cuOccupancyMaxPotentialBlockSizeWithFlags(int* grid_size, int* block_size, CUfunction function,
                                                   CUoccupancyB2DSize shared_bytes_of, size_t shared_bytes, int limit,
                                                   unsigned /*flags*/) {
  return cuOccupancyMaxPotentialBlockSize(grid_size, block_size, function, shared_bytes_of, shared_bytes, limit);
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim
