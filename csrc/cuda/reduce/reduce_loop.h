// Reduces any dimensions of any number of broadcast inputs. Layout, vector width, index width and the split over
// threads and blocks are handled here, once. The order of combining depends on the layout and the device alone.
//
// The device side is a struct that derives from its parameters, if it has any, and has:
//   Combiner                     one of combiners.cuh
//   map(position, inputs...)     the state of one element, from inputs in their compute types
//   finish(state, outputs...)    given a pointer to the element of each output, which it may also read
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/cuda/kernel.h"
#include "csrc/cuda/reduce/reduce_params.h"

namespace mydev::cuda {

// A bit for each dimension.
using DimSet = uint64_t;
inline constexpr DimSet kAllDims = ~DimSet{0};
constexpr DimSet OneDim(int64_t dim) { return DimSet{1} << static_cast<uint64_t>(dim); }

int64_t ReducedCount(DimSpan sizes, DimSet dims);
// `sizes` with 1 for each of `dims`.
Dims ReducedSizes(DimSpan sizes, DimSet dims);

constexpr int64_t PowerOfTwoAtLeast(int64_t n) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(n))); }
constexpr int ComputeSize(DType dtype) { return ElementSize(ComputeType(dtype)); }

// How many blocks of this size the device runs at once.
int64_t ResidentBlocks(int device, int64_t block_threads);

// A struct of device code, with the parameters it derives from.
struct DeviceOp {
  std::string_view file;  // The name of a device file.
  std::string type;       // In mydev::device, with its template arguments.
  int state_bytes;        // At least the size of its combiner's state; the kernel checks.
  KernelArgument params{&kNoParams, sizeof kNoParams};

  static constexpr device::NoParams kNoParams{};
};

// `params` must outlive the launch.
template <class Params>
KernelArgument ParamsOf(const Params& params) {
  return {static_cast<const void*>(&params), sizeof params};
}

// It has the loop's rank, or lacks the reduced dimensions. An absent one reaches finish() as a null pointer.
struct ReduceOutput {
  ReduceOutput(const Tensor& tensor) : tensor(&tensor), dtype(tensor.dtype()) {}
  ReduceOutput(const std::optional<Tensor>& tensor, DType dtype_if_absent)
      : tensor(tensor ? &*tensor : nullptr), dtype(tensor ? tensor->dtype() : dtype_if_absent) {}

  const Tensor* tensor;
  DType dtype;
};

enum class Positions : uint8_t {
  kUnused,    // The reduced dimensions are walked in the order of memory.
  kRowMajor,  // `position` counts the reduced elements as if they were flattened.
};

// The first input gives the sizes, and its layout guides the loop. With nothing to combine, finish() gets the identity.
absl::Status Reduce(const DeviceOp& op, absl::Span<const Tensor> inputs, DimSet dims,
                    absl::Span<const ReduceOutput> outputs, Stream stream, Positions positions = Positions::kUnused);

}  // namespace mydev::cuda
