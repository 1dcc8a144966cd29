#include <cmath>
#include <limits>
#include <random>

#include "test/cpp/sim/harness.h"

namespace mydev::sim {
namespace {

using MathLibrary = SimTest;

// The error bounds are those of the CUDA programming guide, taking the larger of float and double.
struct MathCase {
  const char* name;
  long double (*reference)(long double, long double);
  int ulps;
};

#define UNARY(name, ulps) {#name, [](long double x, long double) { return std::name(x); }, ulps}
#define BINARY(name, ulps) {#name, [](long double x, long double y) { return std::name(x, y); }, ulps}
const MathCase kCases[] = {
    UNARY(exp, 2),    UNARY(exp2, 2),  UNARY(expm1, 1),      UNARY(log, 1),       UNARY(log2, 1),    UNARY(log10, 2),
    UNARY(log1p, 1),  UNARY(cbrt, 1),  UNARY(sin, 2),        UNARY(cos, 2),       UNARY(tan, 4),     UNARY(asin, 2),
    UNARY(acos, 2),   UNARY(atan, 2),  UNARY(sinh, 3),       UNARY(cosh, 2),      UNARY(tanh, 2),    UNARY(asinh, 3),
    UNARY(acosh, 4),  UNARY(atanh, 3), UNARY(erf, 2),        UNARY(erfc, 5),      UNARY(tgamma, 10), UNARY(lgamma, 6),
    UNARY(round, 0),  UNARY(rint, 0),  UNARY(floor, 0),      UNARY(logb, 0),      BINARY(pow, 4),    BINARY(atan2, 3),
    BINARY(hypot, 3), BINARY(fmod, 0), BINARY(remainder, 0), BINARY(copysign, 0),
};

constexpr Shape kShape{.blocks = 8, .threads = 128};

// Special values and magnitudes from subnormal to huge, mixed so that every warp diverges.
template <class T>
std::vector<T> Inputs(int seed) {
  using Limits = std::numeric_limits<T>;
  const T special[] = {0, 1, 2, 0.5, 2.5, Limits::infinity(), Limits::quiet_NaN(), Limits::denorm_min(), Limits::max()};
  std::mt19937 random(seed);
  std::vector<T> values(kShape.blocks * kShape.threads);
  for (T& value : values) {
    const int span = random() % 4 == 0 ? Limits::max_exponent - 1 : 5;
    value =
        std::ldexp(std::uniform_real_distribution<T>(1, 2)(random), std::uniform_int_distribution(-span, span)(random));
    if (random() % 8 == 0) value = special[random() % std::size(special)];
    if (random() % 2 == 0) value = -value;
  }
  return values;
}

template <class T>
bool IsWithin(T actual, T expected, int ulps) {
  if (std::isnan(expected) || std::isnan(actual)) return std::isnan(expected) && std::isnan(actual);
  for (int i = 0; i < ulps; ++i) actual = std::nextafter(actual, expected);
  return actual == expected;
}

template <class T>
void CompareWithLibm(const std::string& suffix) {
  CUmodule module = Load(ReadFile(COMPILED_PTX_DIR "/math.ptx"));
  const std::vector<T> xs = Inputs<T>(1);
  const std::vector<T> ys = Inputs<T>(2);
  const auto run = [&, x = Buffer(xs), y = Buffer(ys), out = Buffer<T>(xs.size())](const std::string& name) {
    Check(Launch(Function(module, name + suffix), kShape, out.address, x.address, y.address));
    return out.Read();
  };
  for (const MathCase& c : kCases) {
    const std::vector<T> actual = run(c.name);
    for (size_t i = 0; i < xs.size(); ++i) {
      // The guide gives no bound for lgamma near its negative zeros.
      if (c.name == std::string("lgamma") && xs[i] > -24 && xs[i] < -2) continue;
      const auto expected = static_cast<T>(c.reference(xs[i], ys[i]));
      if (IsWithin(actual[i], expected, c.ulps)) continue;
      ADD_FAILURE() << c.name << std::hexfloat << "(" << xs[i] << ", " << ys[i] << ") is " << actual[i] << ", not "
                    << expected;
      break;
    }
  }
  // These two must be computed in T itself.
  const std::vector<T> roots = run("sqrt");
  for (size_t i = 0; i < xs.size(); ++i) ASSERT_TRUE(IsWithin(roots[i], std::sqrt(xs[i]), 0)) << xs[i];
  const std::vector<T> next = run("nextafter");
  for (size_t i = 0; i < xs.size(); ++i) ASSERT_TRUE(IsWithin(next[i], std::nextafter(xs[i], ys[i]), 0)) << xs[i];
}

TEST_F(MathLibrary, FloatFunctionsMatchLibm) { CompareWithLibm<float>("_float"); }
TEST_F(MathLibrary, DoubleFunctionsMatchLibm) { CompareWithLibm<double>("_double"); }

}  // namespace
}  // namespace mydev::sim
