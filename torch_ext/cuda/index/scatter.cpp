// Scatters of elements (scatter*) and of slices (index_*), with their reductions.
#include <ATen/OpMathType.h>
#include <ATen/ops/full.h>
#include <ATen/ops/index_add_meta.h>
#include <ATen/ops/index_copy_meta.h>
#include <ATen/ops/index_reduce_meta.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/scatter_add_meta.h>
#include <ATen/ops/scatter_meta.h>
#include <ATen/ops/scatter_reduce_meta.h>

#include <optional>

#include "torch_ext/aten/checks.h"
#include "torch_ext/cuda/index/indexing.h"
#include "torch_ext/cuda/pointwise/rank_limit.h"
#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {
namespace {

using at::native::ReductionType;
using mydev::cuda::Combine;
using mydev::cuda::Selection;

enum class Unit : uint8_t { kElements, kSlices };

Combine CombineOf(ReductionType reduction) {
  switch (reduction) {
    case ReductionType::MAX:
      return Combine::kMaximum;
    case ReductionType::MIN:
      return Combine::kMinimum;
    case ReductionType::PROD:
      return Combine::kMultiply;
    default:
      return Combine::kAdd;
  }
}

// The places of the output that an op updates. The output starts as a copy of `self`.
class Places {
 public:
  Places(Unit unit, const Prepared& prepared, const at::Tensor& self, int64_t dim, const at::Tensor& index)
      : unit_(unit), out_(prepared.output()), self_(self), dim_(at::maybe_wrap_dim(dim, self.dim())), index_(index) {}

  void Fill(const at::Scalar& value) const {
    if (Start(self_)) ScatterFill(Within(out_), value);
  }

  void Assign(const at::Tensor& source) const {
    if (!Start(source)) return;
    const Selection target = Within(out_);
    Scatter(target, ValuesFor(target, source), Combine::kAssign);
  }

  void Reduce(const at::Tensor& source, ReductionType reduction, bool include_self = true) const {
    const Combine combine = CombineOf(reduction);
    const bool compares = combine == Combine::kMaximum || combine == Combine::kMinimum;
    RequireDType(out_.scalar_type(), compares ? kReals : kNumbers | kWideUnsigned);
    if (!Start(source)) return;
    const Selection target = Within(out_);
    const mydev::Tensor values = ValuesFor(target, source);
    if (!include_self && compares) {
      // Any one of an element's values is as good a start as the identity.
      Scatter(target, values, Combine::kAssign);
    } else if (!include_self) {
      ScatterFill(target, combine == Combine::kMultiply ? 1 : 0);
    }
    Scatter(target, values, combine);
    if (reduction == ReductionType::MEAN) DivideByCounts(include_self);
  }

 private:
  // Whether there is anything to update.
  bool Start(const at::Tensor& source) const {
    if (out_.is_alias_of(self_)) RequireRankForEveryLaunch({out_, index_, source});
    if (!out_.is_same(self_)) out_.copy_(self_);
    return index_.numel() > 0;
  }

  Selection Within(const at::Tensor& tensor) const {
    if (unit_ == Unit::kElements) return mydev::cuda::SelectElements(Out(tensor), dim_, In(index_));
    return mydev::cuda::SelectSlices(Out(tensor), dim_, index_.dim() == 0 ? In(index_).Unsqueeze(0) : In(index_));
  }

  // The source of a scatter may be larger than its index.
  static mydev::Tensor ValuesFor(const Selection& target, const at::Tensor& source) {
    const mydev::Tensor values = In(source);
    return source.dim() == 0 ? values : values.AsStrided(target.base.sizes(), values.strides());
  }

  void DivideByCounts(bool include_self) const {
    const at::TensorOptions options = out_.options().dtype(at::kLong);
    const at::Tensor counts = at::full(out_.sizes(), include_self ? 1 : 0, options);
    Scatter(Within(counts), In(at::scalar_tensor(1, options)), Combine::kAdd);
    const bool floors = at::isIntegralType(out_.scalar_type(), /*includeBool=*/true);
    out_.div_(counts.clamp_min_(1), floors ? std::optional<std::string_view>("floor") : std::nullopt);
  }

  Unit unit_;
  const at::Tensor& out_;
  const at::Tensor& self_;
  int dim_;
  const at::Tensor& index_;
};

ReductionType LegacyReduction(std::string_view name) {
  return at::native::get_operator_enum(name, /*use_new_options=*/false);
}

template <Unit kUnit>
void Assign(const Prepared& prepared, const at::Tensor& self, int64_t dim, const at::Tensor& index,
            const at::Tensor& source) {
  Places(kUnit, prepared, self, dim, index).Assign(source);
}

template <Unit kUnit>
void Reduce(const Prepared& prepared, const at::Tensor& self, int64_t dim, const at::Tensor& index,
            const at::Tensor& source, std::string_view reduction, bool include_self) {
  Places(kUnit, prepared, self, dim, index).Reduce(source, at::native::get_reduction_enum(reduction), include_self);
}

void ScatterValue(const Prepared& prepared, const at::Tensor& self, int64_t dim, const at::Tensor& index,
                  const at::Scalar& value) {
  Places(Unit::kElements, prepared, self, dim, index).Fill(value);
}

void ScatterAdd(const Prepared& prepared, const at::Tensor& self, int64_t dim, const at::Tensor& index,
                const at::Tensor& source) {
  Places(Unit::kElements, prepared, self, dim, index).Reduce(source, ReductionType::SUM);
}

void ScatterLegacy(const Prepared& prepared, const at::Tensor& self, int64_t dim, const at::Tensor& index,
                   const at::Tensor& source, std::string_view reduction) {
  Places(Unit::kElements, prepared, self, dim, index).Reduce(source, LegacyReduction(reduction));
}

void ScatterLegacyValue(const Prepared& prepared, const at::Tensor& self, int64_t dim, const at::Tensor& index,
                        const at::Scalar& value, std::string_view reduction) {
  ScatterLegacy(prepared, self, dim, index, at::scalar_tensor(value, self.options()), reduction);
}

void IndexAdd(const Prepared& prepared, const at::Tensor& self, int64_t dim, const at::Tensor& index,
              const at::Tensor& source, const at::Scalar& alpha) {
  const at::Tensor scaled =
      alpha.equal(1) ? source : source.mul(at::scalar_tensor(alpha, at::toOpMathType(source.scalar_type())));
  Places(Unit::kSlices, prepared, self, dim, index).Reduce(scaled, ReductionType::SUM);
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::meta;
  AddStructured<structured_scatter_src>(table, "scatter.src", "src_out", &Assign<Unit::kElements>);
  AddStructured<structured_scatter_value>(table, "scatter.value", "value_out", &ScatterValue);
  AddStructured<structured_scatter_reduce>(table, "scatter.reduce", "reduce_out", &ScatterLegacy);
  AddStructured<structured_scatter_value_reduce>(table, "scatter.value_reduce", "value_reduce_out",
                                                 &ScatterLegacyValue);
  AddStructured<structured_scatter_add>(table, "scatter_add", "out", &ScatterAdd);
  AddStructured<structured_scatter_reduce_two>(table, "scatter_reduce.two", "two_out", &Reduce<Unit::kElements>);
  AddStructured<structured_index_copy>(table, "index_copy", "out", &Assign<Unit::kSlices>);
  AddStructured<structured_index_add>(table, "index_add", "out", &IndexAdd);
  AddStructured<structured_index_reduce>(table, "index_reduce", "out", &Reduce<Unit::kSlices>);
}

}  // namespace torch_mydev
