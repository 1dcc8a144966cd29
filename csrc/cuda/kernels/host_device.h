// The base of the *_params.h headers, which declare kernel parameters once for launchers and kernels alike.
#pragma once

#ifdef __CUDACC_RTC__
// NVRTC has no standard library.
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;
#else
#include <cstdint>
#endif

#ifdef __CUDACC__
#define MYDEV_INLINE __device__ __forceinline__
#else
#define MYDEV_INLINE inline
#endif
