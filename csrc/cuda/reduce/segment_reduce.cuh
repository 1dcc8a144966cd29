// A thread takes one segment of one column. `data` points at the start of the column.
#pragma once

#include "csrc/cuda/kernels/combiners.cuh"
#include "csrc/cuda/kernels/memory.cuh"
#include "csrc/cuda/reduce/segment_reduce_params.h"

namespace mydev::device {

// Calls visit(offset). Bounds that were not checked on the host are kept within the data.
template <class Visit>
MYDEV_INLINE void for_each_in_segment(int64_t begin, int64_t end, const SegmentParams& params, Visit visit) {
#pragma unroll 1
  for (int64_t i = ::max(begin, int64_t{0}); i < ::min(end, params.length); ++i) visit(i * params.stride);
}

template <class T, class C = Compute<T>>
MYDEV_INLINE C reduce_segment(const T* data, int64_t begin, int64_t end, const SegmentParams& params) {
  const SegmentKind kind = params.kind;
  C total = params.initial;
  for_each_in_segment(begin, end, params, [&](int64_t offset) {
    const C x = load(data + offset);
    total = kind == SegmentKind::kMax    ? Max<C>::combine(total, x)
            : kind == SegmentKind::kMin  ? Min<C>::combine(total, x)
            : kind == SegmentKind::kProd ? total * x
                                         : total + x;
  });
  return kind == SegmentKind::kMean && (end > begin || !params.has_initial) ? total / C(end - begin) : total;
}

template <class T, class C = Compute<T>>
MYDEV_INLINE void segment_grad(T* grad_data, const T* data, C grad, C result, int64_t begin, int64_t end,
                               const SegmentParams& params) {
  const SegmentKind kind = params.kind;
  const bool is_extreme = kind == SegmentKind::kMax || kind == SegmentKind::kMin;
  const auto is_chosen = [&](C x) { return x == result || x != x; };
  if (kind == SegmentKind::kMean) grad /= C(end - begin);
  // PyTorch shares the gradient among ties only when it is positive.
  if (is_extreme && grad > 0) {
    int64_t ties = 0;
    for_each_in_segment(begin, end, params, [&](int64_t offset) { ties += is_chosen(load(data + offset)); });
    grad /= C(ties);
  }
  for_each_in_segment(begin, end, params, [&](int64_t offset) {
    const C x = load(data + offset);
    C own = is_extreme && !is_chosen(x) ? C(0) : grad;
    if (kind == SegmentKind::kProd && x != 0 && x == x) {
      own *= result / x;
    } else if (kind == SegmentKind::kProd) {
      own *= C(params.initial);
      for_each_in_segment(begin, end, params,
                          [&](int64_t other) { own *= other == offset ? C(1) : load(data + other); });
    }
    grad_data[offset] = cast<T>(own);
  });
}

}  // namespace mydev::device
