// Every kind of indexing is a gather from, or a scatter to, a Selection. An index out of range touches no memory, and
// the next wait for its stream reports it.
#pragma once

#include <cstdint>

#include "csrc/core/scalar.h"
#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

enum class Negative : uint8_t { kRefused, kFromEnd };

struct IndexedDim {
  Tensor index;  // Of integers; broadcast to the selection's sizes.
  int64_t size;
  int64_t stride;
};

// The element at each position is that of `base`, plus index times stride for each of `dims`.
struct Selection {
  Tensor base;
  absl::InlinedVector<IndexedDim, 2> dims;
  Negative negative = Negative::kRefused;
};

// As in gather(): `index` has the tensor's rank, and the selection has its sizes.
Selection SelectElements(const Tensor& tensor, int dim, const Tensor& index);
// As in index_select(), but with an index of any rank, whose dimensions replace `dim`.
Selection SelectSlices(const Tensor& tensor, int dim, const Tensor& index, Negative negative = Negative::kRefused);

// `out` has the selection's sizes and dtype.
absl::Status Gather(const Tensor& out, const Selection& source, Stream stream);

enum class Combine : uint8_t { kAssign, kAdd, kMultiply, kMaximum, kMinimum };

enum class Order : uint8_t {
  kAny,
  kFixed,  // Values for one element are combined in row-major order, long runs by chunks. Slower: it sorts.
};

// `values` is broadcast, and converted unless it is assigned. Sums and products of narrow floats round once.
absl::Status Scatter(const Selection& target, const Tensor& values, Combine combine, Order order, Stream stream);
absl::Status ScatterFill(const Selection& target, const Scalar& value, Stream stream);

}  // namespace mydev::cuda
