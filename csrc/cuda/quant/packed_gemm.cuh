// A source that decodes packed weights, for the kernel of gemm.cuh. It rounds them to the activations' type.
#pragma once

#include "csrc/cuda/gemm/gemm.cuh"
#include "csrc/cuda/quant/packed_format.cuh"

namespace mydev::device {

template <class T, class Format>
struct PackedSource {
  using Params = PackedOperand;
  static constexpr Direction kLies = kAlongDepth;

  template <class Share>
  class Reader {
   public:
    const Share share{true};

    MYDEV_INLINE Reader(const PackedOperand& operand, const BlockWork& work, int first_line)
        : operand_(operand),
          line_(first_line + share.line(0)),
          depth_(work.depth_begin + share.depth(0)),
          depth_end_(work.depth_end) {}

    MYDEV_INLINE Vector<float, Share::kWidth> compute(int i) const {
      if (depth_ >= depth_end_) return {};
      // Lines past the last repeat it. Their sums are never written, and with no branch the loads of all lines overlap.
      const int line = ::min(line_ + i * share.spacing(), operand_.lines - 1);
      return Format::template decode<T, Share::kWidth>(operand_, Format::locate(operand_, line, depth_), line, depth_);
    }

    MYDEV_INLINE void fetch(Vector<T, Share::kWidth> (&vectors)[Share::kVectors]) const {
#pragma unroll
      for (int i = 0; i < Share::kVectors; ++i) store_vector(vectors[i].values, compute(i));
    }

    MYDEV_INLINE void advance() { depth_ += Share::kDepth; }

   private:
    const PackedOperand& operand_;
    int line_;
    int depth_;
    int depth_end_;
  };
};

}  // namespace mydev::device
