// GEMMs whose left operand has only a few rows, as in decoding. The time goes into streaming the right operand once,
// so each thread keeps eight vector loads of it in flight. A block's warps share its columns and divide the depth.
#pragma once

#include "csrc/cuda/gemm/gemm_epilogue.cuh"
#include "csrc/cuda/kernels/collectives.cuh"

namespace mydev::device {

template <class T, Direction kDirection>
class Gemv {
 public:
  using Sum = Accumulator<T>;
  static constexpr int kWidth = kVectorWidth<T>;
  static constexpr int kLanesAbreast = kDirection == kAlongDepth ? 1 : kGemvColumnLanes;
  static constexpr int kThreadColumns = kDirection == kAlongDepth ? kGemvColumns : kWidth;
  static constexpr int kColumns = kLanesAbreast * kThreadColumns;

  MYDEV_INLINE Gemv(const GemmParams& params, const MatrixOperand& a)
      : params_(params),
        work_(params, kGemvRows, kColumns),
        rows_(::min(kGemvRows, params.rows - work_.first_row)),
        a_(a) {}

  // Each lane takes a vector of depths, from all columns.
  MYDEV_INLINE void sum_along_depth(const MatrixOperand& wide) {
#pragma unroll 1
    for (int depth = work_.depth_begin + threadIdx.x * kWidth; depth < work_.depth_end; depth += blockDim.x * kWidth) {
      const int length = ::min(kWidth, work_.depth_end - depth);
      const T* first = element<T>(wide, work_.batch, work_.first_column, depth);
      Vector<T, kWidth> b[kColumns];
      fetch_runs(b, wide.depth_stride, wide.aligned, [&](int i) {
        return Run<T>{first + i * wide.line_stride, work_.first_column + i < wide.lines ? length : 0};
      });
      for_each_row([&](int row) {
        const auto a = fetch_run<kWidth>(Run<T>{left(row, depth), length}, a_.depth_stride, a_.aligned);
#pragma unroll
        for (int i = 0; i < kColumns * kWidth; ++i) {
          sums_[row][i % kColumns] += cast<Sum>(a[i / kColumns]) * cast<Sum>(b[i % kColumns][i / kColumns]);
        }
      });
    }
  }

  // Each lane takes a vector of columns, at eight depths. The eight lanes abreast load one left value each, and share.
  MYDEV_INLINE void sum_across_lines(const MatrixOperand& wide) {
    const int lane = threadIdx.x % 32;
    const int column = work_.first_column + lane % kLanesAbreast * kWidth;
    const int length = run_length(column, wide.lines, kWidth);
#pragma unroll 1
    for (int start = work_.depth_begin + threadIdx.x / 32 * 32; start < work_.depth_end; start += blockDim.x) {
      const int depth = start + lane / kLanesAbreast * kLanesAbreast;
      const T* first = element<T>(wide, work_.batch, column, depth);
      Vector<T, kWidth> b[kLanesAbreast];
      fetch_runs(b, wide.line_stride, wide.aligned, [&](int i) {
        return Run<T>{first + i * wide.depth_stride, depth + i < work_.depth_end ? length : 0};
      });
      for_each_row([&](int row) {
        const Sum loaded = start + lane < work_.depth_end ? cast<Sum>(*left(row, start + lane)) : Sum{};
#pragma unroll
        for (int i = 0; i < kLanesAbreast; ++i) {
          const Sum a = shuffle_from(loaded, i, kLanesAbreast);
#pragma unroll
          for (int j = 0; j < kWidth; ++j) sums_[row][j] += a * cast<Sum>(b[i][j]);
        }
      });
    }
  }

  MYDEV_INLINE void write() {
    __shared__ Vector<Sum, kThreadColumns> partials[kGemvMaxWarps][kGemvRows][kLanesAbreast];
    for_each_row([&](int row) {
#pragma unroll 1
      for (int distance = 16; distance >= kLanesAbreast; distance /= 2) {
#pragma unroll
        for (Sum& sum : sums_[row].values) {
          sum += shuffle_words(sum, [&](uint32_t word) { return __shfl_xor_sync(~0u, word, distance); });
        }
      }
      if (threadIdx.x % 32 < kLanesAbreast) partials[threadIdx.x / 32][row][threadIdx.x % 32] = sums_[row];
    });
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < rows_ * kColumns; i += blockDim.x) {
      const int row = i / kColumns;
      const int column = i % kColumns;
      Sum sum{};
#pragma unroll 1
      for (int warp = 0; warp < blockDim.x / 32; ++warp) {
        sum += partials[warp][row][column / kThreadColumns][column % kThreadColumns];
      }
      if (work_.first_column + column < params_.columns) {
        write_element<T>(params_, work_.output_batch, work_.first_row + row, work_.first_column + column, sum);
      }
    }
  }

 protected:
  MYDEV_INLINE const T* left(int row, int depth) const {
    return element<T>(a_, work_.batch, work_.first_row + row, depth);
  }

  template <class Visit>
  MYDEV_INLINE void for_each_row(Visit visit) {
#pragma unroll
    for (int row = 0; row < kGemvRows; ++row) {
      if (row < rows_) visit(row);
    }
  }

  const GemmParams& params_;
  const BlockWork work_;
  const int rows_;
  const MatrixOperand& a_;
  Vector<Sum, kThreadColumns> sums_[kGemvRows] = {};
};

// kDirection is the right operand's.
template <class T, Direction kDirection>
__global__ void __launch_bounds__(32 * kGemvMaxWarps)
    gemv(const __grid_constant__ GemmParams params, const __grid_constant__ MatrixOperand a,
         const __grid_constant__ MatrixOperand b) {
  Gemv<T, kDirection> product(params, a);
  if constexpr (kDirection == kAlongDepth) {
    product.sum_along_depth(b);
  } else {
    product.sum_across_lines(b);
  }
  product.write();
}

}  // namespace mydev::device
