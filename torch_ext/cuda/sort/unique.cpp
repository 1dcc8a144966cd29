// The forms of unique: a sort, a comparison of neighbours, and a running count.
#include <algorithm>

#include "torch_ext/cuda/reduce/reduce.h"
#include "torch_ext/dispatch/op_table.h"

namespace torch_mydev {
namespace {

// The order that sorts the rows of a matrix, by stable sorts from the last column to the first.
at::Tensor RowOrder(const at::Tensor& rows) {
  at::Tensor order = rows.select(1, -1).argsort(/*stable=*/true);
  for (int64_t column = rows.size(1) - 2; column >= 0; --column) {
    order = order.index_select(0, rows.select(1, column).index_select(0, order).argsort(/*stable=*/true));
  }
  return order;
}

// Of the slices along dimension 0: the distinct ones, the place of each slice among those, and how often each occurs.
TensorTriple UniqueSlices(const at::Tensor& slices, bool consecutive, bool with_inverse, bool with_counts) {
  const int64_t size = slices.size(0);
  at::Tensor inverse = NewTensor({with_inverse ? size : 0}, at::kLong);
  at::Tensor counts = NewTensor({0}, at::kLong);
  if (size == 0) return {slices.clone(), inverse, counts};

  const at::Tensor order = consecutive ? at::Tensor() : RowOrder(slices.reshape({size, -1}));
  const at::Tensor sorted = consecutive ? slices : slices.index_select(0, order);
  const at::Tensor rows = sorted.reshape({size, -1});
  // With a last entry for the end, so that the differences of the starts are the counts.
  const at::Tensor is_start = NewTensor({size + 1}, at::kBool).fill_(true);
  is_start.slice(0, 1, size).copy_(rows.slice(0, 1).ne(rows.slice(0, 0, -1)).any(1));
  const at::Tensor bounds = is_start.nonzero().view(-1);
  const at::Tensor starts = bounds.slice(0, 0, -1);

  if (with_inverse) {
    const at::Tensor places = is_start.slice(0, 0, size).cumsum(0).sub_(1);
    inverse = consecutive ? places : inverse.scatter_(0, order, places);
  }
  if (with_counts) counts = bounds.slice(0, 1).sub(starts);
  return {sorted.index_select(0, starts), inverse, counts};
}

TensorTriple UniqueElements(const at::Tensor& self, bool consecutive, bool with_inverse, bool with_counts) {
  const auto [values, inverse, counts] =
      UniqueSlices(self.reshape({self.numel()}), consecutive, with_inverse, with_counts);
  return {values, with_inverse ? inverse.view(self.sizes()) : inverse, counts};
}

// Like PyTorch's own, gives the inverse and the counts whether or not they are asked for.
TensorTriple UniqueAlong(const at::Tensor& self, int64_t dim, bool consecutive) {
  const auto empty_dims = std::ranges::count(self.sizes(), 0);
  const bool is_empty = self.size(dim) == 0;
  TORCH_CHECK(!is_empty || empty_dims == 1,
              "Number of zero sized dimensions is more than one, so unique cannot be applied ");
  TORCH_CHECK(is_empty || empty_dims == 0,
              "There are 0 sized dimensions, and they aren't selected, so unique cannot be applied");
  const auto [values, inverse, counts] = UniqueSlices(self.movedim(dim, 0), consecutive, true, true);
  return {values.movedim(0, dim), inverse, counts};
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("_unique", [](const at::Tensor& self, bool /*sorted*/, bool with_inverse) {
    const auto [values, inverse, counts] =
        UniqueElements(self, /*consecutive=*/false, with_inverse, /*with_counts=*/false);
    return TensorPair(values, inverse);
  });
  table.Add("_unique2", [](const at::Tensor& self, bool /*sorted*/, bool with_inverse, bool with_counts) {
    return UniqueElements(self, /*consecutive=*/false, with_inverse, with_counts);
  });
  table.Add("unique_consecutive",
            [](const at::Tensor& self, bool with_inverse, bool with_counts, std::optional<int64_t> dim) {
              if (dim && (*dim != 0 || self.dim() != 1)) return UniqueAlong(self, *dim, /*consecutive=*/true);
              return UniqueElements(self, /*consecutive=*/true, with_inverse, with_counts);
            });
  table.Add("unique_dim", [](const at::Tensor& self, int64_t dim, bool, bool, bool) {
    return UniqueAlong(self, dim, /*consecutive=*/false);
  });
  table.Add("unique_dim_consecutive", [](const at::Tensor& self, int64_t dim, bool, bool) {
    return UniqueAlong(self, dim, /*consecutive=*/true);
  });
}

}  // namespace torch_mydev
