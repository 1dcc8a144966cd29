#include "csrc/cuda/pointwise/copy.h"

#include <algorithm>
#include <utility>

#include "csrc/cuda/kernel.h"
#include "csrc/cuda/pointwise/elementwise.h"
#include "csrc/cuda/pointwise/elementwise_walk.h"
#include "csrc/cuda/pointwise/transpose_params.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

constexpr DeviceFunction kIdentity{"elementwise.cuh", "identity"};

bool IsAllZeroBits(const Scalar& value, DType dtype) { return Encode(value, dtype).bytes == ScalarBytes{}.bytes; }

// `layout` is that of the target and the source, which is contiguous along `row_dim`.
template <class Index>
absl::Status CopyTransposed(const Tensor& to, const Tensor& from, MergedLayout layout, size_t row_dim, Stream stream) {
  using device::kTransposeTile;
  device::TransposePlan<Index> plan = {.columns = static_cast<Index>(layout.sizes[0]),
                                       .rows = static_cast<Index>(layout.sizes[row_dim]),
                                       .to_row_stride = static_cast<Index>(layout.strides[0][row_dim]),
                                       .from_column_stride = static_cast<Index>(layout.strides[1][0])};
  std::swap(layout.sizes[1], layout.sizes[row_dim]);
  for (Dims& strides : layout.strides) std::swap(strides[1], strides[row_dim]);
  for (const size_t dim : {0, 1}) {
    layout.sizes[dim] = CeilDiv(layout.sizes[dim], kTransposeTile);
    for (Dims& strides : layout.strides) strides[dim] *= kTransposeTile;
  }
  plan.tiles = MakeShape<Index>(layout.sizes);
  plan.to = MakeStrided<Index>(to.data(), layout.strides[0]);
  plan.from = MakeStrided<Index>(from.data(), layout.strides[1]);
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel,
                         GetKernel("transpose.cuh", "transpose", BitsType(to.element_size()), kIndexType<Index>));
  return kernel.Launch(stream, {{plan.tiles.numel}, {kTransposeTile, device::kTransposeRows}}, plan);
}

absl::Status CopyStrided(const Tensor& to, const Tensor& from, Stream stream) {
  // Narrower sides would leave most of a tile empty.
  constexpr int64_t kShortestSide = device::kTransposeTile / 2;
  if (to.numel() >= kShortestSide * kShortestSide) {
    const Dims from_strides = from.BroadcastStrides(to.sizes());
    MYDEV_ASSIGN_OR_RETURN(const MergedLayout layout,
                           MergeDims(to.sizes(), {to.strides(), from_strides}, DimOrder::kByStrides));
    const size_t row_dim = TransposedDim(layout, 1);
    if (row_dim > 0 && layout.strides[0][0] == 1 && std::min(layout.sizes[0], layout.sizes[row_dim]) >= kShortestSide &&
        !PlanTurning(layout, {{&to, false}, {&from, true}}, stream.device)) {
      return WithIndexType(layout.FitsInt32(), [&]<class Index>(Index) {
        return CopyTransposed<Index>(to, from, layout, row_dim, stream);
      });
    }
  }
  return Map(kIdentity, BitsType(to.element_size()), to.AsBits(), {from.AsBits()}, stream);
}

}  // namespace

absl::Status Copy(const Tensor& to, const Tensor& from, Stream stream) {
  if (to.numel() == 0) return absl::OkStatus();
  if (to.dtype() != from.dtype()) return Map(kIdentity, from.dtype(), to, {from}, stream);
  if (to.sizes() == from.sizes() && to.strides() == from.strides() && to.IsDense()) {
    if (to.data() == from.data()) return absl::OkStatus();
    return GetEngine().Copy({to.data(), to.device()}, {from.data(), from.device()}, to.numel() * to.element_size(),
                            stream);
  }
  return CopyStrided(to, from, stream);
}

absl::Status Fill(const Tensor& out, const Scalar& value, Stream stream) {
  if (out.numel() > 0 && out.IsDense() && IsAllZeroBits(value, out.dtype())) {
    return GetEngine().FillBytes(out.data(), 0, out.numel() * out.element_size(), stream);
  }
  return Map(kIdentity, out.dtype(), out, {value}, stream);
}

absl::StatusOr<Tensor> Contiguous(const Tensor& input, Stream stream) {
  return Contiguous(input, input.dtype(), stream);
}

absl::StatusOr<Tensor> Contiguous(const Tensor& input, DType dtype, Stream stream) {
  if (input.dtype() == dtype && input.IsContiguous()) return input;
  MYDEV_ASSIGN_OR_RETURN(Tensor copy, Empty(input.sizes(), dtype, stream));
  MYDEV_RETURN_IF_ERROR(Copy(copy, input, stream));
  return copy;
}

absl::Status WriteContiguous(const Tensor& out, DType dtype, Stream stream,
                             absl::FunctionRef<absl::Status(const Tensor&)> write) {
  if (out.dtype() == dtype && out.IsContiguous()) return write(out);
  MYDEV_ASSIGN_OR_RETURN(const Tensor temporary, Empty(out.sizes(), dtype, stream));
  MYDEV_RETURN_IF_ERROR(write(temporary));
  return Copy(out, temporary, stream);
}

}  // namespace mydev::cuda
