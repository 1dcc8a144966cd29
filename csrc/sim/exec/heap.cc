#include "csrc/sim/exec/heap.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "csrc/sim/error.h"

namespace mydev::sim {
namespace {

constexpr uint64_t kHeapAlignment = 16;
constexpr uint64_t kHeapGapBytes = 64;

uint64_t ChargeFor(uint64_t size) { return RoundUp(std::max<uint64_t>(size, 1), kHeapAlignment); }
int SizeClass(uint64_t size) { return static_cast<int>(std::bit_width(ChargeFor(size) - 1)); }

}  // namespace

uint64_t Heap::Allocate(uint64_t size, uint64_t limit) {
  const std::lock_guard lock(mutex_);
  if (size > limit || bytes_in_use_ + ChargeFor(size) > limit) return 0;
  std::vector<char*>& unused = unused_[SizeClass(size)];
  if (unused.empty()) unused.push_back(storage_.emplace_back(uint64_t{1} << SizeClass(size)).data());
  const uint64_t address = next_address_;
  pieces_[address] = {address, size, unused.back()};
  std::memset(unused.back(), 0xff, size);
  unused.pop_back();
  bytes_in_use_ += ChargeFor(size);
  next_address_ += ChargeFor(size) + kHeapGapBytes;
  return address;
}

bool Heap::Free(uint64_t address) {
  const std::lock_guard lock(mutex_);
  const auto piece = pieces_.extract(address);
  if (!piece) return false;
  unused_[SizeClass(piece.mapped().size)].push_back(piece.mapped().host);
  bytes_in_use_ -= ChargeFor(piece.mapped().size);
  return true;
}

Allocation Heap::Find(uint64_t address) {
  const std::lock_guard lock(mutex_);
  const auto after = pieces_.upper_bound(address);
  return after == pieces_.begin() ? Allocation{} : std::prev(after)->second;
}

}  // namespace mydev::sim
