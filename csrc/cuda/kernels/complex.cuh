// Arithmetic on Complex<float> and Complex<double>.
#pragma once

#include "csrc/cuda/kernels/types.cuh"

namespace mydev::device {

template <class T>
MYDEV_INLINE Complex<T> operator-(Complex<T> a) {
  return {-a.re, -a.im};
}
template <class T>
MYDEV_INLINE Complex<T> operator+(Complex<T> a, Complex<T> b) {
  return {a.re + b.re, a.im + b.im};
}
template <class T>
MYDEV_INLINE Complex<T> operator-(Complex<T> a, Complex<T> b) {
  return {a.re - b.re, a.im - b.im};
}
template <class T>
MYDEV_INLINE Complex<T> operator*(Complex<T> a, Complex<T> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
template <class T>
MYDEV_INLINE Complex<T> operator*(Complex<T> a, Real<Complex<T>> b) {
  return {a.re * b, a.im * b};
}
template <class T>
MYDEV_INLINE Complex<T> operator*(Real<Complex<T>> a, Complex<T> b) {
  return b * a;
}
template <class T>
MYDEV_INLINE Complex<T> operator/(Complex<T> a, Real<Complex<T>> b) {
  return {a.re / b, a.im / b};
}

// Smith's method: scaling by the larger part of the divisor keeps the intermediates from overflowing.
template <class T>
MYDEV_INLINE Complex<T> operator/(Complex<T> a, Complex<T> b) {
  if (b.re == 0 && b.im == 0) return a / T(0);
  if (::fabs(b.re) >= ::fabs(b.im)) {
    const T ratio = b.im / b.re;
    return Complex<T>(a.re + a.im * ratio, a.im - a.re * ratio) / (b.re + b.im * ratio);
  }
  const T ratio = b.re / b.im;
  return Complex<T>(a.re * ratio + a.im, a.im * ratio - a.re) / (b.im + b.re * ratio);
}

template <class T>
MYDEV_INLINE bool operator==(Complex<T> a, Complex<T> b) {
  return a.re == b.re && a.im == b.im;
}
template <class T>
MYDEV_INLINE Complex<T>& operator+=(Complex<T>& a, Complex<T> b) {
  return a = a + b;
}
template <class T>
MYDEV_INLINE Complex<T>& operator-=(Complex<T>& a, Complex<T> b) {
  return a = a - b;
}
template <class T>
MYDEV_INLINE Complex<T>& operator*=(Complex<T>& a, Complex<T> b) {
  return a = a * b;
}

template <class T>
MYDEV_INLINE T conj(T value) {
  if constexpr (is_complex<T>) value.im = -value.im;
  return value;
}

}  // namespace mydev::device
