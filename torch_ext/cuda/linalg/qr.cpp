#include <ATen/ops/linalg_qr_native.h>

#include "torch_ext/cuda/linalg/matrices.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

using at::Tensor;

void GeqrfStub(const Tensor& a, const Tensor& tau) {
  RequireDType(a.scalar_type(), kLapackTypes);
  Check(mydev::cuda::FactorQr(OutBatch(a), OutBatch(tau, 1), OpStream()));
}

Tensor& OrgqrStub(Tensor& a, const Tensor& tau) {
  RequireDType(a.scalar_type(), kLapackTypes);
  Check(mydev::cuda::FormQ(OutBatch(a), InBatch(tau, 1), OpStream()));
  return a;
}

// c Q is the transpose of adjoint(conj(Q)) transpose(c).
void OrmqrStub(const Tensor& reflectors, const Tensor& tau, const Tensor& c, bool left, bool adjoint) {
  RequireDType(c.scalar_type(), kLapackTypes);
  TORCH_CHECK(tau.size(-1) <= std::min(reflectors.size(-2), reflectors.size(-1)), "ormqr(): tau has ", tau.size(-1),
              " elements, more than the reflectors in an input of shape ", reflectors.sizes(),
              ". Pass what geqrf returned.");
  Check(mydev::cuda::MultiplyByQ(InBatch(left ? reflectors : reflectors.conj()), InBatch(left ? tau : tau.conj(), 1),
                                 adjoint == left, OutBatch(left ? c : c.mT()), OpStream()));
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::native;
  geqrf_stub.set_privateuse1_dispatch_ptr(&GeqrfStub);
  orgqr_stub.set_privateuse1_dispatch_ptr(&OrgqrStub);
  ormqr_stub.set_privateuse1_dispatch_ptr(&OrmqrStub);
  ReuseAten(table, table.Missing("geqrf linalg_householder_product ormqr"));
  ReuseStructured<structured_linalg_qr_out, 2>(table, "linalg_qr", "out");
}

}  // namespace torch_mydev
