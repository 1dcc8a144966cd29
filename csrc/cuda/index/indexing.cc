#include "csrc/cuda/index/indexing.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/index/bytes.h"
#include "csrc/cuda/index/indexing_params.h"
#include "csrc/cuda/kernel.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/cuda/pointwise/elementwise.h"
#include "csrc/cuda/sort/sort.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {
namespace {

constexpr std::string_view kIndexingFile = "indexing.cuh";

std::string WithCombine(std::string_view function, Combine combine) {
  constexpr std::array<std::string_view, 5> kNames{"Assign", "Add", "Multiply", "Maximum", "Minimum"};
  return Instantiate(function, kNames[static_cast<int>(combine)]);
}

// `operands` and then the selection's indices. With `unit_bytes`, the kernel's pointers are to bytes.
absl::StatusOr<std::vector<Operand>> WithIndices(std::vector<Operand> operands, const Selection& selection,
                                                 Stream stream, int unit_bytes = 0) {
  MYDEV_REQUIRE(selection.dims.size() <= device::kMaxIndices, kUnimplemented, "kernels take at most ",
                device::kMaxIndices, " index tensors, but there are ", selection.dims.size(), ".");
  device::IndexedDims dims{};
  MYDEV_ASSIGN_OR_RETURN(dims.errors, GetIndexErrorSink(stream));
  dims.wraps = selection.negative == Negative::kFromEnd;
  dims.unit_bytes = unit_bytes;
  for (size_t i = 0; i < selection.dims.size(); ++i) {
    dims.sizes[i] = selection.dims[i].size;
    dims.strides[i] = selection.dims[i].stride * (unit_bytes > 0 ? selection.base.element_size() : 1);
  }
  operands.push_back(Operand::Struct("IndexedDims", dims));
  for (const IndexedDim& dim : selection.dims) operands.push_back(Operand::Exact(dim.index));
  return operands;
}

// 1 for each dimension along which no index changes, else 0.
Dims SliceDims(const Selection& selection) {
  Dims is_slice(selection.base.rank(), 1);
  for (const IndexedDim& dim : selection.dims) {
    const Dims strides = dim.index.BroadcastStrides(selection.base.sizes());
    for (size_t i = 0; i < strides.size(); ++i) is_slice[i] &= strides[i] == 0;
  }
  return is_slice;
}

// Moves between a plain tensor and a selection, by the widest units that whole slices allow.
absl::Status MoveUnits(std::string_view function, const Tensor& plain, Selection selection, Stream stream) {
  Dims jumps;
  for (const IndexedDim& dim : selection.dims) jumps.push_back(dim.stride);
  const UnitMove move = JoinIntoUnits(plain, selection.base, SliceDims(selection), jumps);
  for (IndexedDim& dim : selection.dims) {
    dim.index = dim.index.AsStrided(move.to.sizes(), dim.index.BroadcastStrides(plain.sizes()));
  }
  MYDEV_ASSIGN_OR_RETURN(const auto operands, WithIndices({Operand::Address(move.to), Operand::Address(move.from)},
                                                          selection, stream, move.unit_bytes));
  return ForEach({kIndexingFile, function}, DType::kUInt8, move.to.sizes(), operands, stream);
}

absl::Status ScatterAtomically(const Selection& target, Operand value, Combine combine, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const auto operands,
                         WithIndices({std::move(value), Operand::Address(target.base)}, target, stream));
  return ForEach({kIndexingFile, WithCombine("scatter_value", combine)}, target.base.dtype(), target.base.sizes(),
                 operands, stream);
}

// Every element that the selection could choose.
Tensor Reachable(const Selection& selection) {
  Dims sizes;
  Dims strides;
  const auto add = [&](int64_t size, int64_t stride) {
    sizes.push_back(stride == 0 ? std::min<int64_t>(size, 1) : size);
    strides.push_back(stride);
  };
  for (int dim = 0; dim < selection.base.rank(); ++dim) add(selection.base.size(dim), selection.base.stride(dim));
  for (const IndexedDim& dim : selection.dims) add(dim.size, dim.stride);
  return selection.base.AsStrided(sizes, strides);
}

absl::Status ScatterInComputeType(Selection target, const Tensor& values, Combine combine, Stream stream) {
  const Tensor narrow = Reachable(target);
  MYDEV_ASSIGN_OR_RETURN(const Tensor memory, Empty({narrow.Extent()}, ComputeType(narrow.dtype()), stream));
  const Tensor wide = memory.AsStrided(narrow.sizes(), narrow.strides());
  MYDEV_RETURN_IF_ERROR(Copy(wide, narrow, stream));
  target.base = memory.AsStrided(target.base.sizes(), target.base.strides());
  MYDEV_RETURN_IF_ERROR(ScatterAtomically(target, values, combine, stream));
  return Copy(narrow, wide, stream);
}

// `target` has a first dimension of stride 0, with a position for each key. `rows` is contiguous and as large.
absl::Status CombineRuns(const Tensor& target, const Tensor& rows, const Tensor& keys, const Tensor& order,
                         Combine combine, Stream stream) {
  Dims sizes(target.sizes().begin(), target.sizes().end());
  Dims strides = ContiguousStrides(sizes);
  const device::SortedKeys sorted = {static_cast<const int64_t*>(keys.data()),
                                     static_cast<const int64_t*>(order.data()), sizes[0], std::exchange(strides[0], 0)};
  const Operand described = Operand::Struct("SortedKeys", sorted);
  Dims position(sizes.size(), 0);
  position[0] = 1;
  constexpr int64_t kChunk = int64_t{1} << device::kLogScatterChunk;
  MYDEV_ASSIGN_OR_RETURN(const Tensor partials, Empty({CeilDiv(sorted.count, kChunk - 1), sorted.row_length},
                                                      ComputeType(rows.dtype()), stream));
  const auto columns_of = [&](const Tensor& matrix) { return Operand::Address(matrix.AsStrided(sizes, strides)); };
  for (int64_t level = 1; (sizes[0] /= kChunk) > 0; ++level) {
    MYDEV_RETURN_IF_ERROR(ForEach({kIndexingFile, WithCombine("combine_chunk", combine)}, rows.dtype(), sizes,
                                  {columns_of(rows), columns_of(partials), Operand::Offset(position),
                                   Operand::Exact(level, DType::kInt32), described},
                                  stream));
  }
  sizes[0] = sorted.count;
  return ForEach(
      {kIndexingFile, WithCombine("scatter_run", combine)}, rows.dtype(), sizes,
      {columns_of(rows), columns_of(partials), Operand::Address(target), Operand::Offset(position), described}, stream);
}

// Sorts the offsets of the slices, so that each element has one writer.
absl::Status ScatterInOrder(const Selection& target, const Tensor& values, Combine combine, Stream stream) {
  const Tensor& base = target.base;
  const Dims is_slice = SliceDims(target);
  Dims key_sizes(base.sizes().begin(), base.sizes().end());
  Dims keys_first;
  Dims slice_dims;
  Dims run_sizes{0};
  Dims run_strides{0};
  for (int dim = 0; dim < base.rank(); ++dim) {
    // An expanded index repeats an element along a dimension in which the base stands still.
    if (is_slice[dim] == 0 || base.stride(dim) == 0) {
      keys_first.push_back(dim);
      continue;
    }
    key_sizes[dim] = 1;
    slice_dims.push_back(dim);
    run_sizes.push_back(base.size(dim));
    run_strides.push_back(base.stride(dim));
  }
  keys_first.insert(keys_first.end(), slice_dims.begin(), slice_dims.end());
  const int64_t count = run_sizes[0] = Product(key_sizes);

  Selection slices = target;
  for (IndexedDim& dim : slices.dims)
    dim.index = dim.index.AsStrided(key_sizes, dim.index.BroadcastStrides(base.sizes()));
  MYDEV_ASSIGN_OR_RETURN(const Tensor keys, Empty(key_sizes, DType::kInt64, stream));
  MYDEV_ASSIGN_OR_RETURN(const auto operands, WithIndices({Operand::Offset(base.strides())}, slices, stream));
  MYDEV_RETURN_IF_ERROR(
      Map({kIndexingFile, "scatter_key", /*vectorize=*/false}, DType::kInt64, keys, operands, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor sorted, Empty({count}, DType::kInt64, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor order, Empty({count}, DType::kInt64, stream));
  MYDEV_RETURN_IF_ERROR(Sort(keys.AsStrided({count}, {1}), /*descending=*/false, sorted, order, stream));

  MYDEV_ASSIGN_OR_RETURN(const Tensor rows, Contiguous(values.Permute(keys_first), base.dtype(), stream));
  return CombineRuns(base.AsStrided(run_sizes, run_strides), rows, sorted, order, combine, stream);
}

// Converting a large table costs more than sorting a few updates to it.
bool IsFewUpdates(const Selection& target) {
  constexpr int64_t kLargeTable = int64_t{1} << 22;
  constexpr int64_t kElementsPerUpdate = 16;
  return Reachable(target).Extent() > std::max(kLargeTable, kElementsPerUpdate * target.base.numel());
}

}  // namespace

Selection SelectElements(const Tensor& tensor, int dim, const Tensor& index) {
  if (tensor.rank() == 0) return SelectElements(tensor.Unsqueeze(0), 0, index);
  if (index.rank() == 0) return SelectElements(tensor, dim, index.Unsqueeze(0));
  Dims strides(tensor.strides().begin(), tensor.strides().end());
  strides[dim] = 0;
  return {tensor.AsStrided(index.sizes(), strides), {{index, tensor.size(dim), tensor.stride(dim)}}};
}

Selection SelectSlices(const Tensor& tensor, int dim, const Tensor& index, Negative negative) {
  if (tensor.rank() == 0) return SelectSlices(tensor.Unsqueeze(0), 0, index, negative);
  Dims sizes(tensor.sizes().begin(), tensor.sizes().end());
  Dims strides(tensor.strides().begin(), tensor.strides().end());
  sizes.insert(sizes.erase(sizes.begin() + dim), index.sizes().begin(), index.sizes().end());
  strides.insert(strides.erase(strides.begin() + dim), index.rank(), 0);
  Tensor aligned = index;
  for (int i = dim + 1; i < tensor.rank(); ++i) aligned = aligned.Unsqueeze(aligned.rank());
  return {tensor.AsStrided(sizes, strides), {{aligned, tensor.size(dim), tensor.stride(dim)}}, negative};
}

absl::Status Gather(const Tensor& out, const Selection& source, Stream stream) {
  if (out.numel() == 0) return absl::OkStatus();
  return MoveUnits("gather_units", out.Expand(source.base.sizes()), source, stream);
}

absl::Status Scatter(const Selection& target, const Tensor& values, Combine combine, Order order, Stream stream) {
  if (target.base.numel() == 0) return absl::OkStatus();
  const Tensor expanded = values.Expand(target.base.sizes());
  const DType dtype = target.base.dtype();
  const bool rounds = (combine == Combine::kAdd || combine == Combine::kMultiply) && ComputeType(dtype) != dtype;
  const bool lacks_atomics = (combine != Combine::kAssign && IsInteger(dtype) && ElementSize(dtype) == 1) ||
                             (combine == Combine::kMultiply && dtype == DType::kComplex128);
  const bool order_matters = combine == Combine::kAssign || !IsInteger(dtype);
  if ((order == Order::kFixed && order_matters) || lacks_atomics || (rounds && IsFewUpdates(target))) {
    return ScatterInOrder(target, expanded, combine, stream);
  }
  if (combine == Combine::kAssign) return MoveUnits("scatter_units", expanded, target, stream);
  return rounds ? ScatterInComputeType(target, expanded, combine, stream)
                : ScatterAtomically(target, expanded, combine, stream);
}

absl::Status ScatterFill(const Selection& target, const Scalar& value, Stream stream) {
  if (target.base.numel() == 0) return absl::OkStatus();
  return ScatterAtomically(target, value, Combine::kAssign, stream);
}

}  // namespace mydev::cuda
