// The inner loops of the host engine, as launchers see them: a table for each instruction set and element type.
//
// Each family declares its part of the table in its kernels.h, and fills it in its loops.h. There a `void*` points to
// the table's element type, and a `float*` to float32, in which all arithmetic is done.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "csrc/core/dtype.h"

namespace mydev::host {

inline constexpr int64_t kCacheLine = 64;
inline constexpr int64_t kFloatsPerLine = kCacheLine / sizeof(float);

// Carries its element type, so that one launcher serves them all.
struct TypedPointer {
  TypedPointer(const float* floats = nullptr) : data(floats) {}  // NOLINT(google-explicit-constructor)
  TypedPointer(const void* data, DType dtype) : data(data), dtype(dtype) {}

  int64_t Bytes(int64_t elements) const { return elements * ElementSize(dtype); }
  TypedPointer operator+(int64_t elements) const { return {static_cast<const char*>(data) + Bytes(elements), dtype}; }

  const void* data;
  DType dtype = DType::kFloat32;
};

// The same for results.
struct MutablePointer {
  MutablePointer(float* floats = nullptr) : data(floats) {}  // NOLINT(google-explicit-constructor)
  MutablePointer(void* data, DType dtype) : data(data), dtype(dtype) {}

  MutablePointer operator+(int64_t elements) const {
    return {static_cast<char*>(data) + elements * ElementSize(dtype), dtype};
  }

  void* data;
  DType dtype = DType::kFloat32;
};

struct Kernels {
  DType dtype;
  const struct AttentionKernels* attention;
  const struct ConvKernels* conv;
  const struct GemmKernels* gemm;
  const struct NormKernels* norm;
  const struct PointwiseKernels* pointwise;
  const struct SpatialKernels* spatial;
};

struct InstructionSet {
  int lanes;
  int panel_width;
  std::span<const Kernels> tables;
  const struct OptimKernels* optim;
  const struct QuantKernels* quant;  // A row for each format of weights.

  // Needs a dtype that arch/kernel_table.h lists.
  const Kernels& For(DType dtype) const { return *std::ranges::find(tables, dtype, &Kernels::dtype); }
  const Kernels& float32() const { return tables.front(); }
};

// A row in a table of ways to solve a problem, in order of preference.
template <class Problem, class Plan>
struct Candidate {
  std::string_view name;
  bool (*suits)(const InstructionSet& isa, const Problem& problem);  // Null in the last row, which suits all.
  Plan plan;
};

template <class Problem, class Plan>
const Candidate<Problem, Plan>& FirstThatSuits(const Candidate<Problem, Plan>* row, const InstructionSet& isa,
                                               const Problem& problem) {
  while (row->suits != nullptr && !row->suits(isa, problem)) ++row;
  return *row;
}

}  // namespace mydev::host
