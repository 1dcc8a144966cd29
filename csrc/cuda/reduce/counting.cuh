// Histograms, and the check of the counts that repeat_interleave is given.
#pragma once

#include "csrc/cuda/kernels/errors.cuh"
#include "csrc/cuda/kernels/types.cuh"

namespace mydev::device {

// Lanes that hit the same bin add once between them, which matters when bins are few.
MYDEV_INLINE void count_in_bin(int64_t bin, int64_t* counts) {
  const unsigned peers = __match_any_sync(__activemask(), bin);
  if (threadIdx.x % 32 == __ffs(peers) - 1) atomicAdd(reinterpret_cast<uint64_t*>(counts + bin), __popc(peers));
}

// The last bin includes `high`. Values outside the range, and NaN, are left out.
template <class T>
MYDEV_INLINE void count_in_range(T x, T low, T high, int64_t bins, int64_t* counts) {
  if (!(x >= low && x <= high)) return;
  const auto bin = static_cast<int64_t>((x - low) * T(bins) / (high - low));
  count_in_bin(::min(::max(bin, int64_t{0}), bins - 1), counts);
}

MYDEV_INLINE void check_repeat(int64_t repeat, int64_t total, int64_t expected_total, const ErrorSink& negative,
                               const ErrorSink& wrong_total) {
  if (repeat < 0) {
    report_error(negative, repeat);
  } else if (expected_total >= 0 && total != expected_total) {
    report_error(wrong_total, expected_total, total);
  }
}

}  // namespace mydev::device
