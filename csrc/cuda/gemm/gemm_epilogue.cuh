// From a GEMM's sums to its output.
#pragma once

#include "csrc/cuda/gemm/gemm_operand.cuh"
#include "csrc/cuda/kernels/activation.cuh"

namespace mydev::device {

MYDEV_INLINE int64_t axis_offset(const OutputAxis& axis, int position) {
  if (axis.linear) return position * axis.strides[0];
  int64_t offset = 0;
#pragma unroll
  for (int dim = 0; dim < 3; ++dim) offset += axis.sizes[dim].split(position) * axis.strides[dim];
  return offset + position * axis.strides[3];
}

// Writes kWidth columns, `step` apart, of any number of rows. If the epilogue is aligned, `step` must be 1.
template <class T, int kWidth>
class OutputWriter {
 public:
  using Sum = Accumulator<T>;

  MYDEV_INLINE OutputWriter(const GemmParams& params, int batch, int column, int step)
      : epilogue_(params.epilogue),
        column_(column),
        step_(step),
        count_(run_length(0, (params.columns - column + step - 1) / step, kWidth)),
        addend_start_(batch * epilogue_.addend_batch_stride + column * epilogue_.addend_column_stride),
        addend_step_(step * epilogue_.addend_column_stride) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      offsets_[i] = batch * epilogue_.batch_stride + axis_offset(epilogue_.columns, column + i * step);
    }
  }

  MYDEV_INLINE void write(int row, Vector<Sum, kWidth> values) {
    if (count_ == 0) return;
    const bool wide = !is_same<T, Sum> && epilogue_.wide;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[i] = values[i] * *reinterpret_cast<const Sum*>(epilogue_.alpha);
    if constexpr (is_same<Sum, float>) scale(row, values);
    if (epilogue_.addend != nullptr) {
      // A bias is the same in every row.
      if (!has_addend_ || epilogue_.addend_row_stride != 0) wide ? read_addend<Sum>(row) : read_addend<T>(row);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values[i] += addend_[i] * *reinterpret_cast<const Sum*>(epilogue_.beta);
    }
    activate(values);
    const int64_t row_offset = axis_offset(epilogue_.rows, row);
    wide ? store<Sum>(row_offset, values) : store<T>(row_offset, values);
  }

 private:
  MYDEV_INLINE static Sum scale_at(const OutputScales& scales, int position) {
    const int64_t offset = int64_t{position} * scales.stride;
    return scales.wide ? static_cast<const Sum*>(scales.data)[offset]
                       : cast<Sum>(static_cast<const T*>(scales.data)[offset]);
  }

  MYDEV_INLINE void scale(int row, Vector<Sum, kWidth>& values) const {
    if (epilogue_.column_scales.data == nullptr) return;
    const Sum of_row = epilogue_.row_scales.data != nullptr ? scale_at(epilogue_.row_scales, row) : Sum{1};
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (i < count_) values[i] *= of_row * scale_at(epilogue_.column_scales, column_ + i * step_);
    }
  }

  template <class Out>
  MYDEV_INLINE void read_addend(int row) {
    const Out* first = static_cast<const Out*>(epilogue_.addend) + addend_start_ + row * epilogue_.addend_row_stride;
    const auto stored = fetch_run<kWidth>(Run<Out>{first, count_}, addend_step_, epilogue_.addend_aligned);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) addend_[i] = cast<Sum>(stored[i]);
    has_addend_ = true;
  }

  MYDEV_INLINE void activate(Vector<Sum, kWidth>& values) const {
    if constexpr (is_floating<Sum>) {
      if (epilogue_.activation == Activation::kRelu) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) values[i] = relu(values[i]);
      } else if (epilogue_.activation == Activation::kGelu) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) values[i] = gelu(values[i]);
      }
    }
  }

  template <class Out>
  MYDEV_INLINE void store(int64_t row_offset, const Vector<Sum, kWidth>& values) const {
    Out* row = static_cast<Out*>(epilogue_.out) + row_offset;
    if (epilogue_.aligned) return store_vector(row + offsets_[0], values);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (i < count_) row[offsets_[i]] = cast<Out>(values[i]);
    }
  }

  const Epilogue& epilogue_;
  int column_;
  int step_;
  int count_;
  int64_t addend_start_;
  int64_t addend_step_;
  int64_t offsets_[kWidth];
  Vector<Sum, kWidth> addend_;
  bool has_addend_ = false;
};

template <class T>
MYDEV_INLINE void write_element(const GemmParams& params, int batch, int row, int column, Accumulator<T> sum) {
  OutputWriter<T, 1>(params, batch, column, 1).write(row, {sum});
}

// Adds up the splits' partial sums, always in the same order, and applies the epilogue.
template <class T>
__global__ void gemm_reduce(const __grid_constant__ GemmParams params, const Accumulator<T>* partials, int splits) {
  // Only small outputs are split, so 32 bits do.
  const uint32_t outputs = params.batches * params.rows * params.columns;
  const uint32_t position = blockIdx.x * blockDim.x + threadIdx.x;
  if (position >= outputs) return;
  Accumulator<T> sum = partials[position];
#pragma unroll 8
  for (int split = 1; split < splits; ++split) sum += partials[int64_t{split} * outputs + position];
  const uint32_t row = position / params.columns;
  write_element<T>(params, row / params.rows, row % params.rows, position % params.columns, sum);
}

}  // namespace mydev::device
