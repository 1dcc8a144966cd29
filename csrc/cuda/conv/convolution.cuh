// Convolution as an implicit GEMM: a source that gathers windows, for the kernel of gemm.cuh.
#pragma once

#include "csrc/cuda/conv/convolution_params.h"
#include "csrc/cuda/gemm/gemm.cuh"

namespace mydev::device {

// A pixel's place and an entry's place add up to an element of the input. Offsets wrap on the way.
struct Place {
  uint32_t offset;
  int coordinates[3];
};

MYDEV_INLINE Place pixel_place(const ImageOperand& image, int index) {
  Place place{};
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const WindowAxis& axis = image.axes[i];
    place.coordinates[i] = axis.positions.split(index) * axis.stride - axis.padding;
    place.offset += place.coordinates[i] * static_cast<uint32_t>(axis.input_stride);
  }
  place.offset += index * static_cast<uint32_t>(image.sample_stride);
  return place;
}

MYDEV_INLINE Place entry_place(const ImageOperand& image, int index) {
  Place place{static_cast<uint32_t>(image.channels.split(index))};
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const WindowAxis& axis = image.axes[i];
    place.coordinates[i] = (i < 2 ? axis.taps.split(index) : index) * axis.dilation;
    place.offset += place.coordinates[i] * static_cast<uint32_t>(axis.input_stride);
  }
  return place;
}

template <class T, int kWidth, int kCount, class Reader>
MYDEV_INLINE void fetch_whole_vectors(Vector<T, kWidth> (&vectors)[kCount], const Reader& reader) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const Run<T> run = reader.locate(i);
    vectors[i] = run.count != 0 ? *reinterpret_cast<const Vector<T, kWidth>*>(run.first) : Vector<T, kWidth>{};
  }
}

// With kAlongDepth, lines are pixels and the sum runs over a window's entries. With kAcrossLines it is the other way
// round, as in the filter's gradient. A batch is a group.
template <class T, Direction kDirection>
struct ImageSource {
  using Params = ImageOperand;
  static constexpr Direction kLies = kDirection;
  static constexpr bool kHasWholeVectors = true;

  template <class Share>
  class Reader {
   public:
    const Share share{kDirection == kAlongDepth};

    MYDEV_INLINE Reader(const ImageOperand& operand, const BlockWork& work, int first_line)
        : operand_(operand),
          group_(static_cast<const T*>(operand.data) + work.batch * operand.group_stride),
          depth_(work.depth_begin),
          depth_end_(work.depth_end) {
#pragma unroll
      for (int i = 0; i < Share::kVectors; ++i) {
        const int line = first_line + share.line(i);
        lines_[i] = share.along_depth ? pixel_place(operand, line) : entry_place(operand, line);
        if (line >= operand.lines) lines_[i].coordinates[0] = kFarOutside;
      }
    }

    MYDEV_INLINE Run<T> locate(int i) const {
      const int depth = depth_ + share.depth(i);
      const Place other = share.along_depth ? entry_place(operand_, depth) : pixel_place(operand_, depth);
      bool inside = depth < depth_end_;
#pragma unroll
      for (int axis = 0; axis < 3; ++axis) {
        inside &= static_cast<uint32_t>(lines_[i].coordinates[axis] + other.coordinates[axis]) <
                  operand_.axes[axis].input_size;
      }
      return {group_ + (lines_[i].offset + other.offset), inside ? Share::kWidth : 0};
    }

    MYDEV_INLINE void fetch(Vector<T, Share::kWidth> (&vectors)[Share::kVectors]) const {
      fetch_whole_vectors(vectors, *this);
    }

    MYDEV_INLINE void advance() { depth_ += Share::kDepth; }

   private:
    // The launcher keeps all coordinates well below this.
    static constexpr int kFarOutside = -(1 << 30);

    const ImageOperand& operand_;
    const T* group_;
    int depth_;
    int depth_end_;
    Place lines_[Share::kVectors];
  };
};

// A tile lies within one tap, so there is one place to find for each.
template <class T, Direction kDirection>
struct FilterSource {
  static_assert(kDirection == kAcrossLines);
  using Params = FilterOperand;
  static constexpr Direction kLies = kDirection;
  static constexpr bool kHasWholeVectors = true;

  template <class Share>
  class Reader {
   public:
    const Share share{false};

    MYDEV_INLINE Reader(const FilterOperand& operand, const BlockWork& work, int first_line)
        : operand_(operand),
          first_(element<T>(operand.matrix, work.batch, first_line + share.line(0), share.depth(0))),
          depth_(work.depth_begin),
          depth_end_(first_line + share.line(0) < operand.matrix.lines ? work.depth_end : 0) {}

    MYDEV_INLINE Run<T> locate(int i) const {
      int index = depth_;
      const uint32_t stride = operand_.matrix.depth_stride;
      uint32_t offset = operand_.channels.split(index) * stride;
#pragma unroll
      for (int axis = 0; axis < 3; ++axis) {
        offset += (axis < 2 ? operand_.taps[axis].split(index) : index) * operand_.tap_strides[axis];
      }
      return {first_ + (offset + i * share.spacing() * stride), depth_ < depth_end_ ? Share::kWidth : 0};
    }

    MYDEV_INLINE void fetch(Vector<T, Share::kWidth> (&vectors)[Share::kVectors]) const {
      fetch_whole_vectors(vectors, *this);
    }

    MYDEV_INLINE void advance() { depth_ += Share::kDepth; }

   private:
    const FilterOperand& operand_;
    const T* first_;
    int depth_;
    int depth_end_;
  };
};

}  // namespace mydev::device
