// The GEMV over packed weights. Blocks have odd sizes and scattered fields, so a warp copies a stretch of each line to
// shared memory in aligned 16-byte pieces, and decodes it there.
#pragma once

#include "csrc/cuda/gemm/gemv.cuh"
#include "csrc/cuda/gemm/mma.cuh"
#include "csrc/cuda/quant/packed_format.cuh"

namespace mydev::device {

template <class T, class Format>
class PackedGemv : public Gemv<T, kAlongDepth> {
 public:
  MYDEV_INLINE PackedGemv(const GemmParams& params, const MatrixOperand& a, const PackedOperand& b)
      : Gemv<T, kAlongDepth>(params, a), b_(b) {}

  MYDEV_INLINE void sum(uint8_t* shared) {
    const int warp = threadIdx.x / 32;
    const int stride = blockDim.x * kPackedRun;
    uint8_t* current = shared + warp * kStagedWarpBytes;
    uint8_t* next = current + kStagedWarpBytes / 2;
    int skew = 0;
    // The first turn only loads.
#pragma unroll 1
    for (int start = this->work_.depth_begin - stride; start < this->work_.depth_end; start += stride) {
      const int depth = start + warp * kPackedStep;
      const int next_skew = stage(next, depth + stride);
      await_copies<1>();
      if (start >= this->work_.depth_begin) multiply(current, skew, depth);
      __syncwarp();
      uint8_t* const used = current;
      current = next;
      next = used;
      skew = next_skew;
    }
  }

 private:
  static constexpr int kSector = 32;
  static constexpr int kLanesPerLine = 32 / kGemvColumns;
  static constexpr int kMaxSkew = Format::kHasContiguousLines ? kSector - Format::kAlignment : 0;
  static constexpr int kStagedBytes = Format::bytes_for(kPackedStep) + kMaxSkew;
  static_assert(kStagedBytes <= kStagedLineBytes && kPackedStep % Format::kBlockElements == 0);

  // Lines past the last repeat it; their sums are never written.
  MYDEV_INLINE int line(int column) const { return ::min(this->work_.first_column + column, b_.lines - 1); }

  // The copy keeps the sectors whole. Returns how far into the first one this lane's stretch starts.
  MYDEV_INLINE int stage(uint8_t* staged, int depth) const {
    const int column = threadIdx.x % 32 / kLanesPerLine;
    const uint8_t* stretch = Format::locate(b_, line(column), depth);
    const int skew = kMaxSkew == 0 ? 0 : reinterpret_cast<uint64_t>(stretch) % kSector;
    const int end = Format::bytes_for(run_length(depth, this->work_.depth_end, kPackedStep));
#pragma unroll
    for (int i = 0; i < kStagedBytes; i += 16 * kLanesPerLine) {
      const int place = i + threadIdx.x % kLanesPerLine * 16;
      const int byte = place - skew;
      if (end > 0 && byte < end && (i > 0 || byte > -16)) {
        copy_async(staged + column * kStagedLineBytes + place,
                   Run<uint8_t>{stretch + Format::distance(byte), ::min(end - byte, 16)});
      }
    }
    commit_copies();
    return skew;
  }

  MYDEV_INLINE void multiply(const uint8_t* staged, int skew, int start) {
    const int offset = threadIdx.x % 32 * kPackedRun;
    const uint8_t* blocks[kGemvColumns];
#pragma unroll
    for (int i = 0; i < kGemvColumns; ++i) {
      blocks[i] = staged + Format::bytes_for(offset / Format::kBlockElements * Format::kBlockElements) +
                  i * kStagedLineBytes + (kMaxSkew == 0 ? 0 : __shfl_sync(~0u, skew, i * kLanesPerLine));
    }
    // A step starts a block. Told so, the compiler keeps the position in the block out of the loop.
    const int depth = (start & -kPackedStep) | offset;
    const int length = run_length(depth, this->work_.depth_end, kPackedRun);
    if (length == 0) return;
    Vector<float, kPackedRun> weights[kGemvColumns];
#pragma unroll
    for (int i = 0; i < kGemvColumns; ++i) {
      weights[i] = Format::template decode<T, kPackedRun>(b_, blocks[i], line(i), depth);
    }
    const MatrixOperand& left = this->a_;
    this->for_each_row([&](int row) {
      const auto a = fetch_run<kPackedRun>(Run<T>{this->left(row, depth), length}, left.depth_stride, left.aligned);
#pragma unroll
      for (int j = 0; j < kPackedRun; ++j) {
#pragma unroll
        for (int i = 0; i < kGemvColumns; ++i) this->sums_[row][i] += cast<float>(a[j]) * weights[i][j];
      }
    });
  }

  const PackedOperand& b_;
};

// Before sm_90, two blocks fit with no spill; left to itself, ptxas may settle for one, or spill.
template <class T, class Format>
__global__ void __launch_bounds__(32 * kGemvMaxWarps, __CUDA_ARCH__ < 900 ? 2 : 0)
    packed_gemv(const __grid_constant__ GemmParams params, const __grid_constant__ MatrixOperand a,
                const __grid_constant__ PackedOperand b) {
  extern __shared__ __align__(16) uint8_t staged_blocks[];
  PackedGemv<T, Format> product(params, a, b);
  product.sum(staged_blocks);
  product.write();
}

}  // namespace mydev::device
