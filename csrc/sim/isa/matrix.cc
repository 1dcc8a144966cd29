// Tensor-core instructions, by the fragment layouts of the PTX manual. There, lane l is thread l % 4 of group l / 4.
#include <algorithm>
#include <cstring>

#include "csrc/sim/isa/address.h"
#include "csrc/sim/isa/float.h"

namespace mydev::sim {
namespace {

void RequireWholeWarp(Warp& warp, const Step& step) {
  if (warp.active != kAllLanes) {
    Fault(warp, step, *LanesOf(warp.active), CUDA_ERROR_LAUNCH_FAILED,
          Concat("a matrix instruction needs all 32 lanes of the warp, but has ", Hex(warp.active)));
  }
}

void ConvergeWholeWarp(Decoder& d) {
  d.Require(d.Take("sync") && d.Take("aligned"));
  d.BranchOnGuard();
  d.Converge(d.Constant(kAllLanes), d.Constant(0));
  d.Emit(RequireWholeWarp, {}, {});
}

float Tf32ToFloat(uint32_t bits) { return std::bit_cast<float>(bits & 0xffffe000); }
float SignedByteToFloat(uint32_t bits) { return static_cast<float>(static_cast<int32_t>(bits << 24) >> 24); }
float UnsignedByteToFloat(uint32_t bits) { return static_cast<float>(static_cast<int32_t>(bits & 0xff)); }

// Each holds half of a warp: four groups.
using Row = float __attribute__((vector_size(64)));
using Indices = int32_t __attribute__((vector_size(64)));

void Permute(Row& out, const Row& low, const Row& high, const Indices& indices) {
#if __has_builtin(__builtin_shuffle)
  out = __builtin_shuffle(low, high, indices);
#else
  for (int i = 0; i < 16; ++i) out[i] = (indices[i] < 16 ? low : high)[indices[i] % 16];
#endif
}

// D = A B + C for m16n8, with kDepthRegisters registers of B. With kPerRegister elements in a register, thread t of
// group g holds A[g + 8 (r % 2)][k] in register r of A and B[k][g] in register r of B, for
// k = (4 r' + t) kPerRegister + element, where r' is r / 2 for A and r for B. Of C it holds rows g and g + 8,
// columns 2 t and 2 t + 1. The slots are D, C, A and B, with D and C as floats.
template <float (*kWiden)(uint32_t), int kPerRegister, int kDepthRegisters>
void MultiplyTiles(Warp& warp, const Step& step) {
  const auto slot = [&](int index) { return (&step)[index / Step::kSlots].slots[index % Step::kSlots]; };
  const auto widen = [&](int index, int element, std::array<Row, 2>& halves) {
    const uint32_t* const bits = warp.At<uint32_t>(slot(index));
    auto* const values = reinterpret_cast<float*>(halves.data());
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = kWiden(bits[lane] >> (32 / kPerRegister * element));
  };
  constexpr Indices kGroupStart = {0, 0, 0, 0, 4, 4, 4, 4, 8, 8, 8, 8, 12, 12, 12, 12};
  constexpr Indices kEvenColumnStart = {0, 8, 16, 24, 0, 8, 16, 24, 0, 8, 16, 24, 0, 8, 16, 24};

  std::array<std::array<Row, 2>, 4> sums;
  for (int i = 0; i < 4; ++i) std::memcpy(&sums[i], warp.At<float>(slot(4 + i)), sizeof(sums[i]));
  for (int r = 0; r < kDepthRegisters; ++r) {
    for (int element = 0; element < kPerRegister; ++element) {
      std::array<std::array<Row, 2>, 2> a;
      std::array<Row, 2> b;
      widen(8 + 2 * r, element, a[0]);
      widen(9 + 2 * r, element, a[1]);
      widen(8 + 2 * kDepthRegisters + r, element, b);
#pragma GCC unroll 4
      for (int t = 0; t < 4; ++t) {
        Row even;
        Row odd;
        Permute(even, b[0], b[1], kEvenColumnStart + t);
        Permute(odd, b[0], b[1], kEvenColumnStart + (t + 4));
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          Row row;
          Permute(row, a[i / 2][i % 2], a[i / 2][i % 2], kGroupStart + t);
          sums[i / 2 * 2][i % 2] += row * even;
          sums[i / 2 * 2 + 1][i % 2] += row * odd;
        }
      }
    }
  }
  for (int i = 0; i < 4; ++i) std::memcpy(warp.At<float>(slot(i)), &sums[i], sizeof(sums[i]));
  ++warp.block->counters[kMmaInstructions];
}

template <float (*kWiden)(uint32_t), int kPerRegister>
Handler PickMultiply(int depth_registers) {
  return depth_registers == 2 ? Vectorized<MultiplyTiles<kWiden, kPerRegister, 2>>()
                              : Vectorized<MultiplyTiles<kWiden, kPerRegister, 1>>();
}

Handler PickMultiply(Decoder& d, Type input, Type result, int depth_registers) {
  if (input.is_integer()) {
    d.Require(input.bytes == 1 && result == kS32);
    return input.is_signed() ? PickMultiply<SignedByteToFloat, 4>(depth_registers)
                             : PickMultiply<UnsignedByteToFloat, 4>(depth_registers);
  }
  d.Require(!input.packed && (result == kF32 || (result == input && input.kind == Type::kHalf)));
  if (input.kind == Type::kHalf) return PickMultiply<HalfToFloat, 2>(depth_registers);
  if (input.kind == Type::kBfloat) return PickMultiply<BfloatToFloat, 2>(depth_registers);
  d.Require(input.kind == Type::kTf32);
  return PickMultiply<Tf32ToFloat, 1>(depth_registers);
}

// A float holds the products of a tile of bytes exactly, but not their running total.
void WriteIntegerSums(Decoder& d, const std::array<Value, 4>& products) {
  const bool saturate = d.Take("satfinite");
  std::array<Value, 4> sums;
  for (int i = 0; i < 4; ++i) {
    sums[i] = d.Fast(
        [](float product, int32_t addend, uint32_t clamps) {
          const int64_t sum = int64_t{static_cast<int32_t>(product)} + addend;
          return static_cast<int32_t>(clamps != 0 ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum);
        },
        products[i], d.Read(d.List(3, 4)[i], kS32), d.Constant(saturate ? 1 : 0));
  }
  for (int i = 0; i < 4; ++i) d.Write(d.List(0, 4)[i], kS32, sums[i]);
}

void DecodeMultiply(Decoder& d) {
  const int depth = 4 << d.RequireOneOf({"m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32"});
  const Type result = d.TakeType();
  const Type input = d.TakeType();
  d.Require(d.Take("row") && d.Take("col") && d.TakeType() == input && d.TakeType() == result);
  const int depth_registers = depth * input.bytes / 16;
  d.Require(depth_registers == 1 || depth_registers == 2);
  const Handler multiply = PickMultiply(d, input, result, depth_registers);
  d.RequireTarget(input.kind == Type::kHalf && depth == 8 ? 75 : 80);
  ConvergeWholeWarp(d);

  std::array<Value, 4> sums;
  std::vector<Value> inputs;
  for (int i = 0; i < 4; ++i) {
    if (result.kind == Type::kHalf) {
      inputs.push_back(Widen(d, d.Read(d.List(3, 2)[i / 2], kU32), {Type::kHalf, 4, true}, i % 2, false));
    } else {
      inputs.push_back(result == kF32 ? d.Read(d.List(3, 4)[i], kF32) : d.Constant(0));
    }
    sums[i] = result == kF32 ? d.Destination(d.List(0, 4)[i], kF32) : d.Temporary(Width::k32);
  }
  for (const Operand& a : d.List(1, size_t{2} * depth_registers)) inputs.push_back(d.Read(a, kU32));
  for (const Operand& b : d.List(2, depth_registers)) inputs.push_back(d.Read(b, kU32));
  d.Emit(multiply, sums, inputs);

  if (result == kS32) {
    WriteIntegerSums(d, sums);
  } else if (result == kF32) {
    for (int i = 0; i < 4; ++i) d.Write(d.List(0, 4)[i], kF32, sums[i]);
  } else {
    const auto narrow = [&](int i) { return Narrow(d, sums[i], result, kNearestEven, false); };
    for (int i = 0; i < 2; ++i) d.Write(d.List(0, 2)[i], kU32, PackPair(d, narrow(2 * i), narrow(2 * i + 1), 16));
  }
}

// A register holds an 8x8 matrix of 16-bit elements in row-major order.
using Matrix = std::array<uint16_t, 64>;

void Transpose(Warp& warp, const Step& step) {
  const Matrix source = *warp.At<Matrix>(step.slots[1]);
  Matrix& target = *warp.At<Matrix>(step.slots[0]);
  for (int row = 0; row < 8; ++row) {
    for (int column = 0; column < 8; ++column) target[row * 8 + column] = source[column * 8 + row];
  }
}

Value EmitTranspose(Decoder& d, Value matrix) { return d.Compute(Vectorized<Transpose>(), Width::k32, {matrix}); }

// Lane 8 m + r gave the address of row r of matrix m, and `immediate` is the number of matrices.
template <bool kLoads>
void CopyRows(Warp& warp, const Step& step) {
  constexpr size_t kRowBytes = 16;
  char* const* rows = warp.block->addresses[0].host.data();
  for (size_t m = 0; m < step.immediate; ++m) {
    char* const matrix = warp.At<char>(step.slots[m]);
    for (size_t r = 0; r < 8; ++r, ++rows)
      std::memcpy(kLoads ? matrix + r * kRowBytes : *rows, kLoads ? *rows : matrix + r * kRowBytes, kRowBytes);
  }
}

template <bool kLoads>
void DecodeMatrixCopy(Decoder& d) {
  d.RequireTarget(kLoads ? 75 : 90);
  d.Require(d.Take("m8n8") && d.Take("b16"));
  const size_t count = size_t{1} << d.RequireOneOf({"x1", "x2", "x4"});
  const bool transposed = d.Take("trans");
  ConvergeWholeWarp(d);
  const Address address = ReadAddress(d, d.operand(kLoads ? 1 : 0), d.TakeSpace());
  // sm_75 wants a valid address even from the lanes that it does not use.
  if (count < 4 && d.kernel().target < 80) EmitResolve(d, address, 16, {.reads = true});
  if (count < 4) d.SetGuard(d.Constant((1U << (8 * count)) - 1, Width::kPredicate), false);
  const Access access = EmitResolve(d, address, 16, {.reads = kLoads, .writes = !kLoads});
  EmitWatch(d, 16, access, kLoads ? RaceDetector::Access::kRead : RaceDetector::Access::kWrite);
  d.ClearGuard();

  const std::span<const Operand> items = d.List(kLoads ? 0 : 1, count);
  std::vector<Value> matrices;
  for (const Operand& item : items) {
    matrices.push_back(kLoads ? d.Destination(item, kU32) : d.Read(item, kU32));
    if (transposed) matrices.back() = kLoads ? d.Temporary(Width::k32) : EmitTranspose(d, matrices.back());
  }
  const std::span<const Value> none;
  d.Emit(CopyRows<kLoads>, kLoads ? matrices : none, kLoads ? none : matrices).immediate = count;
  for (size_t i = 0; kLoads && i < count; ++i)
    d.Write(items[i], kU32, transposed ? EmitTranspose(d, matrices[i]) : matrices[i]);
}

void DecodeMatrixTranspose(Decoder& d) {
  d.RequireTarget(75);
  d.Require(d.Take("m8n8") && d.Take("trans") && d.Take("b16"));
  ConvergeWholeWarp(d);
  d.Write(0, kU32, EmitTranspose(d, d.Read(1, kU32)));
}

}  // namespace

void AddMatrixOpcodes(Opcodes& opcodes) {
  opcodes.insert({{"mma", DecodeMultiply},
                  {"ldmatrix", DecodeMatrixCopy<true>},
                  {"stmatrix", DecodeMatrixCopy<false>},
                  {"movmatrix", DecodeMatrixTranspose}});
}

}  // namespace mydev::sim
