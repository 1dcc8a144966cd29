#pragma once

#include "csrc/cuda/reduce/reduce.cuh"

namespace mydev::device {

// By how much the scores of other classes come within 1 of the scores of targets, or with kCount how often.
template <class T, bool kCount>
struct HingeOp : FoldOp<T, Sum<T>> {
  MYDEV_INLINE T map(int64_t, T other, bool is_target, T target, bool is_listed) const {
    const T excess = 1 - target + other;
    return is_listed && !is_target && excess > 0 ? kCount ? T(1) : excess : T(0);
  }
};

}  // namespace mydev::device
