// wgmma. Each warp computes its 16 rows at once, as ldmatrix and mma would; strict mode sees to it that nobody reads
// the result or writes the operands before the wait.
#include <algorithm>

#include "csrc/sim/exec/tensor_map.h"
#include "csrc/sim/matrix/copy.h"
#include "csrc/sim/matrix/product.h"

namespace mydev::sim {
namespace {

constexpr int kBlocksDeep = 2;

enum RowsFlag : uint8_t { kOfA = 1, kTransposed = 2 };

// Turns a matrix descriptor into the row addresses of four blocks: those of the warp's A, or two columns of blocks of
// B, from the one in `immediate`.
void FindRows(Warp& warp, const Step& step) {
  const uint64_t descriptor = *warp.At<uint64_t>(step.slots[1]);
  const auto field = [&](int bit) { return static_cast<uint32_t>(descriptor >> bit & 0x3fff) * 16; };
  const uint32_t leading = field(16);
  const uint32_t stride = field(32);
  const uint32_t span = std::array{16, 128, 64, 32}[descriptor >> 62];
  const bool of_a = (step.mode & kOfA) != 0;
  for (uint32_t block = 0; block < 4; ++block) {
    const uint32_t line = of_a ? warp.index % kWarpsInWarpgroup * 2 + block % 2 : step.immediate + block / 2;
    const uint32_t depth = of_a ? block / 2 : block % 2;
    uint32_t offset = line * stride + depth * (span == 16 ? leading : 16);
    if (span > 16 && (step.mode & kTransposed) != 0)
      offset = line * 16 % span + line * 16 / span * leading + depth * stride;
    for (uint32_t row = 0; row < 8; ++row) {
      warp.At<uint32_t>(step.slots[0])[block * 8 + row] =
          warp.block->shared.base + Swizzle(field(0) + offset + row * span, span, descriptor >> 49 & 7);
    }
  }
}

std::vector<Value> LoadBlocks(Decoder& d, Value descriptor, int flags, size_t first, size_t count) {
  const Value rows = d.Compute(FindRows, Width::k32, {descriptor});
  d.last_step().mode = flags;
  d.last_step().immediate = first;
  std::vector<Value> blocks(count);
  for (Value& block : blocks) block = d.Temporary(Width::k32);
  EmitLoadMatrices(d, {rows, 0, Space::kShared}, blocks, (flags & kTransposed) != 0,
                   RaceDetector::Access::kProductRead);
  return blocks;
}

void RequireWarpgroup(Warp& warp, const Step& step) {
  const uint64_t threads = Volume(warp.block->launch->block);
  if (RoundUp(warp.index + 1, kWarpsInWarpgroup) * kLanes > threads) {
    Fault(warp, step, 0, CUDA_ERROR_LAUNCH_FAILED,
          Concat("wgmma needs a whole warpgroup of 128 threads, but the block has ", threads));
  }
}

void ConvergeForWgmma(Decoder& d) {
  d.RequireSpecificTarget(90);
  ConvergeWholeWarp(d);
  d.Emit(RequireWarpgroup, {}, {});
}

void DecodeWgmma(Decoder& d) {
  d.Require(!d.Take("sp"));
  const MatrixShape shape = d.TakeParsed(ParseMatrixShape);
  std::array<Element, 3> types{};
  for (Element& type : types) type = d.TakeParsed(ParseElement);
  const Product product = Product::Take(d, types[0], types[1], types[2], types[0]);
  const bool is_integer = product.d == Element::kS32;
  const int bits = BitsOf(product.a);
  d.Require(shape.m == 64 && shape.n <= 256 && shape.n % (is_integer && shape.n > 32 ? 16 : 8) == 0 &&
            shape.k == kBlocksDeep * product.block_depth() && bits != 4 && bits != 64 && !product.counts_differences);
  ConvergeForWgmma(d);

  const bool a_is_shared = d.operand(1).form != Operand::kList;
  size_t next = 4;
  const auto next_is = [&](int64_t value, int64_t otherwise) {
    const int64_t given = d.Immediate(next++, std::min(value, otherwise), std::max(value, otherwise));
    d.Require(given == value || given == otherwise);
    return given == value;
  };
  const bool negates_a = !is_integer && next_is(-1, 1);
  const bool negates_b = !is_integer && next_is(-1, 1);
  const int a_flags = kOfA | (bits == 16 && a_is_shared && next_is(1, 0) ? kTransposed : 0);
  const int b_flags = bits == 16 && next_is(1, 0) ? kTransposed : 0;
  d.Require(d.operand_count() == next);

  std::vector<Value> a =
      a_is_shared ? LoadBlocks(d, d.Read(1, kU64), a_flags, 0, 4) : ReadRegisters(d, d.List(1, 4), product.a);
  if (negates_a != negates_b) {
    const Value signs = d.Constant(UINT32_MAX / (UINT32_MAX >> (32 - bits)) << (bits - 1));
    for (Value& block : a) block = d.Map([](uint32_t x, uint32_t y) { return x ^ y; }, block, signs);
  }
  const Value accumulates = d.Read(3, kPred);
  const size_t tiles = shape.n / 8;
  const size_t per_tile = size_t{2} * RegistersPerBlock(product.d);
  std::vector<Value> b;
  for (size_t tile = 0; tile < tiles; ++tile) {
    if (tile % 2 == 0) b = LoadBlocks(d, d.Read(2, kU64), b_flags, tile, tile + 1 < tiles ? 4 : 2);
    const std::span<const Operand> sums = d.List(0, tiles * per_tile).subspan(tile * per_tile, per_tile);
    std::vector<Value> c = ReadRegisters(d, sums, product.d);
    for (Value& sum : c) sum = d.Select(accumulates, sum, d.Constant(0));
    EmitProduct(d, product, sums, a, std::span(b).subspan(tile % 2 * kBlocksDeep, kBlocksDeep), c);
  }
}

void CommitProducts(Warp& warp, const Step& /*step*/) {
  ++warp.committed_products;
  warp.block->races.CommitAsyncGroup(warp, RaceDetector::Access::kProductRead);
}

void WaitForProducts(Warp& warp, const Step& step) {
  warp.finished_products =
      std::max(warp.finished_products, warp.committed_products - static_cast<int32_t>(step.immediate));
  warp.block->races.WaitForAsyncGroups(warp, step.immediate, RaceDetector::Access::kProductRead);
}

void DecodeWgmmaCommit(Decoder& d) {
  ConvergeForWgmma(d);
  if (d.kernel().strict) d.Emit(CommitProducts, {}, {});
}

// The product is the warpgroup's, so one thread may hand its operands back after the wait: all four warps must be done.
void DecodeWgmmaWait(Decoder& d) {
  ConvergeForWgmma(d);
  const int64_t allowed_pending = d.Immediate(0, 0, INT32_MAX);
  if (d.kernel().strict) d.Emit(WaitForProducts, {}, {}).immediate = allowed_pending;
  d.EmitFlow(Flow::kBarrier, {d.Constant(0), d.Constant(kWarpsInWarpgroup * kLanes), d.Constant(0, Width::kPredicate)},
             true);
  d.last_step().immediate = 1;
}

}  // namespace

void AddWgmmaOpcodes(Opcodes& opcodes) {
  opcodes.insert({{"wgmma.mma_async", DecodeWgmma},
                  {"wgmma.fence", ConvergeForWgmma},
                  {"wgmma.commit_group", DecodeWgmmaCommit},
                  {"wgmma.wait_group", DecodeWgmmaWait}});
}

}  // namespace mydev::sim
