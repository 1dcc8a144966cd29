// Where a tensor's elements lie in its storage.
#pragma once

#include <ATen/core/Tensor.h>

#include <utility>

namespace torch_mydev {

// Not sparse, nested or quantized: one storage, sizes and strides say it all.
inline bool IsDense(const at::Tensor& tensor) { return tensor.key_set().has(c10::DispatchKey::Dense); }

// A new tensor with the dtype and geometry of a dense one.
inline at::Tensor ViewLike(const at::Tensor& tensor, c10::Storage storage, c10::DispatchKey backend) {
  at::Tensor view =
      at::detail::make_tensor<c10::TensorImpl>(std::move(storage), c10::DispatchKeySet(backend), tensor.dtype());
  c10::TensorImpl& impl = *view.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  if (tensor.is_conj()) impl._set_conj(true);
  if (tensor.is_neg()) impl._set_neg(true);
  return view;
}

// Whether the two have one shape, and their elements one order in memory.
inline bool HaveSameLayout(const at::Tensor& a, const at::Tensor& b) {
  if (a.sizes() != b.sizes()) return false;
  for (int64_t dim = 0; dim < a.dim(); ++dim) {
    if (a.size(dim) > 1 && a.stride(dim) != b.stride(dim)) return false;
  }
  return true;
}

}  // namespace torch_mydev
