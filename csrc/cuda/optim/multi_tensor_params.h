// The tensors of one launch over lists. They travel in the kernel's parameters, so a launch needs no upload and can be
// captured in a graph.
#pragma once

#include "csrc/cuda/kernels/host_device.h"

namespace mydev::device {

constexpr int kListThreads = 256;
constexpr int kListChunk = 4096;  // The elements of one block.
constexpr int kMaxLists = 6;
constexpr int kMaxTableRows = 48;

// The tensors at one position of the lists: dense, and alike in layout.
struct alignas(16) TensorRow {
  uint8_t number[16];  // Of the compute type.
  void* data[kMaxLists];
  int64_t numel;
  int64_t first_block;
};

struct TensorTable {
  TensorRow rows[kMaxTableRows];
  int32_t count;
};

static_assert(sizeof(TensorTable) <= 4096 - 192, "a kernel's other parameters need room too");

}  // namespace mydev::device
