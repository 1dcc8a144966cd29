#include "csrc/cuda/ops/copy.h"

#include "csrc/cuda/ops/elementwise.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

constexpr DeviceFunction kIdentity{"elementwise.cuh", "identity"};

bool IsAllZeroBits(const Scalar& value, DType dtype) { return Encode(value, dtype).bytes == ScalarBytes{}.bytes; }

}  // namespace

absl::Status Copy(const Tensor& to, const Tensor& from, Stream stream) {
  if (to.numel() == 0) return absl::OkStatus();
  if (to.dtype() != from.dtype()) return Map(kIdentity, from.dtype(), to, {from}, stream);
  if (to.sizes() == from.sizes() && to.strides() == from.strides() && to.IsDense()) {
    if (to.data() == from.data()) return absl::OkStatus();
    return GetEngine().Copy({to.data(), to.device()}, {from.data(), from.device()}, to.numel() * to.element_size(),
                            stream);
  }
  return Map(kIdentity, BitsType(to.element_size()), to.AsBits(), {from.AsBits()}, stream);
}

absl::Status Fill(const Tensor& out, const Scalar& value, Stream stream) {
  if (out.numel() > 0 && out.IsDense() && IsAllZeroBits(value, out.dtype())) {
    return GetEngine().FillBytes(out.data(), 0, out.numel() * out.element_size(), stream);
  }
  return Map(kIdentity, out.dtype(), out, {value}, stream);
}

absl::StatusOr<Tensor> Contiguous(const Tensor& input, Stream stream) {
  return Contiguous(input, input.dtype(), stream);
}

absl::StatusOr<Tensor> Contiguous(const Tensor& input, DType dtype, Stream stream) {
  if (input.dtype() == dtype && input.IsContiguous()) return input;
  MYDEV_ASSIGN_OR_RETURN(Tensor copy, Empty(input.sizes(), dtype, stream));
  MYDEV_RETURN_IF_ERROR(Copy(copy, input, stream));
  return copy;
}

absl::Status WriteContiguous(const Tensor& out, DType dtype, Stream stream,
                             absl::FunctionRef<absl::Status(const Tensor&)> write) {
  if (out.dtype() == dtype && out.IsContiguous()) return write(out);
  MYDEV_ASSIGN_OR_RETURN(const Tensor temporary, Empty(out.sizes(), dtype, stream));
  MYDEV_RETURN_IF_ERROR(write(temporary));
  return Copy(out, temporary, stream);
}

}  // namespace mydev::cuda
