// The micro-kernels of products and convolutions, and their epilogue.
#pragma once

#include <cstdint>

#include "csrc/host/activations.h"
#include "csrc/host/epilogue.h"
#include "csrc/host/gemm/kernels.h"
#include "csrc/host/instruction_set.h"
#include "csrc/host/simd.h"

namespace mydev::host {

template <class V>
inline constexpr int kPanelWidth = V::kTileVectors * V::kLanes;

MYDEV_INLINE void Advance(Prefetcher& prefetcher, int lines) {
  for (; lines > 0 && prefetcher.rows > 0; --lines) {
    const char* row = static_cast<const char*>(prefetcher.row);
    PrefetchToL2(row + prefetcher.line * kCacheLine);
    if (++prefetcher.line == prefetcher.lines_per_row) {
      prefetcher.line = 0;
      prefetcher.row = row + prefetcher.row_bytes;
      --prefetcher.rows;
    }
  }
}

template <class V>
void FoldEpilogue(const Epilogue& epilogue, int64_t first, int64_t count, float* scale, float* shift) {
  ForEachChunk<V>(count, [&](auto chunk) {
    const auto read = [&](const float* from, float absent) {
      return from != nullptr ? chunk.Read(from + first) : V::Broadcast(absent);
    };
    Vec<V> factor = read(epilogue.gain, 1);
    if (epilogue.variance != nullptr) factor /= V::SquareRoot(read(epilogue.variance, 0) + epilogue.epsilon);
    chunk.Write(scale, factor);
    chunk.Write(shift,
                V::MultiplyAdd(read(epilogue.bias, 0) - read(epilogue.mean, 0), factor, read(epilogue.offset, 0)));
  });
}

// In place. These activations need more registers than a tile leaves, so they follow it in the first-level cache.
template <class V>
void Activate(Activation::Kind kind, float* c, int64_t stride, int64_t rows, int64_t columns) {
  const auto apply = [=](auto function) {
    for (float* row = c; row != c + rows * stride; row += stride) {
      ForEachChunk<V>(columns, [=](auto chunk) { chunk.Write(row, function(chunk.Read(row))); });
    }
  };
  if (kind == Activation::kSilu) apply([](Vec<V> x) { return Gated<V>(x, x); });
  if (kind == Activation::kHardswish) apply([](Vec<V> x) { return Hardswish<V>(x); });
  if (kind == Activation::kGelu) apply([](Vec<V> x) { return Gelu<V>(x); });
  if (kind == Activation::kTanhGelu) apply([](Vec<V> x) { return TanhGelu<V>(x); });
}

template <class V>
void ApplyEpilogue(const Epilogue& epilogue, float* c, int64_t stride, int64_t rows, int64_t first, int64_t count) {
  constexpr int64_t kPiece = 256;
  float scale[kPiece];
  float shift[kPiece];
  const Activation activation = epilogue.activation;
  for (int64_t column = first; column < first + count; column += kPiece) {
    const int64_t columns = Min(kPiece, first + count - column);
    FoldEpilogue<V>(epilogue, column, columns, scale, shift);
    for (int64_t place = column; place < rows * stride; place += stride) {
      ForEachChunk<V>(columns, [&](auto chunk) {
        Vec<V> x = V::MultiplyAdd(chunk.Read(c + place), chunk.Read(scale), chunk.Read(shift));
        if (epilogue.residual != nullptr) x += chunk.Read(epilogue.residual + place);
        chunk.Write(c + place,
                    activation.kind == Activation::kClamp ? Clamp<V>(x, activation.low, activation.high) : x);
      });
    }
    Activate<V>(activation.kind, c + column, stride, rows, columns);
  }
}

// A tile's sums, in registers. Unless it is whole, its last vector may be short.
template <class V, int kRows, int kVectors, bool kWhole>
class Sums {
 public:
  [[gnu::always_inline]] Sums(const Strip& strip, int64_t column) : strip_(strip), column_(column) {
    ForEach([](int /*r*/, int /*v*/, Vec<V>& sum) { sum = Vec<V>{}; });
    Prefetch(strip.c);
    if (strip.finish.residual != nullptr) Prefetch(strip.finish.residual);
  }

  // Each row of a has one number for all columns.
  [[gnu::always_inline]] void AddOuterProduct(const float* const (&a)[kRows], int64_t k, const float* b) {
    Vec<V> row[kVectors];
    MYDEV_UNROLL for (int v = 0; v < kVectors; ++v) {
      row[v] = Load<V>(b + v * V::kLanes);
      if (v * V::kLanes % kFloatsPerLine == 0) PrefetchToL1(b + 8 * kPanelWidth<V> + v * V::kLanes);
    }
    MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vec<V> scale = V::Broadcast(a[r][k]);
      MYDEV_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums_[r][v] = V::MultiplyAdd(scale, row[v], sums_[r][v]);
        V::KeepInRegister(sums_[r][v]);
      }
    }
  }

  // Each row of a has a number for each column.
  [[gnu::always_inline]] void AddProducts(const float* const* a, int64_t first, const float* b) {
    Vec<V> row[kVectors];
    MYDEV_UNROLL for (int v = 0; v < kVectors; ++v) row[v] = Load<V>(b + v * V::kLanes);
    ForEach([&](int r, int v, Vec<V>& sum) { sum = V::MultiplyAdd(Read(a[r] + first, v), row[v], sum); });
  }

  // For a row of taps. Neighbouring pixels share the inputs, so each is loaded once.
  template <int kTaps, int kStride>
  [[gnu::always_inline]] void AddWindows(const float* const* a, int64_t first, const float* b) {
    static_assert(kVectors == 1);
    Vec<V> weights[kTaps];
    MYDEV_UNROLL for (int tap = 0; tap < kTaps; ++tap) weights[tap] = Load<V>(b + tap * kPanelWidth<V>);
    MYDEV_UNROLL for (int x = 0; x < (kRows - 1) * kStride + kTaps; ++x) {
      Vec<V> input = Read(a[x] + first, 0);
      V::KeepInRegister(input);
      PrefetchToL1(a[x] + first + kFloatsPerLine);
      MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
        const int tap = x - r * kStride;
        if (tap < 0 || tap >= kTaps) continue;
        sums_[r][0] = V::MultiplyAdd(input, weights[tap], sums_[r][0]);
        V::KeepInRegister(sums_[r][0]);
      }
    }
  }

  [[gnu::always_inline]] void Write() {
    const Finish& finish = strip_.finish;
    if (strip_.accumulate) Add(strip_.c);
    if (finish.scale != nullptr) {
      ForEach([&](int /*r*/, int v, Vec<V>& sum) {
        sum = V::MultiplyAdd(sum, Read(finish.scale + column_, v), Read(finish.shift + column_, v));
      });
    } else if (finish.shift != nullptr) {
      ForEach([&](int /*r*/, int v, Vec<V>& sum) { sum += Read(finish.shift + column_, v); });
    }
    if (strip_.row_bias != nullptr) ForEach([&](int r, int /*v*/, Vec<V>& sum) { sum += strip_.row_bias[r]; });
    if (finish.residual != nullptr) Add(finish.residual);
    if (const Activation& clamp = finish.activation; clamp.kind == Activation::kClamp) {
      ForEach([&](int /*r*/, int /*v*/, Vec<V>& sum) { sum = Clamp<V>(sum, clamp.low, clamp.high); });
    }
    const int64_t last = LastLanes();
    const int64_t stride = strip_.c_stride;
    float* row = strip_.c + column_;
    ForEach([&](int r, int v, Vec<V>& sum) {
      if (r > 0 && v == 0) StepRow(row, stride);
      StoreFirst<V>(row + v * V::kLanes, sum, IsWhole(v) ? V::kLanes : last);
    });
  }

 private:
  static constexpr bool IsWhole(int v) { return kWhole || v + 1 < kVectors; }
  int64_t LastLanes() const { return strip_.columns - column_ - (kVectors - 1) * V::kLanes; }

  [[gnu::always_inline]] Vec<V> Read(const float* row, int v) const {
    return IsWhole(v) ? Load<V>(row + v * V::kLanes) : Load<V>(row + v * V::kLanes, last_);
  }

  // These take a matrix that is laid out like c.
  [[gnu::always_inline]] void Add(const float* matrix) {
    const float* row = matrix + column_;
    ForEach([&](int r, int v, Vec<V>& sum) {
      if (r > 0 && v == 0) StepRow(row, strip_.c_stride);
      sum += Read(row, v);
    });
  }
  [[gnu::always_inline]] void Prefetch(const float* matrix) const {
    const float* row = matrix + column_;
    MYDEV_UNROLL for (int r = 0; r < kRows; ++r, StepRow(row, strip_.c_stride)) {
      MYDEV_UNROLL for (int j = 0; j < kVectors * V::kLanes; j += kFloatsPerLine) PrefetchToL1(row + j);
    }
  }

  [[gnu::always_inline]] void ForEach(auto body) {
    MYDEV_UNROLL for (int r = 0; r < kRows; ++r) {
      MYDEV_UNROLL for (int v = 0; v < kVectors; ++v) body(r, v, sums_[r][v]);
    }
  }

  const Strip& strip_;
  const int64_t column_;
  const Lanes<V> last_{0, LastLanes()};
  Vec<V> sums_[kRows][kVectors];
};

// The tiles from column `begin` to `end`.
template <class V, bool kDepthwise, int kRows, int kVectors, bool kWhole>
[[gnu::flatten, gnu::noinline]] void MultiplyTiles(const Strip& strip, int64_t begin, int64_t end,
                                                   Prefetcher& prefetcher) {
  // The tiles share the prefetching of the next strip's rows: one alone would outrun memory. Each takes
  // ceil(kTileRows / tiles), from a table to save a division.
  constexpr int kRowsPerTile[kTileRows + 1] = {6, 6, 3, 2, 2, 2, 1};
  const int share = kRowsPerTile[Min((end - begin) / kPanelWidth<V>, kTileRows)];
  int fetched = begin == 0 ? 0 : kTileRows;
  for (int64_t column = begin; column < end; column += kPanelWidth<V>) {
    const int fetching = fetched < kTileRows ? share : 0;
    Sums<V, kRows, kVectors, kWhole> sums(strip, column);
    const float* b = strip.panels + column * strip.panel_depth;
    for (const float* const* rows = strip.a; rows != strip.a + strip.taps * kTileRows; rows += kTileRows) {
      if constexpr (kDepthwise) {
        sums.AddProducts(rows, strip.a_offset + column, b);
        b += kPanelWidth<V>;
      } else {
        const float* a[kRows];
        MYDEV_UNROLL for (int r = 0; r < kRows; ++r) a[r] = rows[r];
        int64_t k = strip.a_offset;
        const int64_t last = k + strip.depth;
        const char* next_a = static_cast<const char*>(strip.next_a) + fetched * strip.next_a_stride;
        for (; k + kPrefetchStep <= last; next_a += strip.next_a_step) {
          Advance(prefetcher, strip.lines_per_step);
          const char* row = next_a;
          for (int r = 0; r < fetching; ++r, StepRow(row, strip.next_a_stride)) PrefetchToL2(row);
          // Unrolled, this makes GCC spill a sum.
          for (const int64_t stop = k + kPrefetchStep; k != stop; ++k, b += kPanelWidth<V>) {
            sums.AddOuterProduct(a, k, b);
          }
        }
        for (; k < last; ++k, b += kPanelWidth<V>) sums.AddOuterProduct(a, k, b);
      }
    }
    sums.Write();
    fetched += fetching;
  }
}

template <class V, bool kDepthwise, int kRows, int kVectors = V::kTileVectors>
void MultiplyLastTile(const Strip& strip, int64_t column, Prefetcher& prefetcher) {
  if constexpr (kVectors > 1) {
    if (strip.columns - column <= (kVectors - 1) * V::kLanes) {
      return MultiplyLastTile<V, kDepthwise, kRows, kVectors - 1>(strip, column, prefetcher);
    }
  }
  MultiplyTiles<V, kDepthwise, kRows, kVectors, false>(strip, column, strip.columns, prefetcher);
}

template <class V, bool kDepthwise, int kRows = kTileRows>
void MultiplyStrip(const Strip& strip, Prefetcher& prefetcher) {
  if constexpr (kRows > 1) {
    if (strip.rows < kRows) return MultiplyStrip<V, kDepthwise, kRows - 1>(strip, prefetcher);
  }
  const int64_t whole = strip.columns / kPanelWidth<V> * kPanelWidth<V>;
  if (whole > 0) MultiplyTiles<V, kDepthwise, kRows, V::kTileVectors, true>(strip, 0, whole, prefetcher);
  if (whole < strip.columns) MultiplyLastTile<V, kDepthwise, kRows>(strip, whole, prefetcher);
  const Activation::Kind kind = strip.finish.activation.kind;
  if (kind > Activation::kClamp) Activate<V>(kind, strip.c, strip.c_stride, kRows, strip.columns);
}

template <class V, int kTaps, int kStride, int kRows, bool kWhole>
[[gnu::flatten, gnu::noinline]] void SlideTiles(const Strip& strip, int64_t begin, int64_t end) {
  for (int64_t column = begin; column < end; column += V::kLanes) {
    Sums<V, kRows, 1, kWhole> sums(strip, column);
    const int64_t lane = column & (kPanelWidth<V> - 1);
    const float* b = strip.panels + (column - lane) * strip.panel_depth + lane;
    const float* const* a = strip.a;
    for (int64_t i = 0; i < strip.taps; ++i, a += kMaxSlideSpan, b += kTaps * kPanelWidth<V>) {
      sums.template AddWindows<kTaps, kStride>(a, strip.a_offset + column, b);
    }
    sums.Write();
  }
}

template <class V, int kTaps, int kStride, int kRows = kMaxSlideRows>
void SlideStrip(const Strip& strip) {
  if constexpr (kRows > kMinSlideRows) {
    if (strip.rows < kRows) return SlideStrip<V, kTaps, kStride, kRows - 1>(strip);
  }
  const int64_t whole = strip.columns / V::kLanes * V::kLanes;
  SlideTiles<V, kTaps, kStride, kRows, true>(strip, 0, whole);
  if (whole < strip.columns) SlideTiles<V, kTaps, kStride, kRows, false>(strip, whole, strip.columns);
  const Activation::Kind kind = strip.finish.activation.kind;
  if (kind > Activation::kClamp) Activate<V>(kind, strip.c, strip.c_stride, kRows, strip.columns);
}

template <class V>
SlideKernel FindSlideKernel(int64_t taps, int64_t stride) {
  if (stride > 2) return nullptr;
  if (taps == 3) return stride == 1 ? SlideStrip<V, 3, 1> : SlideStrip<V, 3, 2>;
  if (taps == 5) return stride == 1 ? SlideStrip<V, 5, 1> : SlideStrip<V, 5, 2>;
  if (taps == 7) return stride == 1 ? SlideStrip<V, 7, 1> : SlideStrip<V, 7, 2>;
  return nullptr;
}

}  // namespace mydev::host
