#include "csrc/cuda/reduce/reduce.h"

#include <algorithm>
#include <cmath>

namespace mydev::cuda {
namespace {

constexpr std::string_view kReduceFile = "reduce.cuh";

absl::Status DividedSum(const Tensor& input, DimSet dims, bool skip_nan, int64_t divisor, const Tensor& out,
                        Stream stream) {
  const device::SumParams params{static_cast<double>(divisor)};
  return Reduce({kReduceFile, Instantiate("SumOp", out.dtype(), skip_nan), ComputeSize(out.dtype()), ParamsOf(params)},
                {input}, dims, {out}, stream);
}

std::string_view NormKind(double p) {
  if (std::isinf(p)) return p > 0 ? "NormKind::kMax" : "NormKind::kMin";
  return p == 0 ? "NormKind::kZero" : p == 1 ? "NormKind::kOne" : p == 2 ? "NormKind::kTwo" : "NormKind::kOther";
}

}  // namespace

absl::Status Sum(const Tensor& input, DimSet dims, const Tensor& out, Stream stream) {
  return DividedSum(input, dims, /*skip_nan=*/false, 1, out, stream);
}

absl::Status NanSum(const Tensor& input, DimSet dims, const Tensor& out, Stream stream) {
  return DividedSum(input, dims, /*skip_nan=*/true, 1, out, stream);
}

absl::Status Mean(const Tensor& input, DimSet dims, const Tensor& out, Stream stream) {
  return DividedSum(input, dims, /*skip_nan=*/false, ReducedCount(input.sizes(), dims), out, stream);
}

absl::Status Prod(const Tensor& input, DimSet dims, const Tensor& out, Stream stream) {
  return Reduce({kReduceFile, Instantiate("ProdOp", out.dtype()), ComputeSize(out.dtype())}, {input}, dims, {out},
                stream);
}

absl::Status Extreme(Extremum which, const Tensor& input, DimSet dims, const Tensor& out, Stream stream) {
  return Reduce({kReduceFile, Instantiate("ExtremeOp", out.dtype(), which == Extremum::kMax), ComputeSize(out.dtype())},
                {input}, dims, {out}, stream);
}

absl::Status MinMax(const Tensor& input, DimSet dims, const Tensor& min, const Tensor& max, Stream stream) {
  return Reduce({kReduceFile, Instantiate("MinMaxOp", ComputeType(input.dtype())), 2 * ComputeSize(input.dtype())},
                {input}, dims, {min, max}, stream);
}

absl::Status ArgExtreme(Extremum which, const Tensor& input, DimSet dims, const std::optional<Tensor>& values,
                        const Tensor& indices, Stream stream) {
  return Reduce({kReduceFile, Instantiate("ArgExtremeOp", ComputeType(input.dtype()), which == Extremum::kMax),
                 kIndexedStateBytes},
                {input}, dims, {{values, input.dtype()}, indices}, stream, Positions::kRowMajor);
}

absl::Status CountNonzero(const Tensor& input, DimSet dims, const Tensor& out, Stream stream) {
  return Reduce({kReduceFile, "CountNonzeroOp", sizeof(int64_t)}, {input}, dims, {out}, stream);
}

absl::Status XorHash(const Tensor& input, DimSet dims, const Tensor& out, Stream stream) {
  return Reduce({kReduceFile, "HashOp", sizeof(uint64_t)}, {input}, dims, {out}, stream);
}

absl::Status Variance(const Tensor& input, DimSet dims, double correction, bool take_root, const Tensor& out,
                      const std::optional<Tensor>& mean, Stream stream) {
  const auto count = static_cast<double>(ReducedCount(input.sizes(), dims));
  const device::VarianceParams params{count == 0 ? 0 : std::max(count - correction, 0.0), take_root};
  const DType dtype = input.dtype();
  const int state_bytes = (IsComplex(dtype) ? 2 : 3) * ComputeSize(dtype);
  return Reduce({kReduceFile, Instantiate("VarianceOp", ComputeType(dtype)), state_bytes, ParamsOf(params)}, {input},
                dims, {out, {mean, dtype}}, stream);
}

absl::Status Norm(absl::Span<const Tensor> inputs, DimSet dims, device::NormParams norm, const Tensor& out,
                  Stream stream) {
  const DType compute = ComputeType(out.dtype());
  return Reduce({kReduceFile, Instantiate("NormOp", compute, NormKind(norm.p)), ElementSize(compute), ParamsOf(norm)},
                inputs, dims, {out}, stream);
}

}  // namespace mydev::cuda
