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
    // The first turn only loads.
#pragma unroll 1
    for (int start = this->work_.depth_begin - stride; start < this->work_.depth_end; start += stride) {
      const int depth = start + warp * kPackedStep;
      stage(next, depth + stride);
      await_copies<1>();
      if (start >= this->work_.depth_begin) multiply(current, depth);
      __syncwarp();
      uint8_t* const used = current;
      current = next;
      next = used;
    }
  }

 private:
  static constexpr int kPieces = (Format::bytes_for(kPackedStep) + 16 - Format::kAlignment + 15) / 16;
  static_assert(16 * kPieces <= kStagedLineBytes && kPackedStep % Format::kBlockElements == 0);

  // Lines past the last repeat it; their sums are never written.
  MYDEV_INLINE int line(int column) const { return ::min(this->work_.first_column + column, b_.lines - 1); }

  // How far into its first piece a stretch starts.
  MYDEV_INLINE int skew(int column, int depth) const {
    if constexpr (Format::kAlignment == 16) return 0;
    return reinterpret_cast<uint64_t>(Format::locate(b_, line(column), depth)) % 16;
  }

  MYDEV_INLINE void stage(uint8_t* staged, int depth) const {
    if (const int length = run_length(depth, this->work_.depth_end, kPackedStep)) {
#pragma unroll 1
      for (int i = threadIdx.x % 32; i < kGemvColumns * kPieces; i += 32) {
        const int column = i / kPieces;
        const int byte = i % kPieces * 16 - skew(column, depth);
        if (const int count = run_length(byte, Format::bytes_for(length), 16)) {
          copy_async(staged + column * kStagedLineBytes + i % kPieces * 16,
                     Run<uint8_t>{Format::locate(b_, line(column), depth, byte), count});
        }
      }
    }
    commit_copies();
  }

  MYDEV_INLINE void multiply(const uint8_t* staged, int start) {
    const int offset = threadIdx.x % 32 * kPackedRun;
    const int depth = start + offset;
    const int length = run_length(depth, this->work_.depth_end, kPackedRun);
    if (length == 0) return;
    const uint8_t* block = staged + Format::bytes_for(offset / Format::kBlockElements * Format::kBlockElements);
    Vector<float, kPackedRun> weights[kGemvColumns];
#pragma unroll
    for (int i = 0; i < kGemvColumns; ++i) {
      // A step starts a block, so the position in the block is the same in every turn.
      weights[i] = Format::template decode<T, kPackedRun>(b_, block + i * kStagedLineBytes + skew(i, start), line(i),
                                                          (start & -kPackedStep) | offset);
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

template <class T, class Format>
__global__ void __launch_bounds__(32 * kGemvMaxWarps)
    packed_gemv(const __grid_constant__ GemmParams params, const __grid_constant__ MatrixOperand a,
                const __grid_constant__ PackedOperand b) {
  extern __shared__ __align__(16) uint8_t staged_blocks[];
  PackedGemv<T, Format> product(params, a, b);
  product.sum(staged_blocks);
  product.write();
}

}  // namespace mydev::device
