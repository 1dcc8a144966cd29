// Sums, products, extremes and truth tests.
#include "torch_ext/cuda/reduce/reduce.h"

#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/ops/all_meta.h>
#include <ATen/ops/amax_meta.h>
#include <ATen/ops/amin_meta.h>
#include <ATen/ops/aminmax_meta.h>
#include <ATen/ops/any_meta.h>
#include <ATen/ops/argmax_meta.h>
#include <ATen/ops/argmin_meta.h>
#include <ATen/ops/hash_tensor_meta.h>
#include <ATen/ops/max_meta.h>
#include <ATen/ops/mean_meta.h>
#include <ATen/ops/min_meta.h>
#include <ATen/ops/prod_meta.h>
#include <ATen/ops/sum_meta.h>

#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {

namespace cuda = mydev::cuda;
using cuda::DimSet;
using cuda::Extremum;

DimSet DimsOf(const at::Tensor& self, at::OptionalIntArrayRef dims) {
  if (!dims || dims->empty()) return cuda::kAllDims;
  return at::dim_list_to_bitset(dims, self.dim()).to_ullong();
}

at::DimVector ResultSizes(const at::Tensor& self, DimSet dims, bool keepdim) {
  at::DimVector sizes;
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    const bool reduced = (dims & cuda::OneDim(dim)) != 0;
    if (keepdim || !reduced) sizes.push_back(reduced ? 1 : self.size(dim));
  }
  return sizes;
}

namespace {

using OptionalType = std::optional<at::ScalarType>;
using Fold = absl::Status (*)(const mydev::Tensor&, DimSet, const mydev::Tensor&, mydev::Stream);

constexpr DTypeSet kSummable = kNumbers | kWideUnsigned;

DimSet AlongDim(const at::Tensor& self, std::optional<int64_t> dim) {
  return dim ? cuda::OneDim(WrapDim(self, *dim)) : cuda::kAllDims;
}

at::Tensor RunFold(Fold fold, const at::Tensor& self, DimSet dims, at::Tensor out) {
  RequireDType(out.scalar_type(), kSummable);
  Check(fold(In(self), dims, Out(out), OpStream()));
  return out;
}

at::ScalarType SumType(const at::Tensor& self, OptionalType type) {
  return type.value_or(at::isIntegralType(self.scalar_type(), /*includeBool=*/true) ? at::kLong : self.scalar_type());
}

auto FoldKernel(Fold fold) {
  return [fold](const Prepared& prepared, const at::Tensor& self, at::OptionalIntArrayRef dims, bool, OptionalType) {
    RunFold(fold, self, DimsOf(self, dims), prepared.output());
  };
}

at::Tensor NanSum(const at::Tensor& self, at::OptionalIntArrayRef dim, bool keepdim, OptionalType type) {
  const DimSet dims = DimsOf(self, dim);
  return RunFold(&cuda::NanSum, self, dims, NewTensor(ResultSizes(self, dims, keepdim), SumType(self, type)));
}

at::Tensor& NanSumOut(const at::Tensor& self, at::OptionalIntArrayRef dim, bool keepdim, OptionalType type,
                      at::Tensor& out) {
  TORCH_CHECK(!type || type == out.scalar_type(), "nansum: provided dtype must match dtype of result. Got ",
              out.scalar_type(), " and ", *type, ".");
  const DimSet dims = DimsOf(self, dim);
  PrepareOut(out, ResultSizes(self, dims, keepdim), out.scalar_type());
  RunFold(&cuda::NanSum, self, dims, out);
  return out;
}

void ExtremeOfAll(Extremum which, const at::Tensor& self, const at::Tensor& out) {
  const char* name = which == Extremum::kMax ? "max" : "min";
  TORCH_CHECK(self.numel() > 0, name,
              "(): Expected reduction dim to be specified for input.numel() == 0. Specify the reduction dim with the "
              "'dim' argument.");
  TORCH_CHECK(c10::canCast(self.scalar_type(), out.scalar_type()), name, "(): 'out' of dtype ", out.scalar_type(),
              " cannot hold a result of dtype ", self.scalar_type(), ".");
  RequireDType(out.scalar_type(), kOrdered);
  PrepareOut(out, {}, out.scalar_type());
  Check(cuda::Extreme(which, In(self, kOrdered), cuda::kAllDims, Out(out), OpStream()));
}

template <class Values, class Indexed, class Arg>
void AddExtremes(OpTable& table, const std::string& name, Extremum which) {
  table.Add(name, [which](const at::Tensor& self) {
    at::Tensor out = NewTensor({}, self.scalar_type());
    ExtremeOfAll(which, self, out);
    return out;
  });
  table.Add(name + ".unary_out", [which](const at::Tensor& self, at::Tensor& out) -> at::Tensor& {
    ExtremeOfAll(which, self, out);
    return out;
  });
  AddStructured<Values>(
      table, "a" + name, "out", [which](const Prepared& prepared, const at::Tensor& self, at::IntArrayRef dims, bool) {
        Check(cuda::Extreme(which, In(self, kOrdered), DimsOf(self, dims), Out(prepared.output()), OpStream()));
      });
  AddStructured<Indexed, 2>(table, name + ".dim", "dim_" + name,
                            [which](const Prepared& prepared, const at::Tensor& self, int64_t dim, bool) {
                              Check(cuda::ArgExtreme(which, In(self, kOrdered), AlongDim(self, dim),
                                                     Out(prepared.output(0)), Out(prepared.output(1)), OpStream()));
                            });
  AddStructured<Arg>(table, "arg" + name, "out",
                     [which](const Prepared& prepared, const at::Tensor& self, std::optional<int64_t> dim, bool) {
                       Check(cuda::ArgExtreme(which, In(self, kOrdered), AlongDim(self, dim), std::nullopt,
                                              Out(prepared.output()), OpStream()));
                     });
}

template <class Whole, class Along, class Over>
void AddTruthTest(OpTable& table, const std::string& name, Extremum which) {
  const auto test = [which](const Prepared& prepared, const at::Tensor& self, DimSet dims) {
    // The result is uint8 for such input, with the same bytes.
    Check(cuda::Extreme(which, In(self), dims, Out(prepared.output()).Reinterpret(mydev::DType::kBool), OpStream()));
  };
  AddStructured<Whole>(table, name, "all_out", [test](const Prepared& prepared, const at::Tensor& self) {
    test(prepared, self, cuda::kAllDims);
  });
  AddStructured<Along>(table, name + ".dim", "out",
                       [test](const Prepared& prepared, const at::Tensor& self, int64_t dim, bool) {
                         test(prepared, self, AlongDim(self, dim));
                       });
  AddStructured<Over>(table, name + ".dims", "dims_out",
                      [test](const Prepared& prepared, const at::Tensor& self, at::OptionalIntArrayRef dims, bool) {
                        test(prepared, self, dims && dims->empty() ? 0 : DimsOf(self, dims));
                      });
}

void MinMax(const Prepared& prepared, const at::Tensor& self, std::optional<int64_t> dim, bool /*keepdim*/) {
  Check(cuda::MinMax(In(self, kOrdered), AlongDim(self, dim), Out(prepared.output(0)), Out(prepared.output(1)),
                     OpStream()));
}

void Hash(const Prepared& prepared, const at::Tensor& self, at::IntArrayRef dims, bool /*keepdim*/, int64_t mode) {
  TORCH_CHECK(mode == 0, "Unknown hash_tensor mode: ", mode);
  Check(cuda::XorHash(In(self, kOrdered), DimsOf(self, dims), Out(prepared.output()), OpStream()));
}

at::Tensor Trace(const at::Tensor& self) {
  TORCH_CHECK(self.dim() == 2, "trace: expected a matrix, but got tensor with dim ", self.dim());
  return self.diagonal().sum();
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::meta;
  AddStructured<structured_sum_dim_IntList>(table, "sum.dim_IntList", "IntList_out", FoldKernel(&cuda::Sum));
  AddStructured<structured_mean_dim>(table, "mean.dim", "out", FoldKernel(&cuda::Mean));
  AddStructured<structured_prod_dim_int>(
      table, "prod.dim_int", "int_out",
      [](const Prepared& prepared, const at::Tensor& self, int64_t dim, bool, OptionalType) {
        RunFold(&cuda::Prod, self, AlongDim(self, dim), prepared.output());
      });
  table.Add("prod", [](const at::Tensor& self, OptionalType type) -> at::Tensor {
    return RunFold(&cuda::Prod, self, cuda::kAllDims, NewTensor({}, SumType(self, type)));
  });
  table.Add("nansum", &NanSum);
  table.Add("nansum.out", &NanSumOut);
  table.Add("count_nonzero.dim_IntList", [](const at::Tensor& self, at::IntArrayRef dim) -> at::Tensor {
    const DimSet dims = DimsOf(self, dim);
    return RunFold(&cuda::CountNonzero, self, dims, NewTensor(ResultSizes(self, dims, /*keepdim=*/false), at::kLong));
  });
  table.Add("trace", &Trace);
  AddStructured<structured_hash_tensor>(table, "hash_tensor", "out", &Hash);

  AddExtremes<structured_amax, structured_max_dim, structured_argmax>(table, "max", Extremum::kMax);
  AddExtremes<structured_amin, structured_min_dim, structured_argmin>(table, "min", Extremum::kMin);
  AddStructured<structured_aminmax, 2>(table, "aminmax", "out", &MinMax);
  table.Add("_aminmax", [](const at::Tensor& self) { return self.aminmax(); });
  table.Add("_aminmax.dim",
            [](const at::Tensor& self, int64_t dim, bool keepdim) { return self.aminmax(dim, keepdim); });
  AddTruthTest<structured_all, structured_all_dim, structured_all_dims>(table, "all", Extremum::kMin);
  AddTruthTest<structured_any, structured_any_dim, structured_any_dims>(table, "any", Extremum::kMax);
}

}  // namespace torch_mydev
