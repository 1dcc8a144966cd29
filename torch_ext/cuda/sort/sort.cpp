// Sorting, order statistics, and searching what is sorted.
#include "csrc/cuda/sort/sort.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/result_type.h>
#include <ATen/ops/sort_meta.h>
#include <ATen/ops/topk_meta.h>

#include <limits>

#include "torch_ext/aten/checks.h"
#include "torch_ext/cuda/pointwise/rank_limit.h"
#include "torch_ext/cuda/reduce/reduce.h"
#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {
namespace {

namespace cuda = mydev::cuda;
using cuda::Statistic;
using OutPair = std::tuple<at::Tensor&, at::Tensor&>;

mydev::Tensor WithDimLast(const mydev::Tensor& tensor, int dim) {
  return tensor.rank() == 0 ? tensor.Unsqueeze(0) : tensor.Transpose(dim, tensor.rank() - 1);
}

void Sort(const Prepared& prepared, const at::Tensor& self, int64_t given_dim, bool descending) {
  const int dim = WrapDim(self, given_dim);
  if (self.is_alias_of(prepared.output(0)) || self.is_alias_of(prepared.output(1))) {
    RequireRankForEveryLaunch({self, prepared.output(0), prepared.output(1)});
  }
  Check(cuda::Sort(WithDimLast(In(self, kOrdered), dim), descending, WithDimLast(Out(prepared.output(0)), dim),
                   WithDimLast(Out(prepared.output(1)), dim), OpStream()));
}

OutPair Pick(const char* name, Statistic statistic, int64_t k, const at::Tensor& self, int64_t given_dim, bool keepdim,
             at::Tensor& values, at::Tensor& indices) {
  const int dim = WrapDim(self, given_dim);
  at::native::zero_numel_check_dims(self, dim, name);
  TORCH_CHECK(k >= 1 && k <= LengthAlong(self, dim), name, ": selected number k out of range for dimension ", dim);
  at::assert_no_overlap(self, values);
  const mydev::Tensor input = WithDimLast(In(self, kOrdered), dim);
  const at::DimVector sizes = ResultSizes(self, cuda::OneDim(dim), keepdim);
  PrepareOut(values, sizes, self.scalar_type());
  PrepareOut(indices, sizes, at::kLong);
  const auto as_rows = [&](const at::Tensor& out) {
    return WithDimLast(keepdim ? Out(out) : Out(out).Unsqueeze(dim), dim);
  };
  Check(cuda::PickSorted(statistic, k - 1, input, as_rows(values), as_rows(indices), OpStream()));
  return {values, indices};
}

TensorPair PickNew(const char* name, Statistic statistic, const at::Tensor& self, int64_t dim, bool keepdim) {
  at::Tensor values = NewTensor({0}, self.scalar_type());
  at::Tensor indices = NewTensor({0}, at::kLong);
  return Pick(name, statistic, 1, self, dim, keepdim, values, indices);
}

void AddMedian(OpTable& table, const std::string& name, Statistic statistic) {
  table.Add(name, [statistic](const at::Tensor& self) {
    if (self.numel() > 0) return std::get<0>(PickNew("median()", statistic, self.reshape(-1), 0, /*keepdim=*/false));
    // What NaN becomes in this dtype on the CPU.
    return at::scalar_tensor(std::numeric_limits<float>::quiet_NaN()).to(self.scalar_type()).to(self.device());
  });
  table.Add(name + ".dim_values",
            [statistic](const at::Tensor& self, int64_t dim, bool keepdim, at::Tensor& values, at::Tensor& indices) {
              return Pick("median()", statistic, 1, self, dim, keepdim, values, indices);
            });
}

at::Tensor AsTensor(const at::Tensor& values, const at::Tensor& /*sorted*/) { return values; }
at::Tensor AsTensor(const at::Scalar& value, const at::Tensor& sorted) {
  return at::native::searchsorted_scalar_tensor(value, sorted.device());
}

template <class Values>
at::Tensor SearchSorted(const at::Tensor& sequence, const Values& given_values, bool out_int32, bool right,
                        std::optional<std::string_view> side, const std::optional<at::Tensor>& given_sorter) {
  const at::Tensor values = AsTensor(given_values, sequence);
  const at::Tensor sorter = given_sorter.value_or(at::Tensor());
  at::Tensor out = NewTensor(values.sizes(), out_int32 ? at::kInt : at::kLong);
  at::native::searchsorted_pre_check(sequence, values, out, out_int32, right, side, sorter);
  const at::ScalarType type = at::result_type(sequence, values);
  const at::Tensor sorted = sorter.defined() ? sequence.gather(-1, sorter) : sequence;
  Check(cuda::SearchSorted(In(sorted.to(type), kOrdered), In(values.to(type)), right || side == "right", Out(out),
                           OpStream()));
  return out;
}

template <class Values>
at::Tensor Bucketize(const Values& values, const at::Tensor& boundaries, bool out_int32, bool right) {
  TORCH_CHECK(boundaries.dim() == 1, "boundaries tensor must be 1 dimension, but got dim(", boundaries.dim(), ")");
  return SearchSorted(boundaries, values, out_int32, right, std::nullopt, std::nullopt);
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  AddStructured<at::meta::structured_sort_stable, 2>(
      table, "sort.stable", "values_stable",
      [](const Prepared& prepared, const at::Tensor& self, std::optional<bool> /*stable*/, int64_t dim,
         bool descending) { Sort(prepared, self, dim, descending); });
  AddStructured<at::meta::structured_topk, 2>(
      table, "topk", "values",
      [](const Prepared& prepared, const at::Tensor& self, int64_t /*k*/, int64_t dim, bool largest, bool /*sorted*/) {
        Sort(prepared, self, dim, largest);
      });
  table.Add("kthvalue.values",
            [](const at::Tensor& self, int64_t k, int64_t dim, bool keepdim, at::Tensor& values, at::Tensor& indices) {
              return Pick("kthvalue()", Statistic::kRank, k, self, dim, keepdim, values, indices);
            });
  AddMedian(table, "median", Statistic::kMedian);
  AddMedian(table, "nanmedian", Statistic::kNanMedian);
  table.Add("mode", [](const at::Tensor& self, int64_t dim, bool keepdim) {
    return PickNew("mode()", Statistic::kMode, self, dim, keepdim);
  });
  table.Add("mode.values",
            [](const at::Tensor& self, int64_t dim, bool keepdim, at::Tensor& values, at::Tensor& indices) {
              TORCH_CHECK(values.dtype() == self.dtype(), "mode(): expected scalar type '", self.scalar_type(),
                          "' but got '", values.scalar_type(), "' for values output");
              TORCH_CHECK(indices.dtype() == at::kLong, "mode(): expected scalar type 'Long' but got '",
                          indices.scalar_type(), "' for indices output");
              return Pick("mode()", Statistic::kMode, 1, self, dim, keepdim, values, indices);
            });
  table.Add("searchsorted.Tensor", "Tensor_out", &SearchSorted<at::Tensor>);
  table.Add("searchsorted.Scalar", "Scalar_out", &SearchSorted<at::Scalar>);
  table.Add("bucketize.Tensor", "Tensor_out", &Bucketize<at::Tensor>);
  table.Add("bucketize.Scalar", &Bucketize<at::Scalar>);
}

}  // namespace torch_mydev
