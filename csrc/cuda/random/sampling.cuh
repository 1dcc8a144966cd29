// Distributions whose parameters are tensors. Each element draws from the subsequence of its row-major index.
#pragma once

#include "csrc/cuda/kernels/errors.cuh"
#include "csrc/cuda/kernels/philox.cuh"
#include "csrc/cuda/sort/search.cuh"

namespace mydev::device {

template <class T>
MYDEV_INLINE bool sample_bernoulli(T probability, const ErrorSink& sink, int64_t index, const PhiloxState& state) {
  if (!(probability >= 0 && probability <= 1)) report_error(sink);
  return RandomStream(state, index).open_uniforms<T>()[0] < probability;
}

template <class T>
MYDEV_INLINE T sample_rrelu(T x, T& slope, T lower, T upper, int64_t index, const PhiloxState& state) {
  slope = x <= 0 ? lower + RandomStream(state, index).uniform<T>() * (upper - lower) : 1;
  return x * slope;
}

template <class T>
MYDEV_INLINE void check_weight(T weight, const ErrorSink& sink) {
  if (!(weight >= 0 && weight < highest<T>())) report_error(sink);
}

// `totals` are the running sums of one row of `weights`.
template <class T>
MYDEV_INLINE int64_t sample_category(const T* weights, const double* totals, int64_t count,
                                     const ErrorSink& infinite_sum, const ErrorSink& zero_sum, int64_t index,
                                     const PhiloxState& state) {
  const double sum = totals[count - 1], target = RandomStream(state, index).uniform<double>() * sum;
  if (!(sum > 0 && sum < highest<double>())) report_error(sum <= 0 ? zero_sum : infinite_sum);
  int64_t chosen = partition_point(int64_t{0}, count - 1, [&](int64_t i) { return totals[i] <= target; });
  // The rounding of a parallel sum can leave a sliver to a weight of zero.
  while (chosen > 0 && load(weights + chosen) == 0) --chosen;
  return chosen;
}

// Marsaglia and Tsang, "A simple method for generating gamma variables". Results are at least `smallest`.
MYDEV_INLINE double sample_gamma(double shape, double smallest, int64_t index, const PhiloxState& state) {
  if (!(shape > 0 && shape < highest<double>())) return maximum(shape, smallest);
  RandomStream random(state, index);
  double boost = 1;
  if (shape < 1) {
    boost = exp(log(random.open_uniforms<double>()[0]) / shape);
    shape += 1;
  }
  const double d = shape - 1.0 / 3;
  while (true) {
    const double x = random.normal<double>();
    const double root = 1 + x * rsqrt(9 * d);
    const double v = root * root * root;
    if (v > 0 && log(random.open_uniforms<double>()[0]) < x * x / 2 + d * (1 - v + log(v))) {
      return maximum(boost * d * v, smallest);
    }
  }
}

// Below this mean, counting is cheap; from it on, the hat functions below are valid.
constexpr double kLeastMeanForRejection = 10;

// Hörmann's transformed rejection with squeeze: the loop that his Poisson (PTRS) and binomial (BTRS) samplers share.
struct RejectionHat {
  double a, b, centre, squeeze, scale;

  template <class LogDensity>
  MYDEV_INLINE double sample(RandomStream& random, double largest, LogDensity log_density) const {
    while (true) {
      const auto draws = random.open_uniforms<double>();
      const double u = draws[0] - 0.5;
      const double margin = 0.5 - abs(u);
      const double k = floor((2 * a / margin + b) * u + centre);
      if (k < 0 || k > largest) continue;
      if (margin >= 0.07 && draws[1] <= squeeze) return k;
      if (log(draws[1] * scale / (a / (margin * margin) + b)) <= log_density(k)) return k;
    }
  }
};

MYDEV_INLINE double sample_poisson(double rate, const ErrorSink& sink, int64_t index, const PhiloxState& state) {
  if (!(rate >= 0)) report_error(sink);
  if (!(rate > 0 && rate < highest<double>())) return rate;
  RandomStream random(state, index);
  if (rate < kLeastMeanForRejection) {
    double count = 0;
    double mass = exp(-rate);
    for (double left = random.uniform<double>(); left > mass && mass > 0; mass *= rate / ++count) left -= mass;
    return count;
  }
  const double b = 0.931 + 2.53 * sqrt(rate);
  const RejectionHat hat{-0.059 + 0.02483 * b, b, rate + 0.43, 0.9277 - 3.6224 / (b - 2), 1.1239 + 1.1328 / (b - 3.4)};
  return hat.sample(random, highest<double>(), [&](double k) { return k * log(rate) - rate - lgamma(k + 1); });
}

MYDEV_INLINE double sample_binomial(double trials, double probability, int64_t index, const PhiloxState& state) {
  if (trials <= 0 || probability <= 0) return 0;
  if (probability >= 1) return trials;
  if (!(trials * probability < highest<double>())) return trials * probability;
  RandomStream random(state, index);
  const double p = minimum(probability, 1 - probability);
  double count = 0;
  if (trials * p < kLeastMeanForRejection) {
    // The waits between successes are geometric.
    for (double used = 0; (used += ceil(log(random.open_uniforms<double>()[0]) / log1p(-p))) <= trials;) ++count;
  } else {
    const double deviation = sqrt(trials * p * (1 - p));
    const double b = 1.15 + 2.53 * deviation;
    const RejectionHat hat{-0.0873 + 0.0248 * b + 0.01 * p, b, trials * p + 0.5, 0.92 - 4.2 / b,
                           (2.83 + 5.1 / b) * deviation};
    const auto log_weight = [&](double k) { return k * log(p / (1 - p)) - lgamma(k + 1) - lgamma(trials - k + 1); };
    const double at_mode = log_weight(floor((trials + 1) * p));
    count = hat.sample(random, trials, [&](double k) { return log_weight(k) - at_mode; });
  }
  return p == probability ? count : trials - count;
}

}  // namespace mydev::device
