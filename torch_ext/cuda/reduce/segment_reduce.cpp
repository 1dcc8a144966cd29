
#include <limits>

#include "csrc/cuda/pointwise/elementwise.h"
#include "csrc/cuda/reduce/segment_reduce_params.h"
#include "torch_ext/aten/checks.h"
#include "torch_ext/cuda/reduce/reduce.h"
#include "torch_ext/dispatch/op_table.h"

namespace torch_mydev {
namespace {

namespace cuda = mydev::cuda;
using cuda::Operand;
using mydev::device::SegmentKind;
using OptionalScalar = const std::optional<at::Scalar>&;

constexpr std::string_view kSegmentReduceFile = "segment_reduce.cuh";

std::pair<SegmentKind, double> KindAndIdentity(std::string_view name) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  using at::native::ReductionType;
  const ReductionType type = at::native::get_reduction_enum(name);
  if (type == ReductionType::MAX) return {SegmentKind::kMax, -kInfinity};
  if (type == ReductionType::MIN) return {SegmentKind::kMin, kInfinity};
  if (type == ReductionType::PROD) return {SegmentKind::kProd, 1};
  return {type == ReductionType::MEAN ? SegmentKind::kMean : SegmentKind::kSum, 0};
}

// The bounds of the segments, broadcast to the result.
struct Segments {
  Segments(const at::Tensor& data, OptionalTensor lengths, OptionalTensor offsets, int64_t given_axis)
      : axis(WrapDim(data, given_axis)), result_sizes(data.sizes()) {
    RequireDType(data.scalar_type(), kFloats);
    TORCH_CHECK(IsPresent(lengths) || IsPresent(offsets),
                "segment_reduce(): Either lengths or offsets must be defined.");
    const char* name = IsPresent(offsets) ? "offsets" : "lengths";
    at::Tensor bounds = IsPresent(offsets) ? *offsets : *lengths;
    RequireDType(bounds.scalar_type(), {at::kInt, at::kLong});
    TORCH_CHECK(axis == bounds.dim() - 1, "segment_reduce(): Expected axis to be the last dimension of ", name,
                " but got ", axis, ".");
    while (bounds.dim() < data.dim()) bounds = bounds.unsqueeze(-1);
    ends = IsPresent(offsets) ? bounds.slice(axis, 1) : bounds.cumsum(axis);
    begins = IsPresent(offsets) ? bounds.slice(axis, 0, -1) : ends.sub(bounds);
    result_sizes[axis] = ends.size(axis);
  }

  Operand Bound(const at::Tensor& bound) const { return Operand::Exact(In(bound.expand(result_sizes))); }
  Operand Columns(const mydev::Tensor& data) const { return Operand::Address(data.Narrow(axis, 0, 1)); }
  Operand Params(const mydev::Tensor& data, std::string_view reduce, OptionalScalar initial) const {
    const auto [kind, identity] = KindAndIdentity(reduce);
    return Operand::Struct("SegmentParams", mydev::device::SegmentParams{kind, initial.has_value(),
                                                                         initial ? initial->toDouble() : identity,
                                                                         data.size(axis), data.stride(axis)});
  }

  int axis;
  at::DimVector result_sizes;
  at::Tensor begins;
  at::Tensor ends;
};

at::Tensor SegmentReduce(const at::Tensor& data, std::string_view reduce, OptionalTensor lengths,
                         OptionalTensor indices, OptionalTensor offsets, int64_t axis, bool unsafe,
                         OptionalScalar initial) {
  TORCH_CHECK(!IsPresent(indices), "segment_reduce(): indices based reduction is not supported yet.");
  const Segments segments(data, lengths, offsets, axis);
  if (!unsafe && !IsPresent(offsets)) {
    TORCH_CHECK(lengths->ge(0).all().item<bool>(), "lengths contains negative value!");
    TORCH_CHECK(
        lengths->sum(-1).eq(data.size(axis)).all().item<bool>(),
        "segment_reduce(): Expected all rows of lengths along axis to sum to data.size(lengths.dim()-1) when !unsafe.");
  }
  at::Tensor out = NewTensor(segments.result_sizes, data.scalar_type());
  const mydev::Tensor input = In(data);
  Check(cuda::Map({kSegmentReduceFile, "reduce_segment"}, input.dtype(), Out(out),
                  {segments.Columns(input), segments.Bound(segments.begins), segments.Bound(segments.ends),
                   segments.Params(input, reduce, initial)},
                  OpStream()));
  return out;
}

at::Tensor SegmentReduceBackward(const at::Tensor& grad, const at::Tensor& output, const at::Tensor& data,
                                 std::string_view reduce, OptionalTensor lengths, OptionalTensor offsets, int64_t axis,
                                 OptionalScalar initial) {
  const Segments segments(data, lengths, offsets, axis);
  at::Tensor grad_data = NewTensor(data.sizes(), data.scalar_type()).zero_();
  const mydev::Tensor input = In(data.contiguous());
  Check(
      cuda::ForEach({kSegmentReduceFile, "segment_grad"}, input.dtype(), bridge::ToDimSpan(segments.result_sizes),
                    {segments.Columns(Out(grad_data)), segments.Columns(input), In(grad.expand(segments.result_sizes)),
                     In(output.expand(segments.result_sizes)), segments.Bound(segments.begins),
                     segments.Bound(segments.ends), segments.Params(input, reduce, initial)},
                    OpStream()));
  return grad_data;
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("segment_reduce", &SegmentReduce);
  table.Add("_segment_reduce_backward", &SegmentReduceBackward);
}

}  // namespace torch_mydev
