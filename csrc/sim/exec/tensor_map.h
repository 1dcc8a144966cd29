// What the 128 opaque bytes of a CUtensorMap hold here. The driver encodes them, and kernels may write them too.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace mydev::sim {

struct TensorMap {
  static constexpr uint32_t kMaxRank = 5;
  // In the order of tensormap.replace, which is not the driver's.
  enum Element : uint32_t { kU8, kU16, kU32, kS32, kU64, kS64, kF16, kF32, kF32Ftz, kF64, kBf16, kTf32, kTf32Ftz };

  uint32_t rank() const { return last_axis + 1; }
  uint32_t element_bytes() const { return std::array{1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4}[element]; }
  uint32_t row_bytes() const { return box[0] * element_bytes(); }
  // The bytes within which 16-byte pieces change places in shared memory; 16 if they do not.
  uint32_t swizzle_bytes() const { return 16U << swizzle; }
  // Names the first field that is out of range, or is empty.
  std::string FindFlaw() const;

  uint64_t address;
  uint64_t unused;                             // Libraries clear a bit here, to work around a flaw in some drivers.
  std::array<uint64_t, kMaxRank - 1> strides;  // In bytes, from the second axis on.
  std::array<uint32_t, kMaxRank> extents;
  std::array<uint32_t, kMaxRank> box;
  std::array<uint32_t, kMaxRank> steps;
  uint32_t last_axis;
  uint32_t element;
  uint32_t interleave;
  uint32_t swizzle;
  uint32_t fills_with_nan;
};
static_assert(sizeof(TensorMap) == 128);

// Where a swizzle over `span` bytes puts the 16 bytes at a shared address, if its pattern starts on `first_line`.
constexpr uint32_t Swizzle(uint32_t address, uint32_t span, uint32_t first_line = 0) {
  return address ^ (((address / 128 - first_line) * 16) & (span - 1));
}

}  // namespace mydev::sim
