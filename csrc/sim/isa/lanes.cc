#include "csrc/sim/isa/lanes.h"

#ifdef MYDEV_SIM_MULTIVERSIONED
#include <immintrin.h>
#endif

namespace mydev::sim {
namespace {

template <class T>
void BlendOneByOne(T* destination, const T* source, LaneMask lanes) {
  for (const int lane : LanesOf(lanes)) destination[lane] = source[lane];
}

#ifdef MYDEV_SIM_MULTIVERSIONED
const bool kHasAvx2 = (__builtin_cpu_init(), __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                                                 __builtin_cpu_supports("bmi2"));
const bool kHasAvx512 = kHasAvx2 && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512vl");

template <class T>
[[gnu::target("avx512f")]] void BlendWithAvx512(T* destination, const T* source, LaneMask lanes) {
  for (int first = 0; first < kLanes; first += 64 / sizeof(T)) {
    const __m512i old = _mm512_loadu_si512(destination + first);
    _mm512_storeu_si512(destination + first, sizeof(T) == 4
                                                 ? _mm512_mask_loadu_epi32(old, lanes >> first, source + first)
                                                 : _mm512_mask_loadu_epi64(old, lanes >> first, source + first));
  }
}
#endif

template <class T>
void Blend(T* destination, const T* source, LaneMask lanes) {
#ifdef MYDEV_SIM_MULTIVERSIONED
  if (kHasAvx512) return BlendWithAvx512(destination, source, lanes);
#endif
  BlendOneByOne(destination, source, lanes);
}

}  // namespace

#ifdef MYDEV_SIM_MULTIVERSIONED
Handler PickForThisCpu(Handler baseline, Handler avx2, Handler avx512) {
  if (kHasAvx512) return avx512;
  return kHasAvx2 ? avx2 : baseline;
}
#endif

void BlendLanes(uint32_t* destination, const uint32_t* source, LaneMask lanes) { Blend(destination, source, lanes); }
void BlendLanes(uint64_t* destination, const uint64_t* source, LaneMask lanes) { Blend(destination, source, lanes); }

}  // namespace mydev::sim
