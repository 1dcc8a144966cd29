#include "csrc/sim/exec/address_space.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <new>
#include <vector>

#include "csrc/sim/error.h"

namespace mydev::sim {
namespace {

constexpr uint64_t kMapThreshold = 64 << 10;
constexpr uint64_t kGuardBytes = 2 << 20;
constexpr std::align_val_t kHostAlignment{512};

char* AcquireBytes(uint64_t size) {
  if (size < kMapThreshold) return static_cast<char*>(std::memset(::operator new(size, kHostAlignment), 0, size));
  void* const mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) Fail(CUDA_ERROR_OUT_OF_MEMORY, "the host refused to map ", size, " bytes");
  return static_cast<char*>(mapped);
}

char* MapOrClose(int file, uint64_t size) {
  void* const mapped =
      ftruncate(file, size) == 0 ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
  if (mapped != MAP_FAILED) return static_cast<char*>(mapped);
  close(file);
  Fail(CUDA_ERROR_MAP_FAILED, "the host refused to share ", size, " bytes");
}

void ReleaseBytes(const Allocation& allocation) {
  if (allocation.size < kMapThreshold && allocation.file < 0) {
    ::operator delete(allocation.host, kHostAlignment);
  } else {
    munmap(allocation.host, allocation.size);
  }
  if (allocation.file >= 0) close(allocation.file);
}

}  // namespace

const Allocation& AddressSpace::Allocate(uint64_t size, int device, Allocation::Kind kind) {
  return Insert({0, size, AcquireBytes(size), device, kind});
}

const Allocation& AddressSpace::Export(uint64_t base) {
  Allocation& allocation = allocations_.at(base);
  if (allocation.file >= 0) return allocation;
  const int file = memfd_create("mydev_sim", MFD_CLOEXEC);
  char* const shared = MapOrClose(file, allocation.size);
  std::memcpy(shared, allocation.host, allocation.size);
  ReleaseBytes(allocation);
  allocation.host = shared;
  allocation.file = file;
  return allocation;
}

const Allocation& AddressSpace::Import(int file, uint64_t size, int device) {
  return Insert({0, size, MapOrClose(file, size), device, Allocation::kImported, file});
}

const Allocation& AddressSpace::Insert(Allocation allocation) {
  if (allocation.on_host()) {
    allocation.base = reinterpret_cast<uintptr_t>(allocation.host);
  } else {
    allocation.base = next_address_;
    next_address_ += RoundUp(allocation.size, kGuardBytes) + kGuardBytes;
    bytes_in_use_[allocation.device] += allocation.size;
  }
  return allocations_[allocation.base] = allocation;
}

void AddressSpace::Register(void* host, uint64_t size, int device) {
  const auto base = reinterpret_cast<uintptr_t>(host);
  allocations_[base] = {base, size, static_cast<char*>(host), device, Allocation::kRegistered};
}

void AddressSpace::Free(uint64_t base) {
  const Allocation allocation = allocations_.at(base);
  allocations_.erase(base);
  if (!allocation.on_host()) bytes_in_use_[allocation.device] -= allocation.size;
  if (allocation.kind != Allocation::kRegistered) ReleaseBytes(allocation);
}

void AddressSpace::FreeAllOf(int device) {
  std::vector<uint64_t> bases;
  for (const auto& [base, allocation] : allocations_) {
    if (allocation.device == device && (allocation.kind == Allocation::kDevice || allocation.on_host()))
      bases.push_back(base);
  }
  for (const uint64_t base : bases) Free(base);
}

const Allocation* AddressSpace::Find(uint64_t address) const {
  auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  const Allocation& allocation = (--after)->second;
  return allocation.Holds(address, 1) ? &allocation : nullptr;
}

bool AddressSpace::Overlaps(uint64_t address, uint64_t size) const {
  const auto after = allocations_.upper_bound(address);
  return Find(address) != nullptr || (after != allocations_.end() && after->first - address < size);
}

const Allocation* AddressSpace::Nearest(uint64_t address) const {
  if (allocations_.empty()) return nullptr;
  auto nearest = allocations_.upper_bound(address);
  if (nearest != allocations_.begin()) {
    const Allocation& before = std::prev(nearest)->second;
    const uint64_t end = before.base + before.size;
    if (nearest == allocations_.end() || address < end || address - end < nearest->first - address) --nearest;
  }
  return &nearest->second;
}

std::string AddressSpace::DescribeNearest(uint64_t address) const {
  if (allocations_.empty()) return "nothing is allocated";
  const Allocation& allocation = *Nearest(address);
  return Concat("offset ", static_cast<int64_t>(address - allocation.base), " from the nearest allocation, ",
                allocation.size, " bytes at ", Hex(allocation.base),
                allocation.on_host() ? " in pinned host memory" : Concat(" on device ", allocation.device));
}

uint64_t AddressSpace::BytesInUse(int device) const {
  const auto found = bytes_in_use_.find(device);
  return found == bytes_in_use_.end() ? 0 : found->second;
}

}  // namespace mydev::sim
