// ldmatrix, stmatrix and movmatrix.
#include "csrc/sim/matrix/copy.h"

#include <cstring>

#include "csrc/sim/matrix/product.h"

namespace mydev::sim {
namespace {

// A register holds an 8x8 matrix of 16-bit elements in row-major order.
using Matrix = std::array<uint16_t, 64>;
constexpr size_t kRowBytes = 16;

// Interleaving the two halves three times swaps the bits of row and column, in a form that compilers vectorize.
Matrix Transposed(Matrix matrix) {
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
    const Matrix before = matrix;
    for (int i = 0; i < 32; ++i) {
      matrix[2 * i] = before[i];
      matrix[2 * i + 1] = before[32 + i];
    }
  }
  return matrix;
}

void Transpose(Warp& warp, const Step& step) {
  *warp.At<Matrix>(step.slots[0]) = Transposed(*warp.At<Matrix>(step.slots[1]));
}

Value EmitTranspose(Decoder& d, Value matrix) { return d.Compute(Transpose, Width::k32, {matrix}); }

// `immediate` is the number of matrices.
template <bool kTransposes>
void LoadRows(Warp& warp, const Step& step) {
  char* const* const rows = warp.block->addresses[0].host.data();
  for (size_t m = 0; m < step.immediate; ++m) {
    Matrix matrix;
    for (size_t r = 0; r < 8; ++r) std::memcpy(&matrix[r * 8], rows[m * 8 + r], kRowBytes);
    *warp.At<Matrix>(step.slots[m]) = kTransposes ? Transposed(matrix) : matrix;
  }
}

void StoreRows(Warp& warp, const Step& step) {
  for (int lane = 0; lane < static_cast<int>(step.immediate) * 8; ++lane) {
    char* const host = warp.block->addresses[0].host[lane];
    const char* const row = warp.At<char>(step.slots[lane / 8]) + lane % 8 * kRowBytes;
    if (warp.block->kernel->strict) {
      const bool is_same = std::memcmp(host, row, kRowBytes) == 0;
      Watch(warp, step, lane, host, is_same ? RaceDetector::Access::kRewrite : RaceDetector::Access::kWrite);
    }
    std::memcpy(host, row, kRowBytes);
  }
}

// Leaves a guard for the lanes that give an address.
Access ResolveRows(Decoder& d, const Address& address, size_t count, bool loads) {
  // sm_75 wants a valid address even from the lanes that it does not use.
  if (count < 4 && d.kernel().target < 80) EmitResolve(d, address, kRowBytes, {.reads = true});
  if (count < 4) d.SetGuard(d.Constant((1U << (8 * count)) - 1, Width::kPredicate), false);
  return EmitResolve(d, address, kRowBytes, {.reads = loads, .writes = !loads});
}

template <bool kLoads>
void DecodeMatrixCopy(Decoder& d) {
  d.RequireTarget(kLoads ? 75 : 90);
  d.Require(d.Take("m8n8") && d.Take("b16"));
  const size_t count = size_t{1} << d.RequireOneOf({"x1", "x2", "x4"});
  const bool transposed = d.Take("trans");
  ConvergeWholeWarp(d);
  const Address address = ReadAddress(d, d.operand(kLoads ? 1 : 0), d.TakeSpace());
  const std::span<const Operand> items = d.List(kLoads ? 0 : 1, count);
  std::vector<Value> matrices;
  for (const Operand& item : items) {
    matrices.push_back(kLoads ? d.Destination(item, kU32) : d.Read(item, kU32));
    if (transposed && !kLoads) matrices.back() = EmitTranspose(d, matrices.back());
  }
  if (kLoads) {
    EmitLoadMatrices(d, address, matrices, transposed, RaceDetector::Access::kRead);
    for (size_t i = 0; i < count; ++i) d.Write(items[i], kU32, matrices[i]);
  } else {
    const Access access = ResolveRows(d, address, count, false);
    d.ClearGuard();
    EmitAccess(d, StoreRows, {}, matrices, kRowBytes, access).immediate = count;
  }
}

void DecodeMatrixTranspose(Decoder& d) {
  d.RequireTarget(75);
  d.Require(d.Take("m8n8") && d.Take("trans") && d.Take("b16"));
  ConvergeWholeWarp(d);
  d.Write(0, kU32, EmitTranspose(d, d.Read(1, kU32)));
}

}  // namespace

void EmitLoadMatrices(Decoder& d, const Address& address, std::span<const Value> matrices, bool transposed,
                      RaceDetector::Access kind) {
  EmitWatch(d, kRowBytes, ResolveRows(d, address, matrices.size(), true), kind);
  d.ClearGuard();
  d.Emit(transposed ? LoadRows<true> : LoadRows<false>, matrices, {}).immediate = matrices.size();
}

void AddMatrixCopyOpcodes(Opcodes& opcodes) {
  opcodes.insert({{"ldmatrix", DecodeMatrixCopy<true>},
                  {"stmatrix", DecodeMatrixCopy<false>},
                  {"movmatrix", DecodeMatrixTranspose}});
}

}  // namespace mydev::sim
