// The toolkit's math functions: NAME_float and NAME_double map a function over two arrays.
#define KERNEL(name, T, expression)                                         \
  extern "C" __global__ void name##_##T(T* out, const T* xs, const T* ys) { \
    const int i = blockIdx.x * blockDim.x + threadIdx.x;                    \
    [[maybe_unused]] const T x = xs[i], y = ys[i];                          \
    out[i] = expression;                                                    \
  }
#define UNARY(name) KERNEL(name, float, name(x)) KERNEL(name, double, name(x))
#define BINARY(name) KERNEL(name, float, name(x, y)) KERNEL(name, double, name(x, y))

// clang-format off
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sqrt) UNARY(cbrt)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc) UNARY(tgamma) UNARY(lgamma) UNARY(round) UNARY(rint)
UNARY(floor) UNARY(logb)
BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(fmod) BINARY(remainder) BINARY(nextafter) BINARY(copysign)
    // clang-format on
