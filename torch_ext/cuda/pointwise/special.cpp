// Special functions.
#include <ATen/ops/digamma_meta.h>
#include <ATen/ops/i0_meta.h>
#include <ATen/ops/igamma_meta.h>
#include <ATen/ops/igammac_meta.h>
#include <ATen/ops/polygamma_meta.h>
#include <ATen/ops/sinc_meta.h>
#include <ATen/ops/special_airy_ai_meta.h>
#include <ATen/ops/special_bessel_j0_meta.h>
#include <ATen/ops/special_bessel_j1_meta.h>
#include <ATen/ops/special_bessel_y0_meta.h>
#include <ATen/ops/special_bessel_y1_meta.h>
#include <ATen/ops/special_chebyshev_polynomial_t_meta.h>
#include <ATen/ops/special_chebyshev_polynomial_u_meta.h>
#include <ATen/ops/special_chebyshev_polynomial_v_meta.h>
#include <ATen/ops/special_chebyshev_polynomial_w_meta.h>
#include <ATen/ops/special_entr_meta.h>
#include <ATen/ops/special_erfcx_meta.h>
#include <ATen/ops/special_hermite_polynomial_h_meta.h>
#include <ATen/ops/special_hermite_polynomial_he_meta.h>
#include <ATen/ops/special_i0e_meta.h>
#include <ATen/ops/special_i1_meta.h>
#include <ATen/ops/special_i1e_meta.h>
#include <ATen/ops/special_laguerre_polynomial_l_meta.h>
#include <ATen/ops/special_legendre_polynomial_p_meta.h>
#include <ATen/ops/special_log_ndtr_meta.h>
#include <ATen/ops/special_modified_bessel_i0_meta.h>
#include <ATen/ops/special_modified_bessel_i1_meta.h>
#include <ATen/ops/special_modified_bessel_k0_meta.h>
#include <ATen/ops/special_modified_bessel_k1_meta.h>
#include <ATen/ops/special_ndtri_meta.h>
#include <ATen/ops/special_scaled_modified_bessel_k0_meta.h>
#include <ATen/ops/special_scaled_modified_bessel_k1_meta.h>
#include <ATen/ops/special_shifted_chebyshev_polynomial_t_meta.h>
#include <ATen/ops/special_shifted_chebyshev_polynomial_u_meta.h>
#include <ATen/ops/special_shifted_chebyshev_polynomial_v_meta.h>
#include <ATen/ops/special_shifted_chebyshev_polynomial_w_meta.h>
#include <ATen/ops/special_spherical_bessel_j0_meta.h>
#include <ATen/ops/special_xlog1py_meta.h>
#include <ATen/ops/special_zeta_meta.h>
#include <ATen/ops/xlogy_meta.h>
#include "torch_ext/aten/stubs.h"
#include "torch_ext/cuda/pointwise/pointwise.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

constexpr Pointwise Special(std::string_view function, DTypeSet dtypes = kFloats) {
  return {{"special.cuh", function, kNoVectors}, dtypes};
}

// The device function has the op's name, less its prefix.
template <class Meta>
void AddSpecial(OpTable& table, const char* name) {
  std::string_view function = name;
  if (constexpr std::string_view kPrefix = "special_"; function.starts_with(kPrefix)) {
    function.remove_prefix(kPrefix.size());
  }
  AddPointwise<Meta>(table, name, "out", Special(function));
}

void Polygamma(const Prepared& prepared, int64_t order, const at::Tensor& self) {
  const at::ScalarType type = prepared.iterator().common_dtype();
  RequireDType(type, kFloats);
  Check(mydev::cuda::Map(Special("polygamma").function, DTypeOf(type), Out(prepared.output()), {order, In(self)},
                         OpStream()));
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::meta;
  AddPointwise<structured_sinc>(table, "sinc", "out", Special("sinc", kInexact));
  AddPointwise<structured_xlogy_Tensor>(table, "xlogy.Tensor", "OutTensor", Special("xlogy"));
  AddStructured<structured_polygamma>(table, "polygamma", "out", &Polygamma);
  AddPointwise(at::native::kaiser_window_stub, Special("kaiser_window"));
  ReuseAten(table, {"mvlgamma.out"});

#define MYDEV_ADD_SPECIAL(name) AddSpecial<structured_##name>(table, #name)
  MYDEV_ADD_SPECIAL(digamma);
  MYDEV_ADD_SPECIAL(igamma);
  MYDEV_ADD_SPECIAL(igammac);
  MYDEV_ADD_SPECIAL(i0);
  MYDEV_ADD_SPECIAL(special_entr);
  MYDEV_ADD_SPECIAL(special_erfcx);
  MYDEV_ADD_SPECIAL(special_log_ndtr);
  MYDEV_ADD_SPECIAL(special_ndtri);
  MYDEV_ADD_SPECIAL(special_xlog1py);
  MYDEV_ADD_SPECIAL(special_zeta);
  MYDEV_ADD_SPECIAL(special_i0e);
  MYDEV_ADD_SPECIAL(special_i1);
  MYDEV_ADD_SPECIAL(special_i1e);
  MYDEV_ADD_SPECIAL(special_airy_ai);
  MYDEV_ADD_SPECIAL(special_bessel_j0);
  MYDEV_ADD_SPECIAL(special_bessel_j1);
  MYDEV_ADD_SPECIAL(special_bessel_y0);
  MYDEV_ADD_SPECIAL(special_bessel_y1);
  MYDEV_ADD_SPECIAL(special_modified_bessel_i0);
  MYDEV_ADD_SPECIAL(special_modified_bessel_i1);
  MYDEV_ADD_SPECIAL(special_modified_bessel_k0);
  MYDEV_ADD_SPECIAL(special_modified_bessel_k1);
  MYDEV_ADD_SPECIAL(special_scaled_modified_bessel_k0);
  MYDEV_ADD_SPECIAL(special_scaled_modified_bessel_k1);
  MYDEV_ADD_SPECIAL(special_spherical_bessel_j0);
  MYDEV_ADD_SPECIAL(special_chebyshev_polynomial_t);
  MYDEV_ADD_SPECIAL(special_chebyshev_polynomial_u);
  MYDEV_ADD_SPECIAL(special_chebyshev_polynomial_v);
  MYDEV_ADD_SPECIAL(special_chebyshev_polynomial_w);
  MYDEV_ADD_SPECIAL(special_shifted_chebyshev_polynomial_t);
  MYDEV_ADD_SPECIAL(special_shifted_chebyshev_polynomial_u);
  MYDEV_ADD_SPECIAL(special_shifted_chebyshev_polynomial_v);
  MYDEV_ADD_SPECIAL(special_shifted_chebyshev_polynomial_w);
  MYDEV_ADD_SPECIAL(special_hermite_polynomial_h);
  MYDEV_ADD_SPECIAL(special_hermite_polynomial_he);
  MYDEV_ADD_SPECIAL(special_laguerre_polynomial_l);
  MYDEV_ADD_SPECIAL(special_legendre_polynomial_p);
#undef MYDEV_ADD_SPECIAL
}

}  // namespace torch_mydev
