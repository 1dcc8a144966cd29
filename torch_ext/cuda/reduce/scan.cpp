// Running totals, and the ops that list the elements a mask selects.
#include "csrc/cuda/reduce/scan.h"

#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/cumprod_meta.h>
#include <ATen/ops/cumsum_meta.h>

#include "torch_ext/aten/tensor_impls.h"
#include "torch_ext/cuda/pointwise/rank_limit.h"
#include "torch_ext/cuda/reduce/reduce.h"
#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {
namespace {

namespace cuda = mydev::cuda;
using cuda::ScanKind;

auto CumulateKernel(ScanKind kind) {
  return [kind](const Prepared& prepared, const at::Tensor& self, int64_t dim, std::optional<at::ScalarType>) {
    RequireDType(prepared.output().scalar_type(), kNumbers | kWideUnsigned);
    Check(cuda::Cumulate(kind, In(self), WrapDim(self, dim), Out(prepared.output()), OpStream()));
  };
}

auto CumulateExtremeKernel(cuda::Extremum which) {
  return [which](const at::Tensor& self, at::Tensor& values, at::Tensor& indices, int64_t dim) {
    if (self.is_alias_of(values) || self.is_alias_of(indices)) RequireRankForEveryLaunch({self, values, indices});
    Check(cuda::CumulateExtreme(which, In(self, kReals), WrapDim(self, dim), Out(values), Out(indices), OpStream()));
  };
}

at::Tensor& LogCumSumExp(const at::Tensor& self, int64_t dim, at::Tensor& out) {
  const mydev::Tensor input = In(self, kFloats | kComplexes);
  PrepareOut(out, self.sizes(), self.scalar_type());
  Check(cuda::Cumulate(ScanKind::kLogSumExp, input, WrapDim(self, dim), Out(out), OpStream()));
  return out;
}

int64_t CountSelected(const at::Tensor& mask) { return mask.count_nonzero().item<int64_t>(); }

void CheckCoordinates(const char* name, const at::Tensor& self, const at::Tensor& out) {
  TORCH_CHECK(out.scalar_type() == at::kLong, name,
              ": Expected out tensor to have scalar type Long but got scalar type", out.scalar_type());
  at::assert_no_internal_overlap(out);
  at::assert_no_overlap(out, self);
}

at::Tensor& Nonzero(const at::Tensor& self, at::Tensor& out) {
  CheckCoordinates("nonzero", self, out);
  const int64_t count = CountSelected(self);
  // Column by column, so that each of nonzero(as_tuple=True) is contiguous.
  if (at::native::resize_output(out, {count, self.dim()})) out.as_strided_({count, self.dim()}, {1, count});
  Check(cuda::ListNonzero(In(self), Out(out), OpStream()));
  return out;
}

at::Tensor& NonzeroStatic(const at::Tensor& self, int64_t size, int64_t fill_value, at::Tensor& out) {
  TORCH_CHECK(size >= 0, "nonzero_static: 'size' must be an non-negative integer");
  CheckCoordinates("nonzero_static", self, out);
  at::native::resize_output(out, {size, self.dim()});
  Check(cuda::ListNonzero(In(self), Out(out.fill_(fill_value)), OpStream()));
  return out;
}

at::Tensor& MaskedSelect(const at::Tensor& self, const at::Tensor& mask, at::Tensor& out) {
  TORCH_CHECK(mask.scalar_type() == at::kBool, "masked_select: expected BoolTensor for mask");
  TORCH_CHECK(self.scalar_type() == out.scalar_type(),
              "masked_select(): self and result must have the same scalar type");
  at::assert_no_internal_overlap(out);
  at::assert_no_overlap(out, self);
  at::assert_no_overlap(out, mask);
  const auto [whole_mask, whole] = at::expand_outplace(mask, self);
  at::native::resize_output(out, {CountSelected(*whole_mask)});
  Check(cuda::MaskedSelect(In(*whole), In(*whole_mask), Out(out), OpStream()));
  return out;
}

at::Tensor& MaskedScatter(at::Tensor& self, const at::Tensor& mask, const at::Tensor& source) {
  at::assert_no_internal_overlap(self);
  TORCH_CHECK(self.scalar_type() == source.scalar_type(),
              "masked_scatter: expected self and source to have same dtypes but got", self.scalar_type(), " and ",
              source.scalar_type());
  TORCH_CHECK(mask.scalar_type() == at::kBool, "masked_scatter_ only supports boolean masks, but got mask with dtype ",
              mask.scalar_type());
  const auto unshared = [&](const at::Tensor& tensor) {
    return In(tensor.is_alias_of(self) ? tensor.clone() : tensor);
  };
  Check(cuda::MaskedScatter(Out(self), unshared(*at::expand_inplace(self, mask, "masked_scatter_")),
                            unshared(source.reshape({source.numel()})), OpStream()));
  return self;
}

// The functional form of an out= kernel. An undefined dtype stands for that of `self`.
template <auto kKernel, at::ScalarType kType, class... Arguments>
at::Tensor WithNewOut(const at::Tensor& self, Arguments... arguments) {
  at::Tensor out = NewTensor({0}, kType == at::ScalarType::Undefined ? self.scalar_type() : kType);
  return kKernel(self, arguments..., out);
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  AddStructured<at::meta::structured_cumsum>(table, "cumsum", "out", CumulateKernel(ScanKind::kSum));
  AddStructured<at::meta::structured_cumprod>(table, "cumprod", "out", CumulateKernel(ScanKind::kProd));
  table.Add("_cummax_helper", CumulateExtremeKernel(cuda::Extremum::kMax));
  table.Add("_cummin_helper", CumulateExtremeKernel(cuda::Extremum::kMin));
  table.Add("_logcumsumexp.out", &LogCumSumExp);
  table.Add("_logcumsumexp", &WithNewOut<&LogCumSumExp, at::ScalarType::Undefined, int64_t>);
  table.Add("nonzero.out", &Nonzero);
  table.Add("nonzero", &WithNewOut<&Nonzero, at::kLong>);
  table.Add("nonzero_static.out", &NonzeroStatic);
  table.Add("nonzero_static", &WithNewOut<&NonzeroStatic, at::kLong, int64_t, int64_t>);
  table.Add("masked_select.out", &MaskedSelect);
  table.Add("masked_select", &WithNewOut<&MaskedSelect, at::ScalarType::Undefined, const at::Tensor&>);
  table.Add("masked_scatter_", &MaskedScatter);
}

}  // namespace torch_mydev
