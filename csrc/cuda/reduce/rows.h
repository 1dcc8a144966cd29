// Launch shapes for the kernels of rows.cuh.
#pragma once

#include <optional>

#include "csrc/core/tensor.h"
#include "csrc/cuda/kernel.h"
#include "csrc/cuda/reduce/rows_params.h"

namespace mydev::cuda {

struct RowLaunch {
  device::RowPlan plan;
  LaunchShape shape;
};

// The dynamic shared memory that a block may fill.
int64_t RoomForRows(int device);

// If not, a reduction and an elementwise pass are faster.
bool SuitsOneBlockEach(int64_t rows, int64_t columns);

// For a kernel that keeps `operands` contiguous tensors on the chip, of which `first` is the first.
// It may also read `column_vectors` of `vector_dtype`, each with a value for each column.
RowLaunch PlanRows(const Tensor& first, int64_t rows, int64_t columns, int operands, int column_vectors = 0,
                   DType vector_dtype = DType::kFloat32);

// For a kernel that also sums down the columns, with one column vector. Each block takes group after group of rows, and
// has a thread for each vector of a row. Absent where a second pass over the operands is the better way.
std::optional<RowLaunch> PlanSummedRows(const Tensor& first, int operands, DType vector_dtype);

inline void* DataOrNull(const std::optional<Tensor>& tensor) { return tensor ? tensor->data() : nullptr; }

}  // namespace mydev::cuda
