// A decoder and its row of the table, as the kernels use them; and dequantisation.
#pragma once

#include "csrc/cuda/quant/decoders.cuh"
#include "csrc/cuda/quant/packed_params.h"

namespace mydev::device {

// kInterleaved lines take turns in memory, block by block.
template <class Decoder, int kElements, int kBlockBytes, int kBlockAlignment, int kInterleaved>
struct PackedFormat {
  static constexpr int kBlockElements = kElements;
  static constexpr int kAlignment = kBlockAlignment;
  static constexpr bool kHasContiguousLines = kInterleaved == 1;

  // How many bytes the blocks have that cover this much of a line.
  MYDEV_INLINE static constexpr int bytes_for(int depth) { return (depth + kElements - 1) / kElements * kBlockBytes; }

  // The block of a line that holds `depth`.
  MYDEV_INLINE static const uint8_t* locate(const PackedOperand& operand, uint64_t line, uint32_t depth) {
    return operand.data + line / kInterleaved * operand.line_stride +
           (uint64_t{depth / kElements} * kInterleaved + line % kInterleaved) * kBlockBytes;
  }

  // From the start of a block to this byte of the same line.
  MYDEV_INLINE static int distance(int byte) { return byte + byte / kBlockBytes * (kInterleaved - 1) * kBlockBytes; }

  // kWidth weights from `depth`, a multiple of it. `bytes` is their block or a copy, and T the activations' type.
  template <class T, int kWidth>
  MYDEV_INLINE static Vector<float, kWidth> decode(const PackedOperand& operand, const uint8_t* bytes, int64_t line,
                                                   uint32_t depth) {
    const int first = depth % kElements / kWidth * kWidth;
    const Block<T> block{bytes, operand, line, depth - first};
    const Affine affine = Decoder::affine(block, first);
    Vector<float, kWidth> weights;
#pragma unroll
    for (int quad = 0; quad < kWidth; quad += 4) {
      const Quad values = Decoder::values(block, first | quad);
#pragma unroll
      for (int i = 0; i < 4; ++i) weights[quad + i] = values[i] * affine.scale + affine.offset;
    }
    return weights;
  }

  // What a decoder reads. Offsets count bytes.
  template <class T>
  struct Block {
    static constexpr int kBytes = kBlockBytes;
    const uint8_t* bytes;
    const PackedOperand& operand;
    int64_t line;
    uint32_t depth;

    MYDEV_INLINE float half(int offset) const { return load(reinterpret_cast<const Half*>(bytes + offset)); }
    MYDEV_INLINE uint32_t word(int offset) const {
      if constexpr (kAlignment >= 4) {
        return *reinterpret_cast<const uint32_t*>(bytes + offset);
      } else {
        const auto* halves = reinterpret_cast<const uint16_t*>(bytes + offset);
        return halves[0] | (uint32_t{halves[1]} << 16);
      }
    }
    MYDEV_INLINE Vector<float, 2> group_scales(int position) const {
      const int64_t group = (depth + position) >> operand.group_shift;
      return load_vector<float, 2>(static_cast<const T*>(operand.scales) + 2 * (group * operand.lines + line));
    }
  };
};

// Each line is one block here. A thread takes a run, and `out` is contiguous.
template <class T, class Format>
__global__ void dequantize_blocks(const __grid_constant__ PackedOperand blocks, T* out, int64_t elements) {
  const uint64_t first = (uint64_t{blockIdx.x} * blockDim.x + threadIdx.x) * kPackedRun;
  if (first >= elements) return;
  const uint64_t line = first / Format::kBlockElements;
  const uint8_t* block = Format::locate(blocks, line, 0);
  store_vector(out + first,
               Format::template decode<T, kPackedRun>(blocks, block, line, first % Format::kBlockElements));
}

}  // namespace mydev::device
