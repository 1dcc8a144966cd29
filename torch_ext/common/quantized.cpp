// Quantized tensors. Their integers lie on the device; their scales, and all arithmetic, stay with the CPU.
#include <ATen/ops/empty.h>
#include <ATen/quantized/QTensorImpl.h>
#include <ATen/quantized/Quantizer.h>
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

constexpr std::string_view kReusedInQuantized =
    "_empty_affine_quantized empty empty_like empty_quantized empty_strided as_strided view _reshape_alias squeeze "
    "unsqueeze unfold set qscheme q_scale q_zero_point q_per_channel_axis q_per_channel_scales "
    "q_per_channel_zero_points";

at::Tensor StoredIntegers(const at::Tensor& quantized) {
  TORCH_CHECK_NOT_IMPLEMENTED(quantized.scalar_type() != at::kQUInt4x2 && quantized.scalar_type() != at::kQUInt2x4,
                              "mydev has no tensors of dtype ", quantized.scalar_type(),
                              ". Use quint8, or stay on the CPU.");
  const at::TensorOptions options = at::TensorOptions(quantized.device()).dtype(toUnderlying(quantized.scalar_type()));
  return at::empty({0}, options)
      .set_(quantized.storage(), quantized.storage_offset(), quantized.sizes(), quantized.strides());
}

at::Tensor& CopyQuantized(at::Tensor& self, const at::Tensor& source, bool non_blocking) {
  TORCH_CHECK(self.is_quantized(),
              "Copying from quantized Tensor to non-quantized Tensor is not allowed, please use "
              "dequantize to get a float Tensor from a quantized Tensor");
  if (!source.is_quantized()) return CopyQuantized(self, self.cpu().copy_(source.cpu()), non_blocking);
  TORCH_CHECK(self.scalar_type() == source.scalar_type(), "copy_(): expected a source of dtype ", self.scalar_type(),
              ", but got ", source.scalar_type(), ". Dequantize it first.");
  StoredIntegers(self).copy_(StoredIntegers(source), non_blocking);
  at::set_quantizer_(self, source.quantizer());
  return self;
}

at::Tensor QuantizedLike(const at::Tensor& quantized, const at::Tensor& integers) {
  const c10::DispatchKeySet keys(integers.options().dtype(quantized.dtype()).computeDispatchKey());
  at::Tensor result = at::detail::make_tensor<at::QTensorImpl>(c10::Storage(integers.storage()), keys,
                                                               quantized.dtype(), quantized.quantizer());
  result.unsafeGetTensorImpl()->set_sizes_and_strides(integers.sizes(), integers.strides());
  return result;
}

at::Tensor CloneQuantized(const at::Tensor& self, std::optional<at::MemoryFormat> format) {
  return QuantizedLike(self, StoredIntegers(self).clone(format));
}

// ATen's leaves a tensor with gaps on the device that it was on.
at::Tensor MoveQuantized(const at::Tensor& self, std::optional<at::ScalarType> type, std::optional<at::Layout> layout,
                         std::optional<at::Device> device, std::optional<bool> pin_memory, bool non_blocking,
                         std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(type.value_or(self.scalar_type()) == self.scalar_type(),
              "to(): cannot change the dtype to or from a quantized one. Use quantize_per_tensor() or dequantize().");
  return QuantizedLike(
      self, StoredIntegers(self).to(std::nullopt, layout, device, pin_memory, non_blocking, /*copy=*/true, format));
}

at::Tensor EmptyPerChannel(at::IntArrayRef sizes, const at::Tensor& scales, const at::Tensor& zero_points, int64_t axis,
                           std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                           std::optional<at::Device> device, std::optional<bool> /*pin_memory*/,
                           std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(type, "Must provide data type for Tensor creation functions.");
  const c10::OptionalDeviceGuard guard(device);
  return at::new_qtensor(sizes, at::TensorOptions().dtype(type).device(device).memory_format(format),
                         at::make_per_channel_affine_quantizer(scales.cpu(), zero_points.cpu(), axis, *type));
}

}  // namespace

MYDEV_COMMON_OPS(table) {
  OpTable& quantized = OpTable::For(c10::DispatchKey::Quantized);
  quantized.Add("copy_", &CopyQuantized, kNoScope);
  quantized.Add("_to_copy", &MoveQuantized, kNoScope);
  quantized.Add("clone", &CloneQuantized, kNoScope);
  quantized.Add("_empty_per_channel_affine_quantized", &EmptyPerChannel, kNoScope);
  ReuseAten(quantized, quantized.Missing(kReusedInQuantized));
}

}  // namespace torch_mydev
