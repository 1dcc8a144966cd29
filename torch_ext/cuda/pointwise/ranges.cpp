// Tensors whose values follow from position: ranges, the identity and triangles.
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/tril_meta.h>
#include <ATen/ops/triu_meta.h>

#include <algorithm>

#include "csrc/cuda/pointwise/triangle_params.h"
#include "torch_ext/aten/checks.h"
#include "torch_ext/aten/stubs.h"
#include "torch_ext/cuda/pointwise/pointwise.h"
#include "torch_ext/dispatch/numbers.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

using mydev::DType;
using mydev::cuda::Operand;

constexpr std::string_view kRangesFile = "ranges.cuh";

Operand Count(int64_t value) { return Operand::Exact(value, DType::kInt64); }
Operand PositionIn(const mydev::Tensor& tensor) { return Operand::Offset(mydev::ContiguousStrides(tensor.sizes())); }

// Column minus row, in the last two dimensions.
Operand DiagonalIn(const mydev::Tensor& tensor) {
  mydev::Dims strides(tensor.rank() - 2, 0);
  strides.insert(strides.end(), {-1, 1});
  return Operand::Offset(strides);
}

// In 64 bits whatever the dtype, so that long ranges keep their steps.
void FillRange(const at::Tensor& result, const at::Scalar& start, const at::Scalar& step) {
  RequireDType(result.scalar_type(), kNonBoolReals);
  const mydev::Tensor out = Out(result);
  Check(mydev::cuda::Map({kRangesFile, "arange"}, result.is_floating_point() ? DType::kFloat64 : DType::kInt64, out,
                         {PositionIn(out), bridge::GetScalar(start), bridge::GetScalar(step)}, OpStream()));
}

at::Tensor& Range(const at::Scalar& start, const at::Scalar& end, const at::Scalar& step, at::Tensor& out) {
  at::native::arange_check_bounds(start, end, step);
  int64_t size = 0;
  if (out.is_floating_point()) {
    size = static_cast<int64_t>((end.toDouble() - start.toDouble()) / step.toDouble() + 1);
  } else {
    TORCH_CHECK(step.toLong() != 0, "step must be nonzero");
    size = (end.toLong() - start.toLong()) / step.toLong() + 1;
  }
  if (out.numel() != size) out.resize_({size});
  FillRange(out, start, step);
  return out;
}

// With a base, fills with its powers.
void FillSpaced(const at::Tensor& result, const at::Scalar& start, const at::Scalar& end, std::optional<double> base) {
  const at::ScalarType type = result.scalar_type();
  RequireDType(type, kNonBoolReals | kComplexes);
  at::assert_no_internal_overlap(result);
  const mydev::Tensor out = Out(result);
  std::vector<Operand> operands{PositionIn(out), ElementOf(start, type), ElementOf(end, type), Count(out.numel())};
  if (base) operands.emplace_back(*base);
  Check(mydev::cuda::Map({kRangesFile, base ? "logspace" : "linspace", kNoVectors},
                         result.is_complex() ? DType::kComplex128 : DType::kFloat64, out, operands, OpStream()));
}

at::Tensor& Logspace(const at::Scalar& start, const at::Scalar& end, int64_t steps, double base, at::Tensor& out) {
  TORCH_CHECK(steps >= 0, "number of steps must be non-negative");
  if (out.numel() != steps) out.resize_({steps});
  if (steps == 1 && !out.is_complex()) return out.fill_(std::pow(base, start.toDouble()));
  FillSpaced(out, start, end, base);
  return out;
}

at::Tensor& Eye(int64_t rows, int64_t columns, at::Tensor& result) {
  TORCH_CHECK(rows >= 0, "n must be greater or equal to 0, got ", rows);
  TORCH_CHECK(columns >= 0, "m must be greater or equal to 0, got ", columns);
  const mydev::Tensor out = Out(result.resize_({rows, columns}));
  Check(mydev::cuda::Map({"math.cuh", "eq"}, DType::kInt64, out, {DiagonalIn(out), Count(0)}, OpStream()));
  return result;
}

auto KeepTriangle(std::string_view function) {
  return [function](const Prepared& prepared, const at::Tensor& self, int64_t diagonal) {
    at::assert_no_partial_overlap(prepared.output(), self);
    const mydev::Tensor out = Out(prepared.output()).AsBits();
    Check(mydev::cuda::Map({kRangesFile, function}, out.dtype(), out,
                           {In(self).AsBits(), DiagonalIn(out), Count(diagonal)}, OpStream()));
  };
}

auto TriangleIndices(bool upper) {
  return [upper](int64_t rows, int64_t columns, int64_t diagonal, std::optional<at::ScalarType> dtype,
                 std::optional<at::Layout> layout, std::optional<at::Device> /*device*/, std::optional<bool> /*pin*/) {
    TORCH_CHECK(rows >= 0, "row must be non-negative, got", rows);
    TORCH_CHECK(columns >= 0, "col must be non-negative, got", columns);
    TORCH_CHECK(layout.value_or(at::kStrided) == at::kStrided, "only support layout=torch.strided, got", *layout);
    const at::ScalarType type = dtype.value_or(at::kLong);
    RequireDType(type, kNonBoolReals);
    const mydev::device::Triangle triangle{rows, columns, std::clamp(diagonal, -rows, columns), upper};
    at::Tensor result = NewTensor({2, triangle.elements_above(rows)}, type);
    const mydev::Tensor out = Out(result);
    Check(mydev::cuda::Map(
        {kRangesFile, "triangle_position", kNoVectors}, out.dtype(), out.Select(0, 0),
        {Operand::Offset({1}), Operand::Struct("Triangle", triangle), Operand::Result(out.Select(0, 1))}, OpStream()));
    return result;
  };
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  at::native::arange_stub.set_privateuse1_dispatch_ptr(
      [](at::TensorIterator& iterator, const at::Scalar& start, const at::Scalar& /*size*/, const at::Scalar& step) {
        FillRange(iterator.output(), start, step);
      });
  at::native::linspace_stub.set_privateuse1_dispatch_ptr(
      [](at::TensorIterator& iterator, const at::Scalar& start, const at::Scalar& end, int64_t /*steps*/) {
        FillSpaced(iterator.output(), start, end, std::nullopt);
      });
  ReuseAten(table, {"arange.start_out", "linspace.out"});
  table.Add("range.out", &Range);
  table.Add("logspace.out", &Logspace);
  table.Add("eye.m_out", &Eye);
  table.Add("eye.out", [](int64_t size, at::Tensor& out) -> at::Tensor& { return Eye(size, size, out); });

  AddStructured<at::meta::structured_tril>(table, "tril", "out", KeepTriangle("keep_up_to"));
  AddStructured<at::meta::structured_triu>(table, "triu", "out", KeepTriangle("keep_from"));
  table.Add("tril_indices", TriangleIndices(/*upper=*/false));
  table.Add("triu_indices", TriangleIndices(/*upper=*/true));
}

}  // namespace torch_mydev
