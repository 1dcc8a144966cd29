// Writing a tile of the GEMM. The sums pass through shared memory, half at a time. That makes the stores coalesced
// whatever the main loop's layout, and the epilogue a short loop instead of a copy for each register.
#pragma once

#include "csrc/cuda/gemm/gemm_epilogue.cuh"
#include "csrc/cuda/gemm/mma.cuh"

namespace mydev::device {

template <class Loop>
static constexpr int kStagingPitch = Loop::kColumns + kStagingPadding;

// Staged row i of a half is this row of the tile.
MYDEV_INLINE int staged_row(int half, int i) { return i / 16 * 32 + 16 * half + i % 16; }

template <class Loop, class Write>
MYDEV_INLINE void for_each_half(const Loop& loop, typename Loop::Sum* staging, Write write) {
#pragma unroll 1
  for (int half = 0; half < 2; ++half) {
    // Registers cannot be indexed at run time.
    half == 0 ? loop.stage(0, staging, kStagingPitch<Loop>) : loop.stage(1, staging, kStagingPitch<Loop>);
    __syncthreads();
    write(half);
    __syncthreads();
  }
}

template <class Loop>
MYDEV_INLINE void write_any(const Loop& loop, const GemmParams& params, const BlockWork& work,
                            typename Loop::Sum* staging) {
  constexpr int kLanes = Loop::kColumns / kOutputRun;
  // Without vector stores, a thread's columns are spread out so that each store of a warp is contiguous.
  const bool aligned = params.epilogue.aligned;
  const int column = threadIdx.x % kLanes * (aligned ? kOutputRun : 1);
  const int step = aligned ? 1 : kLanes;
  OutputWriter<typename Loop::Element, kOutputRun> writer(params, work.output_batch, work.first_column + column, step);
  for_each_half(loop, staging, [&](int half) {
#pragma unroll 1
    for (int staged = threadIdx.x / kLanes; staged < Loop::kRows / 2; staged += kGemmThreads / kLanes) {
      const int row = work.first_row + staged_row(half, staged);
      if (row >= work.row_end) break;
      const Run<typename Loop::Sum> sums{staging + staged * kStagingPitch<Loop> + column, kOutputRun};
      writer.write(row, fetch_run<kOutputRun>(sums, kLanes, aligned));
    }
  });
}

// Predicated. As a branch, it would keep each row's loads from being issued before the last row's store.
MYDEV_INLINE void store_words_if(bool condition, void* target, const Vector<uint32_t, 4>& words) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(uint32_t{condition}),
      "l"(__cvta_generic_to_global(target)), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
      : "memory");
}

// The common forms of epilogue: unrolled, and 16 bytes to a store.
template <bool kAddsToRows, class Loop>
MYDEV_INLINE void write_plain(const Loop& loop, const GemmParams& params, const BlockWork& work, float* staging) {
  using Out = typename Loop::Element;
  constexpr int kWidth = kVectorWidth<Out>;
  constexpr int kLanes = Loop::kColumns / kWidth;
  constexpr int kSpacing = kGemmThreads / kLanes;
  constexpr int kCount = Loop::kRows / 2 / kSpacing;
  const Epilogue& epilogue = params.epilogue;
  const float alpha = *reinterpret_cast<const float*>(epilogue.alpha);
  const float beta = *reinterpret_cast<const float*>(epilogue.beta);
  const int line = threadIdx.x / kLanes;
  const int first_row = work.first_row + line;
  const int column = work.first_column + threadIdx.x % kLanes * kWidth;
  const int rows = column < params.columns ? work.row_end - first_row : 0;
  const int row_stride = epilogue.rows.strides[0];
  Out* const out = static_cast<Out*>(epilogue.out) + work.output_batch * epilogue.batch_stride +
                   int64_t{first_row} * row_stride + axis_offset(epilogue.columns, column);
  const Out* const addend = static_cast<const Out*>(epilogue.addend) +
                            work.output_batch * epilogue.addend_batch_stride + first_row * epilogue.addend_row_stride +
                            column * epilogue.addend_column_stride;
  // Eight floats take two loads. If every other four lanes start with the second, each load meets all banks.
  const int swap = kWidth == 8 ? threadIdx.x & 4 : 0;
  const float* const sums[2] = {
      opaque_shared(staging + line * kStagingPitch<Loop> + threadIdx.x % kLanes * kWidth + swap),
      opaque_shared(staging + line * kStagingPitch<Loop> + threadIdx.x % kLanes * kWidth + 4 - swap)};
  // Minus zero leaves every sum as it is.
  float added[kWidth];
#pragma unroll
  for (int i = 0; i < kWidth; ++i) {
    const bool adds = !kAddsToRows && epilogue.addend != nullptr && rows > 0;
    added[i] = adds ? beta * load(addend + (i ^ swap) * epilogue.addend_column_stride) : -0.f;
  }
  for_each_half(loop, staging, [&](int half) {
    Out* const half_out = opaque_global(out + int64_t{16 * half} * row_stride);
    const auto exists = [&](int i) { return staged_row(0, i * kSpacing) < rows - 16 * half; };
    // The addend may be the output, so its loads would not be moved ahead of the stores.
    constexpr int kBatch = kAddsToRows ? 16 / kWidth : kCount;
#pragma unroll 1
    for (int first = 0; first < kCount; first += kBatch) {
      Vector<Out, kWidth> fetched[kBatch] = {};
#pragma unroll
      for (int i = 0; kAddsToRows && i < kBatch; ++i) {
        const Out* row = addend + staged_row(half, (first + i) * kSpacing) * epilogue.addend_row_stride;
        if (!exists(first + i)) continue;
        if (epilogue.addend_column_stride != 0) {
          fetched[i] = *reinterpret_cast<const Vector<Out, kWidth>*>(row);
        } else {
#pragma unroll
          for (int j = 0; j < kWidth; ++j) fetched[i][j] = *row;
        }
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        float values[kWidth];
#pragma unroll
        for (int j = 0; j < kWidth; j += 4) {
          const auto four = load_vector<float, 4>(sums[j / 4] + (first + i) * kSpacing * kStagingPitch<Loop>);
#pragma unroll
          for (int e = 0; e < 4; ++e) {
            if constexpr (kAddsToRows) {
              added[j + e] = beta * cast<float>(swap != 0 ? fetched[i][(j + e + 4) % kWidth] : fetched[i][j + e]);
            }
            values[j + e] = ::fmaf(four[e], alpha, added[j + e]);
          }
        }
        const auto word = [&](int j) {
          if constexpr (is_same<Out, float>) {
            return __float_as_uint(values[j]);
          } else {
            const uint32_t own = pack_pair<Out>(values[2 * j], values[2 * j + 1]);
            const uint32_t other = pack_pair<Out>(values[2 * j ^ 4], values[(2 * j ^ 4) + 1]);
            return swap != 0 ? other : own;
          }
        };
        store_words_if(exists(first + i), half_out + int64_t{staged_row(0, (first + i) * kSpacing)} * row_stride,
                       {{word(0), word(1), word(2), word(3)}});
      }
    }
  });
}

template <class Loop>
MYDEV_INLINE void write_tile(const Loop& loop, const GemmParams& params, const BlockWork& work,
                             typename Loop::Sum* staging) {
  if constexpr (is_same<typename Loop::Sum, float> && sizeof(typename Loop::Element) > 1) {
    if (params.epilogue.form == EpilogueForm::kPlain) return write_plain<false>(loop, params, work, staging);
    if (params.epilogue.form == EpilogueForm::kAddsToRows) return write_plain<true>(loop, params, work, staging);
  }
  write_any(loop, params, work, staging);
}

}  // namespace mydev::device
