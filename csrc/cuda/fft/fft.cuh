// Stockham's self-sorting FFT at two levels: passes through global memory, whose butterflies are whole transforms in
// shared memory. T is float or double.
#pragma once

#include "csrc/cuda/fft/fft_params.h"
#include "csrc/cuda/kernels/complex.cuh"
#include "csrc/cuda/kernels/memory.cuh"

namespace mydev::device {

// exp(-2 pi i k / n) for 0 <= k < n. The angle is reduced in integers, so its error does not grow with n.
template <class T>
MYDEV_INLINE Complex<T> unit_root(int64_t k, int64_t n) {
  Complex<T> root;
  ::sincospi(T(2 * k > n ? 2 * (n - k) : -2 * k) / T(n), &root.im, &root.re);
  return root;
}

template <class T>
MYDEV_INLINE Complex<T> chirp(int64_t i, int64_t n) {
  return unit_root<T>(i * i % (2 * n), 2 * n);
}

template <class T>
MYDEV_INLINE Complex<T> load_point(const FftPass& pass, int64_t start, int64_t i) {
  const FftSide& side = pass.source;
  const int64_t n = pass.signal_length;
  if (side.points == FftPoints::kChirp) {
    const int64_t lag = ::min(i, pass.length - i);
    return lag < n ? conj(chirp<T>(lag, n)) : T(0);
  }
  const bool is_hermitian = side.points == FftPoints::kHermitian, is_mirrored = is_hermitian && 2 * i > n;
  const int64_t place = is_mirrored ? n - i : i, offset = start + place * side.step;
  if (place >= side.stored || (is_mirrored && place <= 0)) return T(0);
  Complex<T> value = side.points == FftPoints::kReal ? Complex<T>(static_cast<const T*>(side.starts.data)[offset])
                                                     : static_cast<const Complex<T>*>(side.starts.data)[offset];
  if (is_hermitian && (i == 0 || 2 * i == n)) value.im = 0;
  if (side.conjugate != is_mirrored) value = conj(value);
  return side.chirp ? value * chirp<T>(i, n) : value;
}

template <class T>
MYDEV_INLINE void store_point(const FftPass& pass, int64_t start, int64_t i, Complex<T> value) {
  const FftSide& side = pass.target;
  if (i >= side.stored) return;
  if (pass.filter) value *= static_cast<const Complex<T>*>(pass.filter)[i];
  // Bluestein's second transform is an inverse, which is the conjugate of the conjugate's transform.
  if (side.chirp) value = conj(value) * chirp<T>(i, pass.signal_length);
  value = (side.conjugate ? conj(value) : value) * T(pass.scale);
  if (side.points == FftPoints::kHermitian && (i == 0 || 2 * i == pass.signal_length)) value.im = 0;
  if (side.points == FftPoints::kReal) {
    static_cast<T*>(side.starts.data)[start + i * side.step] = value.re;
  } else {
    static_cast<Complex<T>*>(side.starts.data)[start + i * side.step] = value;
  }
}

// Sets `low` to a - ib, and `high` to a + ib.
template <class T>
MYDEV_INLINE void quarter_turns(Complex<T> a, Complex<T> b, Complex<T>& low, Complex<T>& high) {
  low = {a.re + b.im, a.im - b.re};
  high = {a.re - b.im, a.im + b.re};
}

template <class T, int kRadix>
MYDEV_INLINE void butterfly(Complex<T> (&x)[kRadix]) {
  const Complex<T> first = x[0];
  if constexpr (kRadix == 2) {
    x[0] = first + x[1];
    x[1] = first - x[1];
  } else if constexpr (kRadix == 3) {
    const Complex<T> sum = x[1] + x[2];
    x[0] = first + sum;
    quarter_turns(first - sum * T(0.5), (x[1] - x[2]) * T(0.86602540378443864676), x[1], x[2]);
  } else if constexpr (kRadix == 4) {
    const Complex<T> even = first + x[2], odd = x[1] + x[3];
    quarter_turns(first - x[2], x[1] - x[3], x[1], x[3]);
    x[0] = even + odd;
    x[2] = even - odd;
  } else {
    // Of one and two fifths of a turn.
    constexpr T kCos1 = 0.30901699437494742410, kCos2 = -0.80901699437494742410;
    constexpr T kSin1 = 0.95105651629515357212, kSin2 = 0.58778525229247312917;
    const Complex<T> sum1 = x[1] + x[4], sum2 = x[2] + x[3], gap1 = x[1] - x[4], gap2 = x[2] - x[3];
    x[0] = first + sum1 + sum2;
    quarter_turns(first + sum1 * kCos1 + sum2 * kCos2, gap1 * kSin1 + gap2 * kSin2, x[1], x[4]);
    quarter_turns(first + sum1 * kCos2 + sum2 * kCos1, gap1 * kSin2 - gap2 * kSin1, x[2], x[3]);
  }
}

// A block's lines in shared memory.
template <class T>
struct FftTile {
  int lines;
  int length;
  int pitch;  // Odd, so that the same point of neighbouring lines lies in different banks.
  Complex<T>* roots;
  Complex<T>* current;
  Complex<T>* next;

  template <int kRadix>
  MYDEV_INLINE void run_stage(const FftPass::Stage& stage) const {
    const int joined = stage.joined.divisor, count = stage.butterflies.divisor, turn = stage.joined.divide(count);
#pragma unroll 1
    for (int item = threadIdx.x; item < lines * count; item += kFftThreads) {
      int line = item;
      const int j = stage.butterflies.split(line), k = j - stage.joined.divide(j) * joined;
      Complex<T> x[kRadix];
#pragma unroll
      for (int r = 0; r < kRadix; ++r) {
        x[r] = current[line * pitch + j + r * count];
        if (r > 0 && joined > 1) x[r] *= roots[r * k * turn];
      }
      butterfly(x);
#pragma unroll
      for (int r = 0; r < kRadix; ++r) next[line * pitch + (j - k) * kRadix + k + r * joined] = x[r];
    }
  }

  // For any radix: each result is a sum of its own.
  MYDEV_INLINE void run_prime_stage(const FftPass::Stage& stage, const Divider<int32_t>& by_length) const {
    const int joined = stage.joined.divisor, count = stage.butterflies.divisor, turn = stage.joined.divide(count);
#pragma unroll 1
    for (int item = threadIdx.x; item < lines * length; item += kFftThreads) {
      int line = item, result = by_length.split(line);
      const int j = stage.butterflies.split(result), k = j - stage.joined.divide(j) * joined;
      const int step = k * turn + result * count;
      Complex<T> sum = current[line * pitch + j];
#pragma unroll 1
      for (int r = 1, angle = 0; r < stage.radix; ++r) {
        angle += angle + step < length ? step : step - length;
        sum += current[line * pitch + j + r * count] * roots[angle];
      }
      next[line * pitch + (j - k) * stage.radix + k + result * joined] = sum;
    }
  }
};

template <class T>
__global__ void __launch_bounds__(kFftThreads) fft_pass(const __grid_constant__ FftPass pass) {
  struct Line {
    int64_t source_start, target_start;
    uint32_t butterfly, phase;
  };
  __shared__ Line lines[kMostFftLines];
  extern __shared__ Vector<char, 16> fft_tile[];

  const int radix = pass.radix.divisor, block_lines = pass.block_lines.divisor, pitch = radix | 1;
  const int64_t first_line = int64_t{blockIdx.x} * block_lines;
  Complex<T>* const memory = reinterpret_cast<Complex<T>*>(fft_tile);
  FftTile<T> tile{int(::min(int64_t{block_lines}, pass.lines.numel - first_line)),
                  radix,
                  pitch,
                  memory,
                  memory + radix,
                  memory + radix + block_lines * pitch};

  if (threadIdx.x < tile.lines) {
    Line line{};
    pass.lines.for_each_coordinate(first_line + threadIdx.x, [&](int dim, int64_t coordinate) {
      line.source_start += coordinate * pass.source.starts.strides[dim];
      line.target_start += coordinate * pass.target.starts.strides[dim];
      line.butterfly += coordinate * pass.butterflies.strides[dim];
    });
    line.phase = line.butterfly % uint32_t(pass.joined);
    lines[threadIdx.x] = line;
  }
#pragma unroll 1
  for (int k = threadIdx.x; k < radix; k += kFftThreads) tile.roots[k] = unit_root<T>(k, radix);
  __syncthreads();

  const auto for_each_point = [&](const FftSide& side, auto visit) {
#pragma unroll 1
    for (int item = threadIdx.x; item < block_lines * radix; item += kFftThreads) {
      int slow = item;
      const int fast = side.across_lines ? pass.block_lines.split(slow) : pass.radix.split(slow);
      const int line = side.across_lines ? fast : slow, r = side.across_lines ? slow : fast;
      if (line < tile.lines) visit(lines[line], int64_t{r}, tile.current[line * pitch + r]);
    }
  };
  const int64_t butterflies = pass.length / radix;
  for_each_point(pass.source, [&](const Line& line, int64_t r, Complex<T>& slot) {
    const Complex<T> value = load_point<T>(pass, line.source_start, line.butterfly + r * butterflies);
    slot = line.phase == 0 ? value : value * unit_root<T>(r * line.phase, pass.joined * radix);
  });
  __syncthreads();

#pragma unroll 1
  for (int i = 0; i < pass.stage_count; ++i) {
    const FftPass::Stage& stage = pass.stages[i];
    switch (stage.radix) {
      case 2:
        tile.template run_stage<2>(stage);
        break;
      case 3:
        tile.template run_stage<3>(stage);
        break;
      case 4:
        tile.template run_stage<4>(stage);
        break;
      case 5:
        tile.template run_stage<5>(stage);
        break;
      default:
        tile.run_prime_stage(stage, pass.radix);
    }
    Complex<T>* const done = tile.next;
    tile.next = tile.current;
    tile.current = done;
    __syncthreads();
  }

  for_each_point(pass.target, [&](const Line& line, int64_t r, Complex<T> value) {
    const int64_t first = int64_t{line.butterfly - line.phase} * radix + line.phase;
    store_point(pass, line.target_start, first + r * pass.joined, value);
  });
}

}  // namespace mydev::device
