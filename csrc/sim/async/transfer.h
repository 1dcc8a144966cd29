// One lane's bulk copy. It happens at once, through a buffer; strict mode sees to it that nobody looks before the wait.
#pragma once

#include <span>
#include <vector>

#include "csrc/sim/async/reduction.h"
#include "csrc/sim/async/shared.h"
#include "csrc/sim/exec/tensor_map.h"

namespace mydev::sim {

class Transfer {
 public:
  // The step's slots, with generic addresses. A tensor map stands for its side of the copy, and its coordinates or the
  // values to store start at kSize.
  enum Input : uint8_t { kTarget, kSource, kMbarrier, kBlockMask, kSize };
  // The step's `immediate`.
  struct alignas(8) Options {
    Reduction reduction;
    uint8_t count = 0;  // Of the coordinates or values.
    bool multicast = false;
    uint16_t unused = 0;
  };

  Transfer(Warp& warp, const Step& step, int lane)
      : warp_(warp), step_(step), lane_(lane), options_(std::bit_cast<Options>(step.immediate)) {}

  void CopyToShared();
  void CopyToGlobal();
  void LoadTile();
  void StoreTile();
  void StoreValues();

 private:
  template <class T = uint64_t>
  T Get(int input) const {
    return warp_.At<T>(step_.slot(input))[lane_];
  }
  [[noreturn]] void Refuse(const std::string& what) const;
  uint32_t Size() const;
  uint64_t Aligned(Input input, uint32_t alignment) const;
  TensorMap ReadMap(Input input) const;
  // Calls visit(offset in the buffer, address, bytes) for the part of each row of the box that lies in the tensor.
  template <class Visit>
  void ForEachRow(const TensorMap& map, Visit visit) const;
  void ReadShared(uint32_t bytes, uint32_t alignment, uint32_t swizzle_bytes);
  void WriteGlobal(uint64_t address, std::span<const char> bytes);
  void WriteShared(uint32_t alignment, uint32_t swizzle_bytes);

  Warp& warp_;
  const Step& step_;
  int lane_;
  Options options_;
  std::vector<char> buffer_;
};

}  // namespace mydev::sim
