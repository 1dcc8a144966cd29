// An instruction set made of GCC's vector extensions alone. It has the shape of AVX-512, and runs anywhere.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>

#include "csrc/host/arch/kernel_table.h"
#include "csrc/host/float16.h"
#include "csrc/host/quant/quant_ops.h"
#include "csrc/host/simd.h"
#include "test/cpp/host/round_to_float16.h"

namespace mydev::host {

struct Generic : PortableQuantOps {
  static constexpr int kLanes = 16;
  static constexpr int kTileVectors = 4;
  static constexpr int kRegisters = 32;

  using Vec = VectorOf<float, kLanes>::Type;
  using Bits = VectorOf<uint32_t, kLanes>::Type;
  using Mask = std::pair<int, int>;

  static Mask MaskOf(int first, int last) { return {first, last}; }
  static Vec Broadcast(float value) { return value - Vec{}; }
  static Vec Load(const float* from, Mask mask = {0, kLanes}) {
    Vec value = {};
    for (int lane = mask.first; lane < mask.second; ++lane) value[lane] = from[lane];
    return value;
  }
  static void Store(float* to, Vec value, Mask mask = {0, kLanes}) {
    for (int lane = mask.first; lane < mask.second; ++lane) to[lane] = value[lane];
  }
  static Vec MultiplyAdd(Vec a, Vec b, Vec c) { return a * b + c; }
  static Vec SquareRoot(Vec a) {
    for (int lane = 0; lane < kLanes; ++lane) a[lane] = std::sqrt(a[lane]);
    return a;
  }
  static Vec Greater(Vec a, Vec b) { return a > b ? a : b; }
  static Vec Lesser(Vec a, Vec b) { return a < b ? a : b; }
  static void KeepInRegister(Vec& /*value*/) {}

  static void StoreFloat16(void* to, Vec value) {
    for (int lane = 0; lane < kLanes; ++lane) static_cast<uint16_t*>(to)[lane] = RoundToFloat16(value[lane]);
  }
  static Vec LoadFloat16(const void* from) {
    Vec value = {};
    for (int lane = 0; lane < kLanes; ++lane) value[lane] = static_cast<float>(static_cast<const Float16*>(from)[lane]);
    return value;
  }
  static Vec LoadHighHalves(const void* from) {
    VectorOf<uint16_t, kLanes>::Type halves;
    std::memcpy(&halves, from, sizeof(halves));
    return reinterpret_cast<Vec>(__builtin_convertvector(halves, Bits) << 16);
  }
  static void StoreHighHalves(void* to, Vec value) {
    const auto halves = __builtin_convertvector(reinterpret_cast<Bits>(value) >> 16, VectorOf<uint16_t, kLanes>::Type);
    std::memcpy(to, &halves, sizeof(halves));
  }

  static float Sum(Vec value) {
    for (int lane = 1; lane < kLanes; ++lane) value[0] += value[lane];
    return value[0];
  }
  static float Largest(Vec value) {
    for (int lane = 1; lane < kLanes; ++lane) value[0] = std::max(float{value[0]}, float{value[lane]});
    return value[0];
  }
  static Vec EvenLanes(Vec low, Vec high) {
    return __builtin_shufflevector(low, high, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
  }
  static void TransposeSquare(Vec (&rows)[kLanes]) {
    for (int i = 0; i < kLanes; ++i) {
      for (int j = 0; j < i; ++j) {
        const float below = rows[i][j];
        rows[i][j] = rows[j][i];
        rows[j][i] = below;
      }
    }
  }
};

extern constinit const InstructionSet kGeneric = InstructionSetOf<Generic>();

}  // namespace mydev::host
