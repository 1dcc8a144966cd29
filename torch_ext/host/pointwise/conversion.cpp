// tensor.to(dtype) between float32 and the halves, which autocast and the norms of language models do all the time.
#include <ATen/ops/_to_copy_native.h>

#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

at::Tensor ToCopy(const at::Tensor& self, std::optional<at::ScalarType> type, std::optional<at::Layout> layout,
                  std::optional<at::Device> device, std::optional<bool> pinned, bool non_blocking,
                  std::optional<at::MemoryFormat> format) {
  const at::ScalarType from = self.scalar_type();
  const at::ScalarType to = type.value_or(from);
  const bool converts = (from == at::kFloat && IsHalf(to)) || (IsHalf(from) && to == at::kFloat);
  if (converts && IsAddressable(self) && self.is_non_overlapping_and_dense() &&
      layout.value_or(at::kStrided) == at::kStrided && device.value_or(self.device()) == self.device() &&
      !pinned.value_or(false) && format.value_or(at::MemoryFormat::Preserve) == at::MemoryFormat::Preserve) {
    static const OpFacts facts(internal::FindOp("_to_copy"));
    const OpScope scope(facts, self);
    if (!internal::IsHostCapturing()) return Converted(self, to);
  }
  return at::native::_to_copy(self, type, layout, device, pinned, non_blocking, format);
}

}  // namespace

// Other calls may cross between devices, and so have no scope.
MYDEV_HOST_OPS(table) {
  if (HasOwnKernels()) table.Add("_to_copy", &ToCopy, kNoScope);
}

}  // namespace torch_mydev::host
