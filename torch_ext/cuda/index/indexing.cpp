// Gathers, and indexing with brackets. Scatters that reduce are in scatter.cpp.
#include "torch_ext/cuda/index/indexing.h"

#include <ATen/Context.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/gather_meta.h>
#include <ATen/ops/index_fill_native.h>
#include <ATen/ops/index_meta.h>
#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <vector>

#include "csrc/cuda/pointwise/elementwise.h"
#include "torch_ext/aten/checks.h"
#include "torch_ext/aten/stubs.h"
#include "torch_ext/cuda/pointwise/rank_limit.h"
#include "torch_ext/dispatch/numbers.h"
#include "torch_ext/dispatch/reuse_aten.h"
#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {

using mydev::cuda::Combine;
using mydev::cuda::Negative;
using mydev::cuda::Order;
using mydev::cuda::Selection;

void Scatter(const Selection& target, const mydev::Tensor& values, Combine combine, Order order) {
  if (at::globalContext().deterministicAlgorithms()) order = Order::kFixed;
  Check(mydev::cuda::Scatter(target, values, combine, order, OpStream()));
}

void ScatterFill(const Selection& target, const at::Scalar& value) {
  const mydev::Scalar element = ElementOf(value, bridge::ToScalarType(target.base.dtype()));
  Check(mydev::cuda::ScatterFill(target, element, OpStream()));
}

namespace {

using Indices = c10::List<std::optional<at::Tensor>>;

void GatherInto(const at::Tensor& out, const Selection& source) {
  Check(mydev::cuda::Gather(Out(out), source, OpStream()));
}

void Gather(const Prepared& prepared, const at::Tensor& self, int64_t dim, const at::Tensor& index,
            bool /*sparse_grad*/) {
  if (index.numel() == 0) return;
  GatherInto(prepared.output(), mydev::cuda::SelectElements(In(self), at::maybe_wrap_dim(dim, self.dim()), In(index)));
}

Selection SelectedSlices(const at::Tensor& self, int64_t dim, const at::Tensor& index) {
  dim = at::maybe_wrap_dim(dim, self.dim());
  TORCH_CHECK_INDEX(index.dim() <= 1, "index_select(): Index is supposed to be a vector");
  TORCH_CHECK_INDEX(self.dim() > 0 || index.numel() == 1, "index_select(): Index to scalar can have only 1 value, got ",
                    index.numel(), " value(s)");
  TORCH_CHECK(index.scalar_type() == at::kLong || index.scalar_type() == at::kInt,
              "index_select(): Expected dtype int32 or int64 for index");
  TORCH_CHECK(self.dim() == 0 || self.size(dim) > 0 || index.numel() == 0,
              "index_select(): self indexing axis dim should be positive");
  const mydev::Tensor given = In(index);
  const int64_t stride = index.dim() == 0 ? 0 : index.stride(0);
  return mydev::cuda::SelectSlices(
      In(self), dim, self.dim() == 0 ? given.AsStrided({}, {}) : given.AsStrided({index.numel()}, {stride}));
}

at::Tensor IndexSelect(const at::Tensor& self, int64_t dim, const at::Tensor& index) {
  const Selection slices = SelectedSlices(self, dim, index);
  at::Tensor out = NewTensor(bridge::ToIntArrayRef(slices.base.sizes()), self.scalar_type());
  GatherInto(out, slices);
  return out;
}

at::Tensor& IndexSelectOut(const at::Tensor& self, int64_t dim, const at::Tensor& index, at::Tensor& out) {
  const Selection slices = SelectedSlices(self, dim, index);
  TORCH_CHECK(self.scalar_type() == out.scalar_type(),
              "index_select(): self and result must have the same scalar type");
  at::assert_no_internal_overlap(out);
  at::assert_no_overlap(out, self);
  at::assert_no_overlap(out, index);
  PrepareOut(out, bridge::ToIntArrayRef(slices.base.sizes()), self.scalar_type());
  GatherInto(out, slices);
  return out;
}

// meta() has lined up the source and the indices in its iterator.
void Index(const Prepared& prepared, const at::Tensor& /*self*/, const Indices& /*indices*/) {
  const auto& indexed = prepared.precomputed<at::meta::structured_index_Tensor>();
  const at::TensorIteratorBase& iterator = prepared.iterator();
  Selection selection{In(iterator.input(0)), {}, Negative::kFromEnd};
  for (int i = 0; i < std::ssize(indexed.sizes); ++i) {
    selection.dims.push_back(
        {In(iterator.input(i + 1)), indexed.sizes[i], indexed.strides[i] / selection.base.element_size()});
  }
  GatherInto(prepared.output(), selection);
}

// NumPy's rules: the indices broadcast, and their dimensions replace the indexed ones, or come first if those are
// apart.
Selection SelectedByBrackets(at::Tensor self, const Indices& given) {
  at::native::checkIndexTensorTypes(given, /*allow_int=*/true);
  std::vector<at::Tensor> indices = at::native::expandTensors(self, given);
  TORCH_CHECK_INDEX(std::ssize(indices) <= self.dim(), "too many indices for tensor of dimension ", self.dim(),
                    " (got ", indices.size(), ")");
  try {
    indices = at::expand_outplace(indices);
  } catch (const c10::Error&) {
    TORCH_CHECK_INDEX(false, "shape mismatch: indexing tensors could not be broadcast together with shapes ",
                      at::native::shapes_as_str(indices));
  }
  indices.resize(self.dim());
  if (!at::native::hasContiguousSubspace(indices))
    std::tie(self, indices) = at::native::transposeToFront(self, indices);

  // Going backwards, each indexed dimension is dropped once it is noted, so the base ends with only the first replaced.
  const auto first = std::ranges::find_if(indices, &at::Tensor::defined) - indices.begin();
  // Uploads come before Out(), after which queued work counts as a write.
  c10::SmallVector<std::optional<mydev::Tensor>, 4> on_device;
  for (const at::Tensor& index : indices) on_device.push_back(In(std::optional(index)));
  mydev::Tensor rest = Out(self);
  Selection selection{rest, {}, Negative::kFromEnd};
  for (int dim = static_cast<int>(self.dim()) - 1; dim >= first; --dim) {
    if (!on_device[dim]) continue;
    TORCH_CHECK_INDEX(self.size(dim) > 0 || indices[dim].numel() == 0,
                      "index is out of bounds for dimension with size 0");
    const Selection slices = mydev::cuda::SelectSlices(rest, dim, *on_device[dim]);
    selection.base = slices.base;
    selection.dims.insert(selection.dims.begin(), slices.dims[0]);
    rest = rest.Select(dim, 0);
  }
  return selection;
}

at::Tensor& IndexPut(at::Tensor& self, const Indices& indices, const at::Tensor& values, bool accumulate,
                     bool /*unsafe*/) {
  TORCH_CHECK_INDEX(std::ssize(indices) <= self.dim(), "too many indices for tensor of dimension ", self.dim(),
                    " (got ", indices.size(), ")");
  if (at::has_internal_overlap(self) == at::MemOverlap::Yes) {
    TORCH_WARN("Use of index_put_ on expanded tensors is deprecated. Clone the tensor first.");
  }
  at::assert_no_overlap(self, values);
  // x[mask] = number need not wait for the device to count the mask. ATen asks for the number on the CPU.
  if (!accumulate && values.dim() == 0 && (values.is_cpu() || values.dtype() == self.dtype())) {
    const auto [fills, mask] = at::native::canDispatchToMaskedFill(self, indices, at::scalar_tensor(0, at::kFloat));
    if (fills && mask.defined() && mask.scalar_type() == at::kBool) return self.masked_fill_(mask, values);
  }
  for (const std::optional<at::Tensor> index : indices) {
    if (IsPresent(index)) at::assert_no_overlap(self, *index);
  }
  const mydev::Tensor source = In(values);
  const Selection target = SelectedByBrackets(self, indices);
  const at::IntArrayRef sizes = bridge::ToIntArrayRef(target.base.sizes());
  TORCH_CHECK(at::is_expandable_to(values.sizes(), sizes), "shape mismatch: value tensor of shape ", values.sizes(),
              " cannot be broadcast to indexing result of shape ", sizes);
  TORCH_CHECK(values.scalar_type() == self.scalar_type(),
              "Index put requires the source and destination dtypes match, got ", self.scalar_type(),
              " for the destination and ", values.scalar_type(), " for the source.");
  if (accumulate || at::globalContext().deterministicAlgorithms()) RequireRankForEveryLaunch({self, values});
  Scatter(target, source, accumulate ? Combine::kAdd : Combine::kAssign, accumulate ? Order::kFixed : Order::kAny);
  return self;
}

// As between brackets, the index may be on the CPU.
template <class Value>
at::Tensor& FillSlices(at::Tensor& self, int64_t dim, const at::Tensor& index, const Value& value) {
  return at::native::index_fill_(self, dim, index.to(self.device()), value);
}

// The rest are the ends of ATen's own functions, which have checked the arguments and lined them up in an iterator.

void IndexFill(at::TensorIterator& iterator, int64_t /*dim*/, int64_t size, int64_t stride, const at::Scalar& value) {
  ScatterFill({Out(iterator.output()), {{In(iterator.input(0)), size, stride}}, Negative::kFromEnd}, value);
}

Selection SelectedFlat(const at::Tensor& contiguous, const at::Tensor& index) {
  return mydev::cuda::SelectSlices(In(contiguous.view(-1)), 0, In(index), Negative::kFromEnd);
}

void Take(at::TensorIterator& iterator, const at::TensorBase& self) {
  GatherInto(iterator.output(), SelectedFlat(at::Tensor(self).contiguous(), iterator.input(0)));
}

void Put(at::TensorIterator& iterator, const at::TensorBase& self, bool accumulate) {
  const at::Tensor target(self);
  const at::Tensor contiguous = target.contiguous();
  Scatter(SelectedFlat(contiguous, iterator.input(1)), In(iterator.input(0)),
          accumulate ? Combine::kAdd : Combine::kAssign);
  target.copy_(contiguous);
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  AddStructured<at::meta::structured_gather>(table, "gather", "out", &Gather);
  AddStructured<at::meta::structured_index_Tensor>(table, "index.Tensor", "Tensor_out", &Index);
  table.Add("_index_put_impl_", &IndexPut);
  table.Add("index_select", &IndexSelect);
  table.Add("index_select.out", &IndexSelectOut);

  at::native::index_fill_stub.set_privateuse1_dispatch_ptr(&IndexFill);
  at::native::take_stub.set_privateuse1_dispatch_ptr(&Take);
  at::native::put_stub.set_privateuse1_dispatch_ptr(&Put);
  table.Add("index_fill_.int_Scalar", &FillSlices<at::Scalar>);
  table.Add("index_fill_.int_Tensor", &FillSlices<at::Tensor>);
  ReuseAten(table, {"take", "take.out", "put_"});
}

}  // namespace torch_mydev
