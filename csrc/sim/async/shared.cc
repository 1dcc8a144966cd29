#include "csrc/sim/async/shared.h"

namespace mydev::sim {

Value ReadGenericAddress(Decoder& d, const Operand& operand, Space space) {
  const Address address = ReadAddress(d, operand, space);
  const Value offset = d.Constant(address.offset, address.base.width);
  uint64_t window = address.space == Space::kShared ? kSharedWindow : 0;
  if (address.space == Space::kParam) window = kParamWindow;
  if (address.space == Space::kLocal) window = kLocalWindow;
  const Value start = d.Constant(window, Width::k64);
  if (address.base.width == Width::k64)
    return d.Map([](uint64_t a, uint64_t b, uint64_t c) { return a + b + c; }, address.base, offset, start);
  return d.Map([](uint32_t a, uint32_t b, uint64_t c) { return (a + b) + c; }, address.base, offset, start);
}

SharedPlace LocateShared(Warp& warp, const Step& step, int lane, uint64_t address, uint32_t bytes, uint32_t alignment) {
  const uint64_t within = address - kSharedWindow;
  if (within >= kWindowBytes)
    Fault(warp, step, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
          Concat("the address ", Hex(address), " is not in shared memory"));
  if (within % alignment != 0) {
    Fault(warp, step, lane, CUDA_ERROR_MISALIGNED_ADDRESS,
          Concat("misaligned shared address ", within, ", which must be a multiple of ", alignment));
  }
  Translate(warp, step, lane, address, bytes, {});
  const uint64_t tag = within >> kClusterRankShift;
  return {tag == 0 ? warp.block : &warp.block->cluster[tag - 1],
          static_cast<uint32_t>(within - (tag << kClusterRankShift))};
}

uint64_t MapToBlock(Warp& warp, const Step& step, int lane, uint64_t address, uint32_t rank) {
  const size_t blocks = warp.block->cluster.size();
  if (rank >= blocks) {
    Fault(warp, step, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
          Concat("there is no block of rank ", rank, " in a cluster of ", blocks));
  }
  constexpr uint64_t kTagBits = kWindowBytes - (uint64_t{1} << kClusterRankShift);
  return blocks == 1 ? address : (address & ~kTagBits) | uint64_t{rank + 1} << kClusterRankShift;
}

}  // namespace mydev::sim
