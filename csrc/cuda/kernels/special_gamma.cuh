// The gamma function's relatives. Sums that cancel or converge slowly are done in double whatever the dtype.
#pragma once

#include "csrc/cuda/kernels/math.cuh"

namespace mydev::device {

constexpr double kDoubleEpsilon = 0x1p-53;

// B(2), B(4), ... The asymptotic series below use them from this argument on, where they reach double's precision.
constexpr int kBernoulliCount = 10;
constexpr int kAsymptoticFrom = 10;

MYDEV_INLINE double even_bernoulli(int index) {
  constexpr double kNumbers[kBernoulliCount] = {1.0 / 6,       -1.0 / 30,      1.0 / 42, -1.0 / 30,
                                                5.0 / 66,      -691.0 / 2730,  7.0 / 6,  -3617.0 / 510,
                                                43867.0 / 798, -174611.0 / 330};
  return kNumbers[index];
}

template <class T>
MYDEV_INLINE T digamma(T x) {
  if (x == 0) return copysign(highest<T>(), -x);
  T result = 0;
  if (x < 0) {
    if (x == trunc(x)) return quiet_nan<T>();
    T sine, cosine;
    ::sincospi(x, &sine, &cosine);
    result = -T(kPi) * cosine / sine;
    x = 1 - x;
  }
  for (; x < kAsymptoticFrom; x += 1) result -= 1 / x;
  const T inverse_square = 1 / (x * x);
  T series = 0;
#pragma unroll
  for (int k = sizeof(T) == 4 ? 4 : kBernoulliCount; k > 0; --k) {
    series = (series + T(even_bernoulli(k - 1) / (2 * k))) * inverse_square;
  }
  return result + log(x) - T(0.5) / x - series;
}

// Hurwitz's zeta function: the first terms, then the Euler-Maclaurin formula for the rest.
MYDEV_INLINE double hurwitz_zeta(double s, double q) {
  if (s == 1) return highest<double>();
  if (s < 1) return quiet_nan<double>();
  if (q <= 0 && q == floor(q)) return highest<double>();
  if (q <= 0 && s != floor(s)) return quiet_nan<double>();
  double sum = 0;
  double term = 0;
#pragma unroll 1
  for (int i = 0;; ++i, q += 1) {
    term = pow(q, -s);
    if (i >= kAsymptoticFrom && !(q < kAsymptoticFrom)) break;
    sum += term;
  }
  if (term == 0) return sum;
  sum += term * (q / (s - 1) + 0.5);
  term *= s / (2 * q);
#pragma unroll
  for (int k = 1; k <= kBernoulliCount; ++k) {
    sum += even_bernoulli(k - 1) * term;
    term *= (s + 2 * k - 1) * (s + 2 * k) / (q * q) * (1.0 / ((2 * k + 1) * (2 * k + 2)));
  }
  return sum;
}

template <class T>
MYDEV_INLINE T zeta(T s, T q) {
  return T(hurwitz_zeta(s, q));
}

template <class T>
MYDEV_INLINE T trigamma(T x) {
  const bool reflect = x < T(0.5);
  const T value = zeta(T(2), reflect ? 1 - x : x);
  return reflect ? square(T(kPi) / sin(T(kPi) * x)) - value : value;
}

// The order comes first, as in ATen.
template <class T>
MYDEV_INLINE T polygamma(Like<T> order, T x) {
  if (order == 0) return digamma(x);
  if (order == 1) return trigamma(x);
  return T((fmod(order, 2) == 0 ? -1 : 1) * ::tgamma(order + 1.0) * hurwitz_zeta(order + 1.0, x));
}

// 1 / (first + a(1) / (b(1) + a(2) / (b(2) + ...))) by Lentz's method; terms(n, a, b) sets a(n) and b(n).
template <class Terms>
MYDEV_INLINE double continued_fraction(double first, Terms terms) {
  constexpr double kTiny = 1e-300;
  constexpr int kMostTerms = 100000;
  const auto nonzero = [](double value) { return abs(value) < kTiny ? kTiny : value; };
  double upper = 1 / kTiny;
  double lower = 1 / nonzero(first);
  double result = lower;
  for (int n = 1; n < kMostTerms; ++n) {
    double a, b;
    terms(n, a, b);
    lower = 1 / nonzero(b + a * lower);
    upper = nonzero(b + a / upper);
    result *= upper * lower;
    if (!(abs(upper * lower - 1) > 4 * kDoubleEpsilon)) break;
  }
  return result;
}

// The regularised incomplete gamma function: the mass below x, or with `upper` above it.
MYDEV_INLINE double incomplete_gamma(double a, double x, bool upper) {
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || isinf(a)))) return quiet_nan<double>();
  if (a == 0 || isinf(x)) return !upper;
  if (x == 0 || isinf(a)) return upper;
  // The sums take about sqrt(a) terms, while Wilson and Hilferty's approximation errs by 1 / (200 a).
  if (a > 1e7) {
    const double z = (::expm1(log1p((x - a) / a) / 3) + 1 / (9 * a)) * 3 * sqrt(a);
    return ::normcdf(upper ? -z : z);
  }
  double tail = exp(a * log(x) - x - lgamma(a));
  const bool tail_is_upper = x >= a + 1;
  if (tail_is_upper) {
    tail *= continued_fraction(x + 1 - a, [&](double n, double& numerator, double& denominator) {
      numerator = n * (a - n);
      denominator = x + 1 - a + 2 * n;
    });
  } else {
    double sum = 0;
    for (double n = a, term = 1 / a; term > sum * kDoubleEpsilon; term *= x / ++n) sum += term;
    tail *= sum;
  }
  return tail_is_upper == upper ? tail : 1 - tail;
}

// clang-format off
template <class T> MYDEV_INLINE T igamma(T a, T x) { return T(incomplete_gamma(a, x, false)); }
template <class T> MYDEV_INLINE T igammac(T a, T x) { return T(incomplete_gamma(a, x, true)); }
// clang-format on

// How a sample x moves with its distribution's parameter `a` while its quantile stays: the derivative of the mass above
// x, over the density. log_tail(a) is the logarithm of that mass, or unless `upper` of the mass below.
template <class LogTail>
MYDEV_INLINE double quantile_slope(double a, bool upper, double log_density, LogTail log_tail) {
  const double step = 1e-4 * minimum(a, sqrt(a));
  double logs[2];
#pragma unroll 1
  for (int side = 0; side < 2; ++side) logs[side] = log_tail(side == 0 ? a - step : a + step);
  return (upper ? 1 : -1) * (logs[1] - logs[0]) / (2 * step) * exp((logs[0] + logs[1]) / 2 - log_density);
}

MYDEV_INLINE double standard_gamma_grad(double shape, double x) {
  const bool upper = x >= shape + 1;
  return quantile_slope(shape, upper, (shape - 1) * log(x) - x - lgamma(shape),
                        [&](double a) { return log(incomplete_gamma(a, x, upper)); });
}

MYDEV_INLINE double log_beta(double a, double b) { return lgamma(a) + lgamma(b) - lgamma(a + b); }

// The logarithm of the beta distribution's mass below x, which should lie below the mean.
MYDEV_INLINE double log_incomplete_beta(double a, double b, double x) {
  const double fraction = continued_fraction(1, [&](int n, double& numerator, double& denominator) {
    const double m = n / 2;
    numerator = x * (n % 2 == 0 ? m * (b - m) : -(a + m) * (a + b + m)) / ((a + n - 1) * (a + n));
    denominator = 1;
  });
  return a * log(x) + b * log1p(-x) - log_beta(a, b) + log(fraction / a);
}

// ATen's convention: the slope of a beta sample, over 1 - x.
MYDEV_INLINE double dirichlet_grad(double x, double alpha, double total) {
  const double beta = total - alpha;
  const bool upper = x > (alpha + 1) / (total + 2);
  return quantile_slope(alpha, upper, (alpha - 1) * log(x) + beta * log1p(-x) - log_beta(alpha, beta), [&](double a) {
    return log_incomplete_beta(upper ? beta : a, upper ? a : beta, upper ? 1 - x : x);
  });
}

}  // namespace mydev::device
