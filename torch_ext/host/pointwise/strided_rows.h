// Walks a result and its operands a row at a time. It does a small part of TensorIterator's job, with far less set-up.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "csrc/host/processor.h"

namespace torch_mydev::host {

class StridedRows {
 public:
  // In elements: of the result, and of two operands.
  using Offsets = std::array<int64_t, 3>;

  // Takes the dimensions from the innermost outwards.
  void AddDimension(int64_t size, Offsets strides);

  int64_t row_size() const { return dimensions_.front().size; }
  const Offsets& steps() const { return dimensions_.front().strides; }

  // Threads may divide a row, so `visit` is told how many elements to take.
  void ForEach(const mydev::host::Processor& processor, absl::FunctionRef<void(const Offsets&, int64_t)> visit) const;

 private:
  struct Dimension {
    int64_t size;
    Offsets strides;
  };

  c10::SmallVector<Dimension, 6> dimensions_ = {{1, {1, 1, 1}}};
};

// Of an elementwise op. The result is laid out as ATen would lay it out.
struct Broadcast {
  at::DimVector sizes;
  at::DimVector strides;
  StridedRows rows;
};

// `right` is null for a unary op. Gives nothing if the shapes disagree, or if the result would be channels-last.
std::optional<Broadcast> PlanBroadcast(const at::Tensor& left, const at::Tensor* right);

}  // namespace torch_mydev::host
