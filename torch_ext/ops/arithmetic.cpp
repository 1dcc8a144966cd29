#include <ATen/ops/add_meta.h>
#include <ATen/ops/mul_meta.h>
#include <ATen/ops/sub_meta.h>

#include "torch_ext/ops/pointwise.h"

namespace torch_mydev {

MYDEV_CUDA_OPS(table) {
  using namespace at::meta;
  AddPointwise<structured_add_Tensor>(table, "add.Tensor", "out",
                                      {{"math.cuh", "add_scaled"}, kNumbers, Numbers::kExact});
  AddPointwise<structured_sub_Tensor>(table, "sub.Tensor", "out",
                                      {{"math.cuh", "sub_scaled"}, kNumbers, Numbers::kExact});
  AddPointwise<structured_mul_Tensor>(table, "mul.Tensor", "out", {{"math.cuh", "mul"}, kNumbers, Numbers::kExact});
}

}  // namespace torch_mydev
