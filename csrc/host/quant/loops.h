// The table of weight formats.
#pragma once

#include <string_view>

#include "csrc/host/quant/float_formats.h"
#include "csrc/host/quant/float_loops.h"
#include "csrc/host/quant/gemv_loops.h"
#include "csrc/host/quant/gguf_formats.h"
#include "csrc/host/quant/int4_tiles.h"
#include "csrc/host/quant/integer_loops.h"
#include "csrc/host/quant/kernels.h"

namespace mydev::host {

template <class V, class Format>
consteval QuantKernels IntegerFormat(std::string_view name) {
  using Loops = IntegerLoops<V, Format>;
  if constexpr (requires { V::kLanes; }) {
    return {name,
            Loops::Decode,
            GemvInPasses<Loops>,
            Loops::kGroupSize,
            Loops::kGroupWords,
            Format::kHasOffsets,
            Loops::Quantize,
            Loops::Unpack,
            Loops::MicroKernel};
  } else {
    return {name, Loops::Decode, nullptr};
  }
}

template <class Format>
consteval QuantKernels FloatFormat(std::string_view name) {
  return {name, DecodeFloats<Format>, GemvInPasses<FloatGemv<Format>>};
}

template <class Loops>
consteval QuantKernels TileFormat(std::string_view name) {
  return {name, Loops::Decode, GemvInPasses<Loops>};
}

// V is a vector type, or PortableQuantOps for the decoders alone.
template <class V>
inline constexpr QuantKernels kQuantKernels[] = {
    IntegerFormat<V, SmallBlocks<V, 8, false>>("Q8_0"),
    IntegerFormat<V, SmallBlocks<V, 4, false>>("Q4_0"),
    IntegerFormat<V, SmallBlocks<V, 4, true>>("Q4_1"),
    IntegerFormat<V, SmallBlocks<V, 5, false>>("Q5_0"),
    IntegerFormat<V, SmallBlocks<V, 5, true>>("Q5_1"),
    IntegerFormat<V, SuperBlocks<V, 4>>("Q4_K"),
    IntegerFormat<V, SuperBlocks<V, 5>>("Q5_K"),
    IntegerFormat<V, SixBitBlocks<V>>("Q6_K"),
    FloatFormat<Int8Rows<V>>("int8"),
    FloatFormat<CodebookRows<V>>("4bit"),
    TileFormat<Int4Tiles<V, 2>>("int4_tiles_2"),
    TileFormat<Int4Tiles<V, 4>>("int4_tiles_4"),
    TileFormat<Int4Tiles<V, 8>>("int4_tiles_8"),
};

}  // namespace mydev::host
