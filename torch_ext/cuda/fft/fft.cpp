// The three transforms that torch.fft and stft are made of, one dimension at a time.
#include "csrc/cuda/fft/fft.h"

#include <ATen/Context.h>
#include <ATen/WrapDimUtilsMulti.h>

#include <algorithm>
#include <cmath>

#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

constexpr DTypeSet kRealSignals{at::kHalf, at::kFloat, at::kDouble};

// ATen's fft_norm_mode.
enum Normalization : int64_t { kNone, kByRootOfLength, kByLength };

at::DimVector CheckedDims(const at::Tensor& self, at::IntArrayRef given) {
  TORCH_CHECK(!given.empty() && self.dim() > 0, "fft: there must be at least one dimension to transform");
  at::dim_list_to_bitset(given, self.dim());  // Refuses repeats.
  at::DimVector dims(given);
  at::maybe_wrap_dims(dims, self.dim());
  return dims;
}

void SortOutermostFirst(const at::Tensor& self, int64_t* begin, int64_t* end) {
  std::stable_sort(begin, end, [&](int64_t a, int64_t b) { return self.stride(a) > self.stride(b); });
}

// Laid out as PyTorch's meta functions foretell for this device: the batch in the input's order, then `dims`.
at::Tensor NewResult(const at::Tensor& self, at::IntArrayRef sizes, at::IntArrayRef dims, at::ScalarType type) {
  if (!at::hasMKL() && type != self.scalar_type()) return NewTensor(sizes, type);
  at::DimVector order;
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    if (std::ranges::find(dims, dim) == dims.end()) order.push_back(dim);
  }
  SortOutermostFirst(self, order.begin(), order.end());
  order.append(dims.begin(), dims.end());
  at::DimVector strides(sizes.size());
  for (int64_t i = self.dim() - 1, stride = 1; i >= 0; --i) {
    strides[order[i]] = stride;
    stride *= sizes[order[i]];
  }
  return NewTensor(sizes, strides, type);
}

void Transform(const at::Tensor& input, int64_t dim, int64_t normalization, bool forward, const at::Tensor& out) {
  const int64_t length = (out.is_complex() ? input : out).size(dim);
  TORCH_CHECK(length >= 1, "Invalid number of data points (", length, ") specified");
  TORCH_CHECK(normalization >= kNone && normalization <= kByLength, "Unsupported normalization type ", normalization);
  const auto points = static_cast<double>(length);
  const double scale = normalization == kNone ? 1 : 1 / (normalization == kByLength ? points : std::sqrt(points));
  Check(mydev::cuda::Fft(In(input), {static_cast<int>(dim), !forward, scale}, Out(out), OpStream()));
}

// Halves are transformed in float32.
at::Tensor Widened(const at::Tensor& self, DTypeSet supported) {
  RequireDType(self.scalar_type(), supported);
  return self.to(at::promoteTypes(self.scalar_type(), at::kFloat));
}

at::Tensor ComplexToComplex(const at::Tensor& self, at::IntArrayRef given_dims, int64_t normalization, bool forward) {
  const at::Tensor input = Widened(self, kComplexes);
  if (given_dims.empty()) return self.clone();
  at::DimVector dims = CheckedDims(self, given_dims);
  SortOutermostFirst(self, dims.begin(), dims.end());
  const at::Tensor out = NewResult(input, self.sizes(), dims, input.scalar_type());
  Transform(input, dims.pop_back_val(), normalization, forward, out);
  for (const int64_t dim : dims) Transform(out, dim, normalization, forward, out);
  return out.to(self.scalar_type());
}

at::Tensor RealToComplex(const at::Tensor& self, at::IntArrayRef given_dims, int64_t normalization, bool onesided) {
  const at::Tensor input = Widened(self, kRealSignals);
  at::DimVector dims = CheckedDims(self, given_dims);
  SortOutermostFirst(self, dims.begin(), dims.end() - 1);
  at::DimVector sizes(self.sizes());
  if (onesided) sizes[dims.back()] = sizes[dims.back()] / 2 + 1;
  const at::Tensor out = NewResult(input, sizes, dims, c10::toComplexType(input.scalar_type()));
  Transform(input, dims.pop_back_val(), normalization, /*forward=*/true, out);
  for (const int64_t dim : dims) Transform(out, dim, normalization, /*forward=*/true, out);
  return out.to(c10::toComplexType(self.scalar_type()));
}

at::Tensor ComplexToReal(const at::Tensor& self, at::IntArrayRef given_dims, int64_t normalization, int64_t length) {
  at::Tensor input = Widened(self, kComplexes);
  at::DimVector dims = CheckedDims(self, given_dims);
  const int64_t last = dims.pop_back_val();
  TORCH_CHECK(length >= 1, "Invalid number of data points (", length, ") specified");
  if (!dims.empty()) input = ComplexToComplex(input, dims, normalization, /*forward=*/false);
  at::DimVector sizes(self.sizes());
  sizes[last] = length;
  const at::Tensor out = NewResult(input, sizes, last, c10::toRealValueType(input.scalar_type()));
  Transform(input, last, normalization, /*forward=*/false, out);
  return out.to(c10::toRealValueType(self.scalar_type()));
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("_fft_c2c", "out", &ComplexToComplex);
  table.Add("_fft_r2c", "out", &RealToComplex);
  table.Add("_fft_c2r", "out", &ComplexToReal);
}

}  // namespace torch_mydev
