// Loops over a decoder of gguf_formats.h. Activations are rounded to integers, with a scale for each group.
#pragma once

#include <cstdint>
#include <type_traits>

#include "csrc/host/gemm/kernels.h"
#include "csrc/host/instruction_set.h"
#include "csrc/host/quant/gemv_loops.h"
#include "csrc/host/quant/gguf_formats.h"
#include "csrc/host/quant/kernels.h"
#include "csrc/host/quant/quant_ops.h"
#include "csrc/host/simd.h"

namespace mydev::host {

template <class V, class Format>
struct IntegerLoops {
  // Two products of whole bytes overflow 16 bits, so 8-bit weights are widened, and meet 16-bit activations.
  static constexpr bool kWide = Format::kBits == 8;
  using Integer = std::conditional_t<kWide, int16_t, int8_t>;
  static constexpr int64_t kGroupSize = Format::kGroupSize;
  static constexpr int64_t kGroupWords = kGroupSize * sizeof(Integer) / 4;
  static constexpr int64_t kChunkWords = kChunk * sizeof(Integer) / 4;
  static constexpr int64_t kChunkGroups = kChunk / kGroupSize;
  // The micro-kernel sums half a group in 16 bits. That may wrap on the way, but with centred weights the result fits.
  static constexpr int kCentre = kWide ? 0 : 1 << (Format::kBits - 1);
  static_assert(kCentre * 127 * kGroupSize / 2 < 1 << 15 && (Format::kHasOffsets || Format::kZero == kCentre));

  // Calls `body` with each step's number, its first group counted from `first_group`, and how many groups it has.
  // That is a constant, but for the last step.
  template <class Body>
  MYDEV_INLINE static void ForEachStep(int64_t first_group, int64_t groups, Body body) {
    int64_t step = first_group / kStepGroups;
    int64_t group = 0;
    for (; group + kStepGroups <= groups; group += kStepGroups) body(step++, group, kStepGroups);
    if (group < groups) body(step, group, static_cast<int>(groups - group));
  }

  static void Decode(const PackedWeights& weights, int64_t row, int64_t begin, int64_t count, float* out) {
    const auto decode = [&](int64_t number, int64_t first, int groups) __attribute__((always_inline)) {
      const Format format(weights.data + row * weights.row_bytes, number);
      const StepScales step = format.Scales(groups);
      for (int chunk = 0; chunk * kChunkGroups < groups; ++chunk) {
        const U8x32 integers = format.Integers(chunk) - Format::kZero;
        MYDEV_UNROLL for (int i = 0; i < kChunk; i += 8) {
          const int group = chunk * kChunkGroups + i / kGroupSize;
          const F32x8 scaled = V::FromInt8(reinterpret_cast<const uint8_t*>(&integers) + i) * step.scales[group];
          WriteTo(out + first * kGroupSize + int64_t{chunk} * kChunk + i,
                  Format::kHasOffsets ? scaled + step.offsets[group] : scaled);
        }
      }
    };
    ForEachStep(begin / kGroupSize, count / kGroupSize, decode);
  }

  // Its inner loops are for the compiler to vectorise.
  static void Quantize(const float* x, int64_t groups, const Activations& out) {
    constexpr float kLargest = kWide ? 32767 : 127;
    constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
    for (int64_t group = 0; group < groups; ++group, x += kGroupSize) {
      int32_t largest_bits = 0;  // As integers, NaNs are the largest of all.
      for (int i = 0; i < kGroupSize; ++i) {
        const int32_t bits = ReadAs<int32_t>(x + i) & 0x7fffffff;
        largest_bits = bits > largest_bits ? bits : largest_bits;
      }
      const auto largest = __builtin_bit_cast(float, largest_bits);
      const float inverse = largest > 0x1p-112F ? kLargest / largest : 0;
      Integer integers[kGroupSize];
      for (int i = 0; i < kGroupSize; ++i) {
        integers[i] = static_cast<Integer>(__builtin_bit_cast(int32_t, x[i] * inverse + kRounder));
      }
      __builtin_memcpy(out.words + group * kGroupWords, integers, sizeof(integers));
      out.scales[group] = largest_bits < 0x7f800000 ? largest / kLargest : __builtin_nanf("");
      if constexpr (!kWide) {
        I32x8 words = {};
        __builtin_memcpy(&words, integers, sizeof(integers));
        auto pairs = reinterpret_cast<U16x16>(V::MultiplyInt8(I32x8{} + 0x01010101, words));
        auto half = __builtin_shufflevector(pairs, pairs, 0, 1, 2, 3, 4, 5, 6, 7) +
                    __builtin_shufflevector(pairs, pairs, 8, 9, 10, 11, 12, 13, 14, 15);
        half += __builtin_shufflevector(half, half, 4, 5, 6, 7, 0, 1, 2, 3);
        half += __builtin_shufflevector(half, half, 2, 3, 0, 1, 6, 7, 4, 5);
        out.sums[group] = out.scales[group] * static_cast<int16_t>(half[0] + half[1]);
        out.starts[group] = __builtin_bit_cast(VectorOf<int32_t, 4>::Type, -half * uint16_t{kCentre})[0];
      }
    }
    for (int64_t group = groups; group % kStepGroups != 0; ++group) out.scales[group] = out.sums[group] = 0;
  }

  // Each lane gets four products of a chunk.
  MYDEV_INLINE static I32x8 DotChunk(U8x32 integers, const float* words) {
    if constexpr (kWide) {
      return V::MultiplyInt16(V::WidenHalf(integers, 0), ReadAs<I32x8>(words)) +
             V::MultiplyInt16(V::WidenHalf(integers, 1), ReadAs<I32x8>(words + 8));
    }
    return V::MultiplyInt16(V::MultiplyInt8(reinterpret_cast<I32x8>(integers), ReadAs<I32x8>(words)),
                            I32x8{} + 0x10001);
  }

  // The scale of each lane of DotChunk().
  MYDEV_INLINE static F32x8 ChunkScale(const float* step_scales, int64_t chunk) {
    const F32x8 first = step_scales[chunk * kChunkGroups] - F32x8{};
    if constexpr (kChunkGroups == 1) return first;
    const F32x8 second = V::Settled(step_scales[chunk * kChunkGroups + 1] - F32x8{});
    return __builtin_shufflevector(V::Settled(first), second, 0, 1, 2, 3, 12, 13, 14, 15);
  }

  // The GEMV. A single row meets two columns at once, one from each half of the range, so that they share its loads.
  template <int kRows>
  static void Run(const QuantGemv& gemv) {
    constexpr int kColumns = kRows == 1 ? 2 : 1;
    constexpr int kChains = 4 / (kRows * kColumns);
    const PackedWeights weights = *gemv.weights;
    const Activations x = gemv.x;
    const int64_t gap = (gemv.end - gemv.begin) / 2 * (kColumns - 1);
    for (int64_t column = gemv.begin; column + gap < gemv.end; ++column) {
      const auto row_of = [&](int c) { return weights.data + (column + c * gap) * weights.row_bytes; };
      F32x8 sums[kColumns][kRows][kChains];
      MYDEV_UNROLL for (int i = 0; i < 4; ++i) sums[i / kChains / kRows][i / kChains % kRows][i % kChains] = F32x8{};
      const auto add_step = [&](int64_t step, int64_t first, int groups) __attribute__((always_inline)) {
        float scales[kColumns][kRows][kStepGroups];
        MYDEV_UNROLL for (int c = 0; c < kColumns; ++c) {
          const uint8_t* ahead = row_of(c) + step * Format::kStepBytes + kWeightPrefetchBytes;
          MYDEV_UNROLL for (int64_t i = 0; i < Format::kStepBytes; i += kCacheLine) PrefetchToL1(ahead + i);
          const StepScales own = Format(row_of(c), step).Scales(groups);
          const F32x8 offsets = Format::kHasOffsets ? own.offsets : own.scales * float{-Format::kZero};
          MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
            WriteTo(scales[c][r], own.scales * ReadAs<F32x8>(x.At(r, first).scales));
            if constexpr (!kWide) sums[c][r][kChains - 1] += offsets * ReadAs<F32x8>(x.At(r, first).sums);
          }
        }
        asm("" : "+m"(scales));  // A broadcast from memory is free, and one from a register is not.
        MYDEV_UNROLL for (int chunk = 0; chunk < kStepGroups / kChunkGroups; ++chunk) {
          if (chunk * kChunkGroups >= groups) break;
          MYDEV_UNROLL for (int c = 0; c < kColumns; ++c) {
            const U8x32 integers = Format(row_of(c), step).Integers(chunk);
            MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
              const I32x8 dot = DotChunk(integers, x.At(r).words + first * kGroupWords + chunk * kChunkWords);
              F32x8& sum = sums[c][r][chunk % kChains];
              sum = V::Settled(sum + __builtin_convertvector(dot, F32x8) * ChunkScale(scales[c][r], chunk));
            }
          }
        }
      };
      ForEachStep(0, weights.depth / kGroupSize, add_step);
      MYDEV_UNROLL for (int c = 0; c < kColumns; ++c) {
        const int64_t at = column + c * gap;
        const float bias = gemv.bias != nullptr ? gemv.bias[at] : 0;
        MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
          MYDEV_UNROLL for (int chain = 1; chain < kChains; ++chain) sums[c][r][0] += sums[c][r][chain];
          gemv.out[r * weights.columns + at] = SumOf(sums[c][r][0]) + bias;
        }
      }
    }
  }

  static void Unpack(const uint8_t* row, int64_t first_group, int64_t count, const Unpacked& unpacked) {
    const Unpacked out = unpacked;
    const auto unpack = [&](int64_t number, int64_t first, int groups) __attribute__((always_inline)) {
      const Format format(row, number);
      const StepScales step = format.Scales(groups);
      WriteTo(out.scales + first, step.scales);
      if constexpr (Format::kHasOffsets) WriteTo(out.offsets + first, step.offsets + step.scales * float{kCentre});
      MYDEV_UNROLL for (int chunk = 0; chunk < kStepGroups / kChunkGroups; ++chunk) {
        if (chunk * kChunkGroups >= groups) break;
        const U8x32 integers = format.Integers(chunk);
        float* to = out.words + first * kGroupWords + chunk * kChunkWords;
        if constexpr (kWide) {
          WriteTo(to, V::WidenHalf(integers, 0));
          WriteTo(to + 8, V::WidenHalf(integers, 1));
        } else {
          WriteTo(to, integers);
        }
      }
    };
    ForEachStep(first_group, count, unpack);
  }

  // The integer sums of a group fill the registers, so the float sums live in memory.
  static void MicroKernel(const IntegerTile& tile) {
    using Words = Vec<V, int32_t>;
    using Sum = std::conditional_t<kWide, Words, typename VectorOf<uint16_t, 2 * V::kLanes>::Type>;
    constexpr int64_t kVectors = V::kTileVectors;
    constexpr int64_t kWidth = kVectors * V::kLanes;
    const Activations x = tile.x;
    const Unpacked panel = tile.panel;
    Vec<V> totals[kTileRows][kVectors];
    MYDEV_UNROLL for (int i = 0; i < kTileRows * kVectors; ++i) totals[i / kVectors][i % kVectors] = Vec<V>{};
    for (int64_t group = 0; group < tile.groups; ++group) {
      Sum sums[kTileRows][kVectors];
      MYDEV_UNROLL for (int64_t word = 0; word < kGroupWords; ++word) {
        const float* from = panel.words + (group * kGroupWords + word) * kWidth;
        Words b[kVectors];
        MYDEV_UNROLL for (int v = 0; v < kVectors; ++v) b[v] = V::Settled(ReadAs<Words>(from + v * V::kLanes));
        MYDEV_UNROLL for (int r = 0; r < kTileRows; ++r) {
          const Words a = Words{} + ReadAs<int32_t>(x.At(r).words + group * kGroupWords + word);
          MYDEV_UNROLL for (int v = 0; v < kVectors; ++v) {
            if (word == 0) sums[r][v] = kWide ? Sum{} : reinterpret_cast<Sum>(Words{} + x.At(r).starts[group]);
            const Words products = kWide ? V::MultiplyInt16(b[v], a) : V::MultiplyInt8(b[v], a);
            sums[r][v] = V::Settled(sums[r][v] + reinterpret_cast<Sum>(products));
          }
        }
      }
      asm volatile("" : "+m"(totals));
      MYDEV_UNROLL for (int r = 0; r < kTileRows; ++r) {
        MYDEV_UNROLL for (int v = 0; v < kVectors; ++v) {
          const int64_t at = group * kWidth + v * V::kLanes;
          auto sum = reinterpret_cast<Words>(sums[r][v]);
          if constexpr (!kWide) sum = V::MultiplyInt16(sum, Words{} + 0x10001);
          Vec<V> total = V::MultiplyAdd(__builtin_convertvector(sum, Vec<V>) * Load<V>(panel.scales + at),
                                        V::Broadcast(x.At(r).scales[group]), totals[r][v]);
          if constexpr (Format::kHasOffsets) {
            total = V::MultiplyAdd(Load<V>(panel.offsets + at), V::Broadcast(x.At(r).sums[group]), total);
          }
          totals[r][v] = total;
        }
      }
      asm volatile("" : "+m"(totals));
    }
    for (int r = 0; r < kTileRows; ++r) {
      float* c = tile.c + r * tile.c_stride;
      const float* addend = tile.accumulate ? c : tile.bias;
      ForEachChunk<V>(tile.columns, [&](auto chunk) {
        const Vec<V> total = totals[r][chunk.start / V::kLanes];
        chunk.Write(c, addend != nullptr ? total + chunk.Read(addend) : total);
      });
    }
  }
};

}  // namespace mydev::host
