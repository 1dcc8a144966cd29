// The memory behind a kernel's malloc. Each piece has bounds of its own, and its address is never used again.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "csrc/sim/exec/address_space.h"

namespace mydev::sim {

// One for each context, shared by the host threads of a grid.
class Heap {
 public:
  static constexpr uint64_t kBase = kDeviceAddressBase * 2;

  // Returns 0 if that would put more than `limit` bytes in use.
  uint64_t Allocate(uint64_t size, uint64_t limit);
  // Returns false unless `address` came from Allocate and is still in use.
  bool Free(uint64_t address);
  // The piece in use that starts at or last before `address`; an empty one if there is none.
  Allocation Find(uint64_t address);

 private:
  std::mutex mutex_;
  std::map<uint64_t, Allocation> pieces_;
  // Another thread may still hold a freed piece's bytes, so they are only reused: by the logarithm of their size.
  std::vector<std::vector<char>> storage_;
  std::array<std::vector<char*>, 64> unused_;
  uint64_t bytes_in_use_ = 0;
  uint64_t next_address_ = kBase;
};

}  // namespace mydev::sim
