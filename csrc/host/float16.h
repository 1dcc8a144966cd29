// IEEE half precision as an element type of the loops.
#pragma once

#include <cstdint>

#include "csrc/host/simd.h"

namespace mydev::host {

struct Float16 {
  MYDEV_INLINE explicit operator float() const {
    const uint32_t rest = bits & 0x7fffU;
    const uint32_t bias = rest >= 0x7c00 ? 255 - 31 : 127 - 15;
    const float size =
        rest < 0x400 ? static_cast<float>(rest) * 0x1p-24F : __builtin_bit_cast(float, (rest << 13) + (bias << 23));
    return rest == bits ? size : -size;
  }

  uint16_t bits;
};

template <class V>
inline Vec<V> Load(const Float16* from) {
  return V::LoadFloat16(from);
}

template <class V>
inline void Store(Float16* to, Vec<V> value) {
  V::StoreFloat16(to, value);
}

}  // namespace mydev::host
