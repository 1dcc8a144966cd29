// copy_ in every direction, layout and dtype, and the reads and fills that are made of it.
#include "csrc/cuda/pointwise/copy.h"

#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

#include "csrc/cuda/driver/foreign_memory.h"
#include "csrc/cuda/pointwise/elementwise.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/synchronize.h"
#include "torch_ext/bridge/devices.h"
#include "torch_ext/bridge/storage.h"
#include "torch_ext/device/graph.h"
#include "torch_ext/device/host_graph.h"
#include "torch_ext/dispatch/alias.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

// The tensor's memory as it is, without the lazy conjugation and negation.
at::Tensor Stored(const at::Tensor& tensor) {
  const at::Tensor unconjugated = tensor.is_conj() ? tensor.conj() : tensor;
  return unconjugated.is_neg() ? unconjugated._neg_view() : unconjugated;
}

bool HaveSameBytes(const at::Tensor& a, const at::Tensor& b) {
  if (a.scalar_type() != b.scalar_type() || a.is_conj() != b.is_conj() || a.is_neg() != b.is_neg()) return false;
  return a.sizes() == b.sizes() &&
         ((a.is_contiguous() && b.is_contiguous()) || (a.strides() == b.strides() && a.is_non_overlapping_and_dense()));
}

// For dtypes that kernels do not know, which can still be moved.
at::Tensor AsKnownDType(const at::Tensor& tensor) {
  if (bridge::GetDType(tensor.scalar_type()).ok()) return tensor;
  return tensor.view(bridge::ToScalarType(mydev::BitsType(static_cast<int>(tensor.itemsize()))));
}

void CopyOnCuda(const at::Tensor& self, const at::Tensor& source) {
  if (source.is_complex() && !self.is_complex() && self.scalar_type() != at::kBool) {
    TORCH_WARN_ONCE("Casting complex values to real discards the imaginary part");
  }
  const c10::DeviceGuard guard(self.device());
  const bool same_type = self.scalar_type() == source.scalar_type();
  const mydev::Tensor to = Out(same_type ? AsKnownDType(Stored(self)) : Stored(self));
  const mydev::Tensor from = In(same_type ? AsKnownDType(Stored(source)) : Stored(source));
  const bool conjugate = self.is_conj() != source.is_conj();
  const bool negate = self.is_neg() != source.is_neg();
  if (!conjugate && !negate) return Check(mydev::cuda::Copy(to, from, OpStream()));
  const std::string_view function = !negate ? "conj" : conjugate ? "neg_conj" : "neg";
  Check(mydev::cuda::Map({"math.cuh", function}, from.dtype(), to, {from}, OpStream()));
}

mydev::Location LocationOf(const at::Tensor& tensor, const void* data) {
  return {const_cast<void*>(data), bridge::GetDevice(tensor).value_or(mydev::Location::kHost)};
}

// Only dense bytes cross between memories; layouts and dtypes are changed on one side or the other.
void CopyAcross(const at::Tensor& self, const at::Tensor& source, bool non_blocking) {
  if (HaveSameBytes(self, source)) {
    const mydev::Location to = LocationOf(self, self.mutable_data_ptr());
    const mydev::Location from = LocationOf(source, source.const_data_ptr());
    const at::Tensor& on_cpu = self.is_cpu() ? self : source;
    if (non_blocking && on_cpu.is_cpu() && Check(mydev::cuda::IsForeignPinned(on_cpu.const_data_ptr()))) {
      return Check(mydev::cuda::CopyWithForeignPinned(to, from, self.nbytes(),
                                                      std::make_shared<c10::Storage>(on_cpu.storage())));
    }
    return Check(mydev::CopyBytes(to, from, self.nbytes(), non_blocking));
  }
  if (self.is_non_overlapping_and_dense() && source.is_privateuseone() && self.is_cpu()) {
    // Converting on the device lets a download stay asynchronous.
    at::Tensor staged = at::empty_strided(self.sizes(), self.strides(), source.options().dtype(self.dtype()));
    staged._set_conj(self.is_conj());
    staged._set_neg(self.is_neg());
    return CopyAcross(self, staged.copy_(source), non_blocking);
  }
  const at::Tensor stored = Stored(source);
  const at::Tensor packed = stored.is_non_overlapping_and_dense() ? stored : stored.contiguous();
  const at::Tensor arrived =
      at::empty_strided(packed.sizes(), packed.strides(), packed.options().device(self.device()));
  CopyAcross(arrived, packed, non_blocking && !self.is_cpu());
  arrived._set_conj(source.is_conj());
  arrived._set_neg(source.is_neg());
  self.copy_(arrived);
}

void CopyOnHost(const at::Tensor& self, const at::Tensor& source, bool non_blocking) {
  for (const at::Tensor* side : {&self, &source}) {
    HostGraph* const graph = side->is_cpu() ? nullptr : Graph::CapturingOnHost(side->device().index());
    if (!graph) continue;
    const at::Tensor& other = side == &self ? source : self;
    if (other.is_cpu() && !(non_blocking && other.is_pinned())) {
      Check(mydev::RefuseDuringCapture(side->device().index(), "wait for a copy to or from the CPU"));
    }
    const auto copy = [](torch::jit::Stack& stack) {
      stack[0].toTensor().copy_(stack[1].toTensor());
      stack.clear();
    };
    // A graph would keep only the value of a CPU tensor without dimensions.
    return graph->Add(copy, {self.unsqueeze(0), source.unsqueeze(0)});
  }
  const int device = *bridge::GetDevice(self.is_cpu() ? source : self);
  if (self.is_cpu() && !non_blocking)
    Check(mydev::AnnounceSynchronize(mydev::CurrentStream(device), "read a value back"));
  host::AliasScope scope(device);
  scope.Alias(self).copy_(scope.Alias(source));
}

at::Tensor& Copy(at::Tensor& self, const at::Tensor& source, bool non_blocking) {
  const mydev::OpNameScope name("copy_");
  TORCH_CHECK(!self._is_zerotensor(), "ZeroTensors are immutable. Please materialize the tensor using `.clone()`.");
  if (source._is_zerotensor()) return self.zero_();
  if (self.is_same(source)) return self;
  for (const c10::Device device : {self.device(), source.device()}) {
    // Such as a checkpoint that a library has loaded on cuda. The blocking copies order the two devices' streams.
    if (!device.is_cpu() && !device.is_privateuseone()) return self.copy_(source.cpu());
  }
  if (!at::is_expandable_to(source.sizes(), self.sizes())) {
    const at::DimVector joint = at::infer_size_dimvector(self.sizes(), source.sizes());
    TORCH_CHECK(false, "output with shape ", self.sizes(), " doesn't match the broadcast shape ",
                at::IntArrayRef(joint));
  }
  if (self.numel() == 0) return self;
  Check(bridge::CheckWithinStorage(self));
  Check(bridge::CheckWithinStorage(source));
  Materialize(self);
  if (mydev::IsAnyStreamCapturing()) Materialize(source);

  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  if (mydev::GetEngine().traits().host_memory) {
    CopyOnHost(self, source, non_blocking);
    return self;
  }
  if (self.device() == source.device() && self.is_alias_of(source) && HaveSameBytes(self, source) &&
      self.storage_offset() == source.storage_offset()) {
    return self;
  }
  at::assert_no_internal_overlap(self);
  at::assert_no_partial_overlap(self, source);
  if (self.device() == source.device()) {
    CopyOnCuda(self, source);
  } else {
    CopyAcross(self, source, non_blocking);
  }
  return self;
}

at::Scalar Item(const at::Tensor& self) {
  TORCH_CHECK(self.numel() > 0, "_local_scalar_dense: Empty tensor not supported");
  const at::Tensor value = at::empty({}, self.options().device(at::kCPU));
  return value.copy_(self.as_strided({}, {})).item();
}

// Refuses numbers that the dtype cannot hold, as the CPU does.
mydev::Scalar CheckedNumber(const at::Scalar& value, at::ScalarType type) {
  at::Tensor element = at::empty({}, at::TensorOptions(type));
  return bridge::GetScalar(element.fill_(value).item());
}

at::Tensor& Fill(at::Tensor& self, const at::Scalar& value) {
  Check(mydev::cuda::Fill(Out(self), CheckedNumber(value, self.scalar_type()), OpStream()));
  return self;
}

at::Tensor& FillFromTensor(at::Tensor& self, const at::Tensor& value) {
  TORCH_CHECK(value.dim() == 0, "fill_ only supports 0-dimension value tensor but got tensor with ", value.dim(),
              " dimensions.");
  if (value.is_cpu()) return Fill(self, value.item());
  Check(mydev::cuda::Copy(Out(self), In(self.is_alias_of(value) ? value.clone() : value), OpStream()));
  return self;
}

}  // namespace

MYDEV_COMMON_OPS(table) { table.Add("copy_", &Copy, kNoScope); }

MYDEV_CUDA_OPS(table) {
  table.Add("_local_scalar_dense", &Item);
  table.Add("fill_.Scalar", &Fill);
  table.Add("fill_.Tensor", &FillFromTensor);
  table.Add("zero_", [](at::Tensor& self) -> at::Tensor& {
    Check(mydev::cuda::Fill(Out(AsKnownDType(self)), false, OpStream()));
    return self;
  });
}

}  // namespace torch_mydev
