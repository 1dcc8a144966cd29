// The unified address space: every device allocation, module variable and pinned host range.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace mydev::sim {

// Device addresses lie above anything that the host can map, so dereferencing one on the host faults.
inline constexpr uint64_t kDeviceAddressBase = uint64_t{1} << 50;
// Where the other state spaces appear to generic addresses.
inline constexpr uint64_t kWindowBytes = uint64_t{1} << 32;
inline constexpr uint64_t kSharedWindow = (uint64_t{1} << 49) + kWindowBytes;
inline constexpr uint64_t kLocalWindow = kSharedWindow + kWindowBytes;
inline constexpr uint64_t kParamWindow = kLocalWindow + kWindowBytes;

struct Allocation {
  enum Kind : uint8_t { kDevice, kGlobalVariable, kConstVariable, kPinned, kRegistered, kImported };

  bool on_host() const { return kind == kPinned || kind == kRegistered; }
  bool Holds(uint64_t address, uint64_t bytes) const { return bytes <= size && address - base <= size - bytes; }

  uint64_t base = 0;
  uint64_t size = 0;
  char* host = nullptr;  // The bytes behind `base`.
  int device = 0;
  Kind kind = kDevice;
  int file = -1;  // Holds the bytes, once they are shared between processes.
};

// Not thread-safe: the driver's lock covers it, also while a kernel's workers read it.
class AddressSpace {
 public:
  // Zero-filled and committed as it is touched. Device addresses are never reused, which exposes use after free.
  const Allocation& Allocate(uint64_t size, int device, Allocation::Kind kind);
  void Register(void* host, uint64_t size, int device);
  // Moves device memory into a file, which another process may import. Import takes over the descriptor.
  const Allocation& Export(uint64_t base);
  const Allocation& Import(int file, uint64_t size, int device);
  void Free(uint64_t base);
  // Frees all but module variables, which their modules own.
  void FreeAllOf(int device);

  const Allocation* Find(uint64_t address) const;
  bool Overlaps(uint64_t address, uint64_t size) const;
  // Null if nothing is allocated.
  const Allocation* Nearest(uint64_t address) const;
  // Says how `address` relates to the closest allocation.
  std::string DescribeNearest(uint64_t address) const;
  uint64_t BytesInUse(int device) const;

 private:
  const Allocation& Insert(Allocation allocation);

  std::map<uint64_t, Allocation> allocations_;
  std::map<int, uint64_t> bytes_in_use_;
  uint64_t next_address_ = kDeviceAddressBase;
};

}  // namespace mydev::sim
