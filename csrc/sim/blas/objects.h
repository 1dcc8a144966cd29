// The stand-in for cuBLASLt: its objects and numbers. They follow NVIDIA's documentation, not our caller's header.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

namespace mydev::sim::blas {

// NOLINTBEGIN(performance-enum-size): the library's own are as large as an int.
enum Status : int32_t {
  kSuccess = 0,
  kNotInitialized = 1,
  kInvalidValue = 7,
  kExecutionFailed = 13,
  kNotSupported = 15,
};
enum Type : int32_t { kF32 = 0, kF64 = 1, kF16 = 2, kBf16 = 14 };
enum ComputeType : int32_t { kCompute32 = 68, kCompute64 = 70, kComputeTf32 = 77 };
// NOLINTEND(performance-enum-size)

inline constexpr uint32_t kDefaultEpilogue = 1;
inline constexpr uint32_t kBiasEpilogue = 4;

constexpr uint32_t BytesOf(Type type) { return type == kF64 ? 8 : type == kF32 ? 4 : 2; }

struct Description {
  ComputeType compute;
  Type scale;
  int32_t transposes_a = 0;
  int32_t transposes_b = 0;
  uint32_t epilogue = kDefaultEpilogue;
  uint64_t bias = 0;
};

// Column-major.
struct Layout {
  Type type;
  uint64_t rows;
  uint64_t columns;
  int64_t leading;
  int32_t batches = 1;
  int64_t batch_stride = 0;
};

struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reductions = 7;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};
};

// A, B, C and D.
using Layouts = std::array<const Layout*, 4>;

struct Product {
  const Description& description;
  Layouts layouts;
  std::array<uint64_t, 4> addresses;
  double alpha;
  double beta;
};

// Queues a kernel on the simulator, which so applies its rules for streams, capture and bounds. In product.cc.
CUresult Launch(const Product& product, CUstream stream);

}  // namespace mydev::sim::blas
