// A processor's limits, to measure kernels against: float32 arithmetic, and reading from memory.
//
//   g++ -O2 -march=native -fopenmp benchmarks/peak.cc -o build/peak && build/peak
#include <omp.h>

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <vector>

namespace {

// As wide as the registers that the compiler may use.
using Vec = float __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
constexpr int kChains = 12;

volatile float sink = 0;

// Every thread applies `step` to each of its independent chains, `steps` times.
template <class Step>
double BestSeconds(size_t steps, Step step) {
  double best = 1e9;
  for (int round = 0; round < 9; ++round) {
    const double start = omp_get_wtime();
#pragma omp parallel
    {
      const size_t first_chain = omp_get_thread_num() * kChains;
      Vec chains[kChains];
      for (Vec& chain : chains) chain = Vec{} + sink;
      for (size_t i = 0; i < steps; ++i) {
#pragma GCC unroll 16
        for (int c = 0; c < kChains; ++c) chains[c] = step(chains[c], (first_chain + c) * steps + i);
      }
      for (const Vec& chain : chains) {
        for (size_t lane = 0; lane < sizeof(Vec) / sizeof(float); ++lane) sink = chain[lane];
      }
    }
    best = std::min(best, omp_get_wtime() - start);
  }
  return best;
}

}  // namespace

int main() {
  const size_t chains = omp_get_max_threads() * kChains;
  constexpr size_t kSteps = 20'000'000;
  const double multiplying = BestSeconds(kSteps, [](Vec x, size_t) { return x * 0.5F + 1; });
  std::printf("%.0f GFLOP/s\n", 2e-9 * kSteps * chains * (sizeof(Vec) / sizeof(float)) / multiplying);

  const std::vector<Vec> memory((size_t{1} << 30) / sizeof(Vec), Vec{} + 1);
  const double reading = BestSeconds(memory.size() / chains, [&](Vec sum, size_t i) { return sum + memory[i]; });
  std::printf("%.1f GB/s\n", 1e-9 * memory.size() * sizeof(Vec) / reading);
}
