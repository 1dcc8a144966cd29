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
  static constexpr int kPieces = kGroupSize / kPiece;
  static constexpr int64_t kPieceWords = kGroupWords / kPieces;
  static constexpr int kStepPairs = kStepGroups / 2;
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

  // Where a piece of a group starts, in words.
  MYDEV_INLINE static int64_t WordOf(int64_t group, int64_t piece = 0) {
    return (group & ~1) * kGroupWords + (2 * piece + (group & 1)) * kPieceWords;
  }

  static void Decode(const PackedWeights& weights, int64_t row, int64_t begin, int64_t count, float* out) {
    const auto decode = [&](int64_t number, int64_t first, int groups) __attribute__((always_inline)) {
      const Format format(weights.data + row * weights.row_bytes, number, groups);
      const StepScales step = format.Scales();
      for (int pair = 0; 2 * pair < groups; ++pair) {
        MYDEV_UNROLL for (int piece = 0; piece < kPieces; ++piece) {
          const U8x32 integers = format.Integers(pair, piece) - Format::kZero;
          MYDEV_UNROLL for (int64_t i = 0; i < 2 * kPiece; i += 8) {
            const int group = 2 * pair + i / kPiece;
            if (group == groups) break;
            const F32x8 scaled = V::FromInt8(reinterpret_cast<const uint8_t*>(&integers) + i) * step.scales[group];
            WriteTo(out + (first + group) * kGroupSize + piece * kPiece + i % kPiece,
                    Format::kHasOffsets ? scaled + step.offsets[group] : scaled);
          }
        }
      }
    };
    ForEachStep(begin / kGroupSize, count / kGroupSize, decode);
  }

  // The largest magnitude of each group of a step, as bits. Among those, NaNs are the largest of all.
  MYDEV_INLINE static I32x8 LargestBits(const float* x, int groups) {
    const auto larger = [](I32x8 a, I32x8 b) __attribute__((always_inline)) { return a > b ? a : b; };
    I32x8 largest[kStepGroups];
    MYDEV_UNROLL for (int group = 0; group < kStepGroups; ++group) {
      largest[group] = I32x8{};
      MYDEV_UNROLL for (int i = 0; i < kGroupSize; i += 8) {
        if (group < groups)
          largest[group] = larger(largest[group], ReadAs<I32x8>(x + group * kGroupSize + i) & 0x7fffffff);
      }
    }
    const auto quad = [&](int i) __attribute__((always_inline)) {
      return FoldLanes(FoldPairs(largest[i], largest[i + 1], larger), FoldPairs(largest[i + 2], largest[i + 3], larger),
                       larger);
    };
    const I32x8 low = quad(0), high = quad(4);
    return larger(__builtin_shufflevector(low, high, 0, 1, 2, 3, 12, 13, 14, 15),
                  __builtin_shufflevector(low, high, 4, 5, 6, 7, 8, 9, 10, 11));
  }

  static void Quantize(const float* x, int64_t count, const Activations& activations) {
    constexpr float kLargest = kWide ? 32767 : 127;
    constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
    const Activations out = activations;
    const auto quantize = [&](int64_t /*step*/, int64_t first, int groups) __attribute__((always_inline)) {
      const float* from = x + first * kGroupSize;
      const I32x8 bits = LargestBits(from, groups);
      const auto largest = reinterpret_cast<F32x8>(bits);
      const F32x8 scales = bits < 0x7f800000 ? largest / kLargest : __builtin_nanf("");
      const F32x8 inverses = largest > 0x1p-112F ? kLargest / largest : 0;
      WriteTo(out.scales + first, scales);
      for (int group = 0; group < groups; ++group) {
        MYDEV_UNROLL for (int piece = 0; piece < kPieces; ++piece, from += kPiece) {
          const auto low = reinterpret_cast<U16x16>(ReadAs<F32x8>(from) * inverses[group] + kRounder);
          const auto high = reinterpret_cast<U16x16>(ReadAs<F32x8>(from + 8) * inverses[group] + kRounder);
          const U16x16 integers =
              __builtin_shufflevector(low, high, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
          WriteTo(out.words + WordOf(first + group, piece),
                  __builtin_convertvector(integers, typename VectorOf<Integer, kPiece>::Type));
        }
      }
      if (groups % 2 != 0) {
        MYDEV_UNROLL for (int piece = 0; piece < kPieces; ++piece) {
          WriteTo(out.words + WordOf(first + groups, piece), typename VectorOf<Integer, kPiece>::Type{});
        }
      }
    };
    ForEachStep(0, count, quantize);
    if constexpr (!kWide) {
      const auto sum = [&](int64_t /*step*/, int64_t first, int groups) __attribute__((always_inline)) {
        const auto ones = [](int, int, int) __attribute__((always_inline)) { return U8x32{} + 1; };
        PairSums pairs[1];
        MultiplyPairs(ones, out.words + first * kGroupWords, groups, pairs);
        const I32x8 halves = InGroupOrder(FoldLanes(Folded(pairs[0], 0), Folded(pairs[0], 2), kAddInt16));
        WriteTo(out.sums + first, __builtin_convertvector(Widened(halves), F32x8) * ReadAs<F32x8>(out.scales + first));
        WriteTo(out.starts + first, -reinterpret_cast<U16x16>(halves) * uint16_t{kCentre});
      };
      ForEachStep(0, count, sum);
    }
  }

  // For each pair of a step, 16-bit sums of products: those of its first group in the low half.
  using PairSums = I32x8[kStepPairs];

  template <int kColumns>
  MYDEV_INLINE static void MultiplyPairs(auto integers, const float* words, int groups, PairSums (&sums)[kColumns]) {
    MYDEV_UNROLL for (int i = 0; i < kColumns * kStepPairs; ++i) sums[i / kStepPairs][i % kStepPairs] = I32x8{};
    MYDEV_UNROLL for (int pair = 0; pair < kStepPairs; ++pair) {
      if (2 * pair >= groups) break;
      I32x8 x[kPieces];
      MYDEV_UNROLL for (int i = 0; i < kPieces; ++i) x[i] = V::Settled(ReadAs<I32x8>(words + WordOf(2 * pair, i)));
      MYDEV_UNROLL for (int c = 0; c < kColumns; ++c) {
        MYDEV_UNROLL for (int i = 0; i < kPieces; ++i) {
          sums[c][pair] =
              kAddInt16(sums[c][pair], V::MultiplyInt8(reinterpret_cast<I32x8>(integers(c, pair, i)), x[i]));
        }
        sums[c][pair] = V::Settled(sums[c][pair]);
      }
    }
  }

  MYDEV_INLINE static I32x8 Folded(const PairSums& sums, int pair) {
    return FoldPairs(sums[pair], sums[pair + 1], kAddInt16);
  }
  MYDEV_INLINE static I32x8 Widened(I32x8 halves) { return V::MultiplyInt16(halves, I32x8{} + 0x10001); }
  MYDEV_INLINE static I32x8 InGroupOrder(I32x8 folded) {
    return __builtin_shufflevector(folded, folded, 0, 4, 1, 5, 2, 6, 3, 7);
  }

  // A lane for each group. The sums stay in 16 bits for as long as they fit.
  MYDEV_INLINE static F32x8 GroupSums(const PairSums& sums) {
    constexpr int kLargest = ((1 << Format::kBits) - 1) * 127 * kGroupSize;
    static_assert(kLargest / 4 < 1 << 15);
    const I32x8 low = Folded(sums, 0), high = Folded(sums, 2);
    const I32x8 folded = kLargest / 2 < 1 << 15 ? Widened(FoldLanes(low, high, kAddInt16))
                                                : FoldLanes(Widened(low), Widened(high), kAddInt32);
    return __builtin_convertvector(InGroupOrder(folded), F32x8);
  }

  // Adds a step's products to the sums. `format` gives the decoder of each column.
  template <int kRows>
  MYDEV_INLINE static void AddStep(auto format, const Activations& x, int groups, F32x8 (&sums)[kRows][2]) {
    const auto integers = [&](int c, int pair, int piece)
                              __attribute__((always_inline)) { return format(c).Integers(pair, piece); };
    MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
      PairSums pairs[2];
      MultiplyPairs(integers, x.At(r).words, groups, pairs);
      const auto x_sums = ReadAs<F32x8>(x.At(r).sums);
      MYDEV_UNROLL for (int c = 0; c < 2; ++c) {
        const StepScales own = format(c).Scales();
        const F32x8 dots = GroupSums(pairs[c]) * ReadAs<F32x8>(x.At(r).scales);
        sums[r][c] += Format::kHasOffsets ? own.scales * dots + own.offsets * x_sums
                                          : own.scales * (dots - float{Format::kZero} * x_sums);
      }
    }
  }

  // The same where products have 32 bits, and so are scaled unfolded.
  template <int kRows>
  MYDEV_INLINE static void AddWideStep(auto format, const Activations& x, int groups, F32x8 (&sums)[kRows][2]) {
    float scales[kRows][2][kStepGroups];
    MYDEV_UNROLL for (int c = 0; c < 2; ++c) {
      const F32x8 own = format(c).Scales().scales;
      MYDEV_UNROLL for (int r = 0; r < kRows; ++r) WriteTo(scales[r][c], own * ReadAs<F32x8>(x.At(r).scales));
    }
    asm("" : "+m"(scales));  // A broadcast from memory is free, and one from a register is not.
    MYDEV_UNROLL for (int group = 0; group < kStepGroups; ++group) {
      if (group >= groups) break;
      I32x8 wide[2][2];
      MYDEV_UNROLL for (int i = 0; i < 4; ++i) wide[i / 2][i % 2] =
          V::WidenInt8(format(i / 2).Body(group) + i % 2 * kPiece);
      MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
        const I32x8 low = V::Settled(ReadAs<I32x8>(x.At(r).words + WordOf(group, 0)));
        const I32x8 high = V::Settled(ReadAs<I32x8>(x.At(r).words + WordOf(group, 1)));
        MYDEV_UNROLL for (int c = 0; c < 2; ++c) {
          const I32x8 dot = V::MultiplyInt16(wide[c][0], low) + V::MultiplyInt16(wide[c][1], high);
          sums[r][c] = V::Settled(sums[r][c] + __builtin_convertvector(dot, F32x8) * scales[r][c][group]);
        }
      }
    }
  }

  // The GEMV.
  template <int kRows>
  static void Run(const QuantGemv& gemv) {
    const PackedWeights weights = *gemv.weights;
    const Activations x = gemv.x;
    ForEachTwoColumns<kRows>(
        gemv, [&](const int64_t (&columns)[2], F32x8(&sums)[kRows][2]) __attribute__((always_inline)) {
          const uint8_t* rows[] = {weights.data + columns[0] * weights.row_bytes,
                                   weights.data + columns[1] * weights.row_bytes};
          const auto add_step = [&](int64_t step, int64_t first, int groups) __attribute__((always_inline)) {
            MYDEV_UNROLL for (int64_t i = 0; i < Format::kStepBytes; i += kCacheLine) {
              if (i * kStepGroups >= groups * Format::kStepBytes) break;
              MYDEV_UNROLL for (const uint8_t* row : rows)
                  PrefetchToL1(row + step * Format::kStepBytes + kWeightPrefetchBytes + i);
            }
            const auto format = [&](int c) __attribute__((always_inline)) { return Format(rows[c], step, groups); };
            if constexpr (kWide) {
              AddWideStep(format, x.At(0, first, first * kGroupWords), groups, sums);
            } else {
              AddStep(format, x.At(0, first, first * kGroupWords), groups, sums);
            }
          };
          ForEachStep(0, weights.depth / kGroupSize, add_step);
        });
  }

  static void Unpack(const uint8_t* row, int64_t first_group, int64_t count, const Unpacked& unpacked) {
    const Unpacked out = unpacked;
    const auto unpack = [&](int64_t number, int64_t first, int groups) __attribute__((always_inline)) {
      const Format format(row, number, groups);
      const StepScales step = format.Scales();
      WriteTo(out.scales + first, step.scales);
      if constexpr (Format::kHasOffsets) WriteTo(out.offsets + first, step.offsets + step.scales * float{kCentre});
      MYDEV_UNROLL for (int pair = 0; pair < kStepPairs; ++pair) {
        if (2 * pair >= groups) break;
        MYDEV_UNROLL for (int piece = 0; piece < kPieces; ++piece) {
          float* to = out.words + first * kGroupWords + WordOf(2 * pair, piece);
          if constexpr (kWide) {
            WriteTo(to, V::WidenInt8(format.Body(2 * pair) + piece * kPiece));
            WriteTo(to + kPieceWords, V::WidenInt8(format.Body(2 * pair + 1) + piece * kPiece));
          } else {
            WriteTo(to, format.Integers(pair, piece));
          }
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
      // Left to itself, the compiler works out each load's address anew.
      const float* rows[kTileRows];
      MYDEV_UNROLL for (int r = 0; r < kTileRows; ++r) rows[r] = Opaque(x.At(r).words + WordOf(group));
      const float* const columns = Opaque(panel.words + WordOf(group) * kWidth);
      Sum sums[kTileRows][kVectors];
      MYDEV_UNROLL for (int64_t word = 0; word < kGroupWords; ++word) {
        const int64_t at = WordOf(0, word / kPieceWords) + word % kPieceWords;
        const float* from = columns + at * kWidth;
        Words b[kVectors];
        MYDEV_UNROLL for (int v = 0; v < kVectors; ++v) b[v] = V::Settled(ReadAs<Words>(from + v * V::kLanes));
        MYDEV_UNROLL for (int r = 0; r < kTileRows; ++r) {
          const Words a = Words{} + ReadAs<int32_t>(rows[r] + at);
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
