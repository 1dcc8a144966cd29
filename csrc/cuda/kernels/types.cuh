// Element types, their traits, and conversions between any two of them.
#pragma once

#include "csrc/cuda/kernels/host_device.h"

namespace mydev::device {

struct Half {
  uint16_t bits;

  MYDEV_INLINE static Half from_float(float value) {
    Half result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
  }
  MYDEV_INLINE float to_float() const {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
    return result;
  }
};

struct BFloat16 {
  uint16_t bits;

  MYDEV_INLINE static BFloat16 from_float(float value) {
    BFloat16 result;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
#else
    const uint32_t wide = __float_as_uint(value);
    result.bits = value != value ? 0x7fff : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
#endif
    return result;
  }
  MYDEV_INLINE float to_float() const { return __uint_as_float(uint32_t{bits} << 16); }
};

// Codes above kLargest are not finite; kOverflow is the code of numbers that are too large. The "fnuz" formats, whose
// kNan is 0x80, have no negative zero.
template <int kMantissa, int kBias, uint32_t kLargest, uint32_t kOverflow, uint32_t kNan>
struct Float8 {
  uint8_t bits;

  static constexpr int kDropped = 23 - kMantissa;
  static constexpr uint32_t kRebias = (127 - kBias) << kMantissa;
  static constexpr float kSubnormalScale = 1 << (kBias - 1 + kMantissa);

  MYDEV_INLINE static Float8 from_float(float value) {
    const uint32_t magnitude = __float_as_uint(value) & 0x7fffffff;
    uint32_t code =
        magnitude < (128 - kBias) << 23
            ? __float2uint_rn(fabsf(value) * kSubnormalScale)
            : ((magnitude + (1 << (kDropped - 1)) - 1 + ((magnitude >> kDropped) & 1)) >> kDropped) - kRebias;
    if (code > kLargest) code = value != value ? kNan : kOverflow;
    if (kNan != 0x80 || code != 0) code |= (__float_as_uint(value) >> 24) & 0x80;
    return {static_cast<uint8_t>(code)};
  }
  MYDEV_INLINE float to_float() const {
    const uint32_t code = bits & 0x7f;
    float magnitude = code < (1 << kMantissa) ? code / kSubnormalScale : __uint_as_float((code + kRebias) << kDropped);
    if (code > kLargest || bits == kNan) {
      magnitude = __uint_as_float(code == kOverflow && kOverflow != kNan ? 0x7f800000 : 0x7fc00000);
    }
    return bits & 0x80 ? -magnitude : magnitude;
  }
};

using Float8E4M3 = Float8<3, 7, 0x7e, 0x7e, 0x7f>;
using Float8E5M2 = Float8<2, 15, 0x7b, 0x7c, 0x7f>;
using Float8E4M3Fnuz = Float8<3, 8, 0x7f, 0x80, 0x80>;
using Float8E5M2Fnuz = Float8<2, 16, 0x7f, 0x80, 0x80>;

// Its arithmetic is in complex.cuh.
template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re;
  T im;

  Complex() = default;
  MYDEV_INLINE constexpr Complex(T real, T imaginary = T{}) : re(real), im(imaginary) {}
};

template <class A, class B>
static constexpr bool is_same = false;
template <class A>
static constexpr bool is_same<A, A> = true;

template <class T>
static constexpr bool is_complex = false;
template <class T>
static constexpr bool is_complex<Complex<T>> = true;

// Floating types that only store numbers: arithmetic is done in float.
template <class T>
static constexpr bool is_narrow_float = requires(T value) { value.to_float(); };
template <class T>
static constexpr bool is_floating = is_same<T, float> || is_same<T, double> || is_narrow_float<T>;
// Bool included.
template <class T>
static constexpr bool is_integral = !is_floating<T> && !is_complex<T>;
template <class T>
static constexpr bool is_signed = T(-1) < T(0);

template <bool kCondition, class Then, class Else>
struct Choose {
  using Type = Then;
};
template <class Then, class Else>
struct Choose<false, Then, Else> {
  using Type = Else;
};
template <bool kCondition, class Then, class Else>
using Conditional = typename Choose<kCondition, Then, Else>::Type;

template <class T>
struct RealPart {
  using Type = T;
};
template <class T>
struct RealPart<Complex<T>> {
  using Type = T;
};
template <class T>
using Real = typename RealPart<T>::Type;

// The type that arithmetic on T is done in.
template <class T>
using Compute = Conditional<is_narrow_float<Real<T>>, Conditional<is_complex<T>, Complex<float>, float>, T>;

// PyTorch's conversion.
template <class To, class From>
MYDEV_INLINE To cast(From value) {
  if constexpr (is_same<To, From>) {
    return value;
  } else if constexpr (is_complex<From> && is_complex<To>) {
    return To(cast<Real<To>>(value.re), cast<Real<To>>(value.im));
  } else if constexpr (is_complex<From> && is_same<To, bool>) {
    return cast<bool>(value.re) || cast<bool>(value.im);
  } else if constexpr (is_complex<From>) {
    return cast<To>(value.re);
  } else if constexpr (is_complex<To>) {
    return To(cast<Real<To>>(value));
  } else if constexpr (is_narrow_float<From>) {
    return cast<To>(value.to_float());
  } else if constexpr (is_narrow_float<To>) {
    return To::from_float(static_cast<float>(value));
  } else if constexpr (is_floating<From> && is_integral<To> && !is_same<To, bool> && sizeof(To) < 4) {
    // Wraps, as on the CPU; a direct conversion would saturate. From 2^63 on, the lower bits are all zeros.
    return value < 0x1p63f ? static_cast<To>(static_cast<int64_t>(value)) : To{};
  } else {
    return static_cast<To>(value);
  }
}

// These three take compute types.
template <class T>
MYDEV_INLINE T quiet_nan() {
  return T(__uint_as_float(0x7fc00000));
}

// Infinity, for floating types.
template <class T>
MYDEV_INLINE T highest() {
  if constexpr (is_floating<T>) {
    return T(__uint_as_float(0x7f800000));
  } else {
    return T(~0ull >> (64 - 8 * sizeof(T) + is_signed<T>));
  }
}

template <class T>
MYDEV_INLINE T lowest() {
  if constexpr (is_floating<T>) {
    return -highest<T>();
  } else {
    return is_signed<T> ? T(-highest<T>() - 1) : T(0);
  }
}

}  // namespace mydev::device
