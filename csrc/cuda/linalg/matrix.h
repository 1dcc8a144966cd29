// What the launchers of linalg.h share.
#pragma once

#include "csrc/cuda/kernel.h"
#include "csrc/cuda/linalg/linalg.h"
#include "csrc/cuda/linalg/matrix_params.h"

namespace mydev::cuda {

// `batch` has one to three dimensions.
device::Matrices AsMatrices(const Tensor& batch);

Tensor Submatrix(const Tensor& a, int64_t row, int64_t rows, int64_t column, int64_t columns);
// From an element to the last row and column.
Tensor Trailing(const Tensor& a, int64_t row, int64_t column);

// About half of more than one panel's columns, in whole panels.
inline int64_t FirstHalf(int64_t columns) { return RoundUp(columns / 2, device::kPanelWidth); }

// A copy, unless `a` is real.
absl::StatusOr<Tensor> Conjugated(const Tensor& a, Stream stream);

// c -= a b
absl::Status SubtractProduct(const Tensor& c, const Tensor& a, const Tensor& b, Stream stream);

// A block for each matrix, with shared memory for it if it fits.
LaunchShape PanelLaunch(const Tensor& panel);

// For a kernel whose first two parameters are those of device::with_panel.
template <class... Arguments>
absl::Status LaunchOnPanel(const Kernel& kernel, const Tensor& panel, Stream stream, const Arguments&... arguments) {
  const LaunchShape shape = PanelLaunch(panel);
  return kernel.Launch(stream, shape, AsMatrices(panel), shape.shared_bytes > 0, arguments...);
}

}  // namespace mydev::cuda
