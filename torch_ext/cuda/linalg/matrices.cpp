#include "torch_ext/cuda/linalg/matrices.h"

#include <c10/util/accumulate.h>

#include <limits>

#include "csrc/cuda/gemm/gemm.h"

namespace torch_mydev {
namespace {

at::DimVector WithOneBatchDimension(const at::Tensor& tensor, int64_t rank) {
  const int64_t batch_rank = tensor.dim() - rank;
  at::DimVector sizes = {c10::multiply_integers(tensor.sizes().slice(0, batch_rank))};
  for (const int64_t size : tensor.sizes().slice(batch_rank)) {
    // Kernels count rows and columns in 32 bits, and step past the last.
    constexpr int64_t kMaxSize = std::numeric_limits<int32_t>::max() / 2;
    TORCH_CHECK(size <= kMaxSize, mydev::CurrentOpName(), "(): a matrix may have at most ", kMaxSize,
                " rows or columns, but one has ", size, ". Split it.");
    sizes.push_back(size);
  }
  return sizes;
}

}  // namespace

mydev::Tensor InBatch(const at::Tensor& tensor, int64_t rank) {
  return In(tensor.reshape(WithOneBatchDimension(tensor, rank)));
}

mydev::Tensor OutBatch(const at::Tensor& tensor, int64_t rank) {
  return Out(tensor.view(WithOneBatchDimension(tensor, rank)));
}

at::DimVector BatchSizes(const at::Tensor& matrices, at::IntArrayRef last) {
  at::DimVector sizes(matrices.sizes().slice(0, matrices.dim() - 2));
  sizes.append(last.begin(), last.end());
  return sizes;
}

at::Tensor NewMatrices(const at::Tensor& like, int64_t rows, int64_t columns) {
  const at::DimVector sizes = BatchSizes(like, {rows, columns});
  return NewTensor(sizes, at::native::batched_matrix_contiguous_strides(sizes, /*f_contig=*/true), like.scalar_type());
}

void SetIdentity(const at::Tensor& matrices) { matrices.zero_().diagonal(0, -2, -1).fill_(1); }

at::Tensor FullPrecisionProduct(const at::Tensor& a, const at::Tensor& b) {
  at::Tensor product = NewTensor(BatchSizes(a, {a.size(-2), b.size(-1)}), a.scalar_type());
  Check(mydev::cuda::Gemm(OutBatch(product), InBatch(a), InBatch(b), {}, OpStream()));
  return product;
}

void SolveTriangularInPlace(const at::Tensor& a, bool upper, bool unit, const at::Tensor& b) {
  using mydev::cuda::Diagonal;
  using mydev::cuda::Triangle;
  RequireDType(a.scalar_type(), kLapackTypes);
  TORCH_CHECK(a.dtype() == b.dtype(), mydev::CurrentOpName(),
              "(): Expected b and A to have the same dtype, but found b of type ", b.scalar_type(), " and A of type ",
              a.scalar_type(), " instead.");
  const at::Tensor triangles = a.resolve_conj().expand(BatchSizes(b, {a.size(-2), a.size(-1)}));
  Check(mydev::cuda::SolveTriangular(InBatch(triangles), upper ? Triangle::kUpper : Triangle::kLower,
                                     unit ? Diagonal::kUnit : Diagonal::kStored, OutBatch(b), OpStream()));
}

}  // namespace torch_mydev
