// Elementwise work on lists of tensors in few launches.
//
// The tensors at one position of the lists are dense and alike in layout, but for 0-dim extras such as step counts.
// All that a kernel visits have the dtype of the first.
#pragma once

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "csrc/cuda/kernel.h"
#include "csrc/cuda/optim/multi_tensor_params.h"
#include "csrc/cuda/pointwise/elementwise.h"

namespace mydev::cuda {

// At most device::kMaxLists lists of one length, which is not zero.
using TensorLists = std::vector<std::vector<Tensor>>;

// Calls `launch` for each table that the lists fill, with a block for each chunk. Empty tensors are left out.
// `numbers` has none, one for all positions, or one for each.
absl::Status ForEachTable(const TensorLists& lists, absl::Span<const Scalar> numbers,
                          absl::FunctionRef<absl::Status(const device::TensorTable&, const LaunchShape&)> launch);

template <class... Arguments>
absl::Status LaunchOverLists(const Kernel& kernel, const TensorLists& lists, Stream stream,
                             const Arguments&... arguments) {
  return ForEachTable(lists, {}, [&](const device::TensorTable& table, const LaunchShape& shape) {
    return kernel.Launch(stream, shape, table, arguments...);
  });
}

// lists[0] = function(the other lists..., the one element of `shared` if given, a number if any are given).
absl::Status MapLists(const DeviceFunction& function, const TensorLists& lists, const std::optional<Tensor>& shared,
                      absl::Span<const Scalar> numbers, Stream stream);

enum class NormOrder : uint8_t { kInfinity, kOne, kTwo };

// Writes the norm of each tensor of lists[0], none of them empty, to the 0-dim tensor beside it in lists[1].
absl::Status NormLists(const TensorLists& lists, NormOrder order, Stream stream);

}  // namespace mydev::cuda
