#include "csrc/sim/async/transfer.h"

#include <algorithm>
#include <cstring>

#include "csrc/sim/async/mbarrier.h"
#include "csrc/sim/isa/small_float.h"

namespace mydev::sim {
namespace {

constexpr uint32_t kPieceBytes = 16;
constexpr uint32_t kTileAlignment = 128;
constexpr uint16_t kNanOfEveryWidth = 0x7ff7;

uint32_t RowsAlong(const TensorMap& map, uint32_t axis) {
  return (map.box[axis] + map.steps[axis] - 1) / map.steps[axis];
}

uint64_t BoxBytes(const TensorMap& map) {
  uint64_t bytes = map.row_bytes();
  for (uint32_t axis = 1; axis < map.rank(); ++axis) bytes *= RowsAlong(map, axis);
  return bytes;
}

Type TypeOfElements(const TensorMap& map) {
  constexpr std::array<Type::Kind, TensorMap::kTf32Ftz + 1> kKinds = {
      Type::kUnsigned, Type::kUnsigned, Type::kUnsigned, Type::kSigned, Type::kUnsigned, Type::kSigned, Type::kHalf,
      Type::kFloat,    Type::kFloat,    Type::kFloat,    Type::kBfloat, Type::kFloat,    Type::kFloat};
  return {kKinds[map.element], static_cast<uint8_t>(map.element_bytes())};
}

void RoundToTf32(std::span<char> bytes, bool flushes) {
  for (float& value : std::span(reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float))) {
    const auto bits = std::bit_cast<uint32_t>(flushes ? FlushSubnormal(value) : value);
    if ((bits & 0x7f800000) != 0x7f800000) value = std::bit_cast<float>((bits + 0xfff + (bits >> 13 & 1)) & 0xffffe000);
  }
}

}  // namespace

void Transfer::Refuse(const std::string& what) const {
  Fault(warp_, step_, lane_, CUDA_ERROR_ILLEGAL_INSTRUCTION, what);
}

uint32_t Transfer::Size() const {
  const auto bytes = Get<uint32_t>(kSize);
  if (bytes % kPieceBytes != 0) Refuse(Concat("a bulk copy of ", bytes, " bytes is no multiple of 16"));
  return bytes;
}

uint64_t Transfer::Aligned(Input input, uint32_t alignment) const {
  if (Get(input) % alignment != 0) {
    Fault(warp_, step_, lane_, CUDA_ERROR_MISALIGNED_ADDRESS,
          Concat("misaligned address ", Hex(Get(input)), ", which must be a multiple of ", alignment));
  }
  return Get(input);
}

TensorMap Transfer::ReadMap(Input input) const {
  TensorMap map;
  std::memcpy(&map, Translate(warp_, step_, lane_, Aligned(input, 64), sizeof(map), {}), sizeof(map));
  if (const std::string flaw = map.FindFlaw(); !flaw.empty()) Refuse("bad tensor map: " + flaw);
  if (map.rank() != options_.count)
    Refuse(Concat("a copy of rank ", options_.count, " has a tensor map of rank ", map.rank()));
  if (map.swizzle != 0 && map.row_bytes() != map.swizzle_bytes())
    Refuse("the simulator lacks boxes whose rows are narrower than their swizzle");
  if (BoxBytes(map) > warp_.block->shared.size) {
    Fault(warp_, step_, lane_, CUDA_ERROR_ILLEGAL_ADDRESS,
          Concat("out-of-bounds box of ", BoxBytes(map), " bytes (the block has ", warp_.block->shared.size,
                 " bytes of shared memory)"));
  }
  if (int64_t{Get<int32_t>(kSize)} * map.element_bytes() % kPieceBytes != 0)
    Refuse(Concat("a box starts at element ", Get<int32_t>(kSize), " of a row, which is no multiple of 16 bytes"));
  return map;
}

template <class Visit>
void Transfer::ForEachRow(const TensorMap& map, Visit visit) const {
  const int64_t start = Get<int32_t>(kSize);
  const int64_t first = std::max<int64_t>(start, 0);
  const int64_t end = std::min<int64_t>(start + map.box[0], map.extents[0]);
  const uint32_t size = map.element_bytes();
  for (uint32_t row = 0; first < end && row < buffer_.size() / map.row_bytes(); ++row) {
    uint64_t address = map.address + first * size;
    bool is_inside = true;
    for (uint32_t axis = 1, rest = row; axis < map.rank(); rest /= RowsAlong(map, axis++)) {
      const int64_t at = int64_t{Get<int32_t>(kSize + axis)} + rest % RowsAlong(map, axis) * map.steps[axis];
      is_inside = is_inside && at >= 0 && at < map.extents[axis];
      address += at * map.strides[axis - 1];
    }
    if (is_inside) visit(row * map.row_bytes() + (first - start) * size, address, (end - first) * size);
  }
}

void Transfer::ReadShared(uint32_t bytes, uint32_t alignment, uint32_t swizzle_bytes) {
  const SharedPlace from = LocateShared(warp_, step_, lane_, Get(kSource), bytes, alignment);
  buffer_.resize(bytes);
  for (uint32_t at = 0; at < bytes; at += kPieceBytes)
    std::memcpy(&buffer_[at], from.block->shared.host + Swizzle(from.offset + at, swizzle_bytes), kPieceBytes);
  if (!warp_.block->kernel->strict || from.block != warp_.block) return;
  // A copy to another block ends at that block's mbarrier, which is not followed back to this one.
  const bool is_in_group = Get(kMbarrier) == 0;
  from.block->races.Check(warp_, step_, lane_, from.offset, bytes,
                          is_in_group ? RaceDetector::Access::kBulkRead : RaceDetector::Access::kRead);
}

void Transfer::WriteGlobal(uint64_t address, std::span<const char> bytes) {
  const Access access{Space::kGlobal, options_.reduction.operation != Reduction::kNone, true};
  options_.reduction.Apply(Translate(warp_, step_, lane_, address, bytes.size(), access), bytes);
  if (warp_.block->kernel->strict) warp_.block->races.OnBulkStore(warp_, step_, lane_, address, bytes.size());
}

void Transfer::WriteShared(uint32_t alignment, uint32_t swizzle_bytes) {
  const auto bytes = static_cast<uint32_t>(buffer_.size());
  for (const int rank : LanesOf(options_.multicast ? Get<uint32_t>(kBlockMask) & 0xffff : 1)) {
    const auto place = [&](Input input) {
      return options_.multicast ? MapToBlock(warp_, step_, lane_, Get(input), rank) : Get(input);
    };
    const SharedPlace to = LocateShared(warp_, step_, lane_, place(kTarget), bytes, alignment);
    Mbarrier barrier(warp_, step_, lane_, place(kMbarrier));
    if (barrier.place().block != to.block) barrier.Refuse("is not in the block that the copy writes to");
    if (warp_.block->kernel->strict)
      to.block->races.OnBulkWrite(warp_, step_, lane_, to.offset, bytes, barrier.place().offset);
    for (uint32_t at = 0; at < bytes; at += kPieceBytes) {
      options_.reduction.Apply(to.block->shared.host + Swizzle(to.offset + at, swizzle_bytes),
                               {&buffer_[at], std::min(kPieceBytes, bytes - at)});
    }
    barrier.Add(0, -int64_t{bytes});
  }
}

void Transfer::CopyToShared() {
  if (Get(kSource) - kSharedWindow < kWindowBytes) {
    ReadShared(Size(), kPieceBytes, kPieceBytes);
  } else if (Size() > 0) {
    const char* const from = Translate(warp_, step_, lane_, Aligned(kSource, kPieceBytes), Size(),
                                       Access{.space = Space::kGlobal, .reads = true});
    buffer_.assign(from, from + Size());
  }
  WriteShared(kPieceBytes, kPieceBytes);
}

void Transfer::CopyToGlobal() {
  if (Size() == 0) return;
  ReadShared(Size(), kPieceBytes, kPieceBytes);
  WriteGlobal(Aligned(kTarget, kPieceBytes), buffer_);
}

void Transfer::LoadTile() {
  const TensorMap map = ReadMap(kSource);
  buffer_.resize(BoxBytes(map));
  if (map.fills_with_nan != 0)
    std::fill_n(reinterpret_cast<uint16_t*>(buffer_.data()), buffer_.size() / 2, kNanOfEveryWidth);
  ForEachRow(map, [&](size_t offset, uint64_t address, uint32_t bytes) {
    std::memcpy(&buffer_[offset],
                Translate(warp_, step_, lane_, address, bytes, Access{.space = Space::kGlobal, .reads = true}), bytes);
  });
  if (map.element >= TensorMap::kTf32) RoundToTf32(buffer_, map.element == TensorMap::kTf32Ftz);
  WriteShared(kTileAlignment, map.swizzle_bytes());
}

void Transfer::StoreTile() {
  const TensorMap map = ReadMap(kTarget);
  options_.reduction.type = TypeOfElements(map);
  if (!options_.reduction.SuitsType()) Refuse("the reduction does not suit the elements of the tensor map");
  for (int axis = 0; axis < options_.count; ++axis) {
    if (Get<int32_t>(kSize + axis) < 0) Refuse("a box that is stored starts at a negative coordinate");
  }
  ReadShared(BoxBytes(map), kTileAlignment, map.swizzle_bytes());
  ForEachRow(map,
             [&](size_t offset, uint64_t address, uint32_t bytes) { WriteGlobal(address, {&buffer_[offset], bytes}); });
}

void Transfer::StoreValues() {
  const uint32_t size = options_.reduction.type.bytes;
  buffer_.resize(size_t{size} * options_.count);
  for (int i = 0; i < options_.count; ++i)
    std::memcpy(&buffer_[i * size], warp_.At<char>(step_.slot(kSize + i)) + lane_ * size, size);
  WriteShared(buffer_.size(), kPieceBytes);
}

}  // namespace mydev::sim
