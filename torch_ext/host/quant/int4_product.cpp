#include <ATen/ops/mm.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "csrc/host/quant/linear.h"
#include "torch_ext/common/int4_tiles.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {
namespace {

// As a std::optional, so that a capture records the call.
std::optional<at::Tensor> Int4Product(const at::Tensor& input, const at::Tensor& tiles, int64_t group_size,
                                      const at::Tensor& scales_and_zeros) {
  at::Tensor out = Int4ProductResult(input, tiles, group_size, scales_and_zeros);
  if (input.numel() == 0 || out.numel() == 0) return out.zero_();
  for (const at::Tensor& operand : {input, tiles, scales_and_zeros}) Check(bridge::CheckWithinStorage(operand));
  const int64_t columns = out.size(1), depth = input.size(1);
  const at::Tensor bytes = Int4TileBytes(tiles);
  // ATen transposes a plain matrix ten times as fast, so each pair crosses as one element.
  const at::Tensor pairs = scales_and_zeros.to(at::kFloat, false, /*copy=*/true, at::MemoryFormat::Contiguous);
  const at::Tensor scales = pairs.view(at::kLong).squeeze(2).t().contiguous();
  const auto rows = [&](int64_t first, int64_t count) -> mydev::host::PackedWeights {
    return {.data = bytes.const_data_ptr<uint8_t>() + first * depth / 2,
            .row_bytes = depth / 2,
            .columns = count,
            .depth = depth,
            .scales = Floats(scales) + 2 * first * scales.size(1),
            .block_shift = std::countr_zero<uint64_t>(group_size)};
  };
  const mydev::host::Processor processor = GetProcessor();
  const mydev::host::QuantKernels* kernels =
      FindQuantKernels(processor.isa, mydev::Cat("int4_tiles_", 2 * tiles.size(3)));
  if (HasOwnKernels()) {
    const at::Tensor x = input.resolve_neg().contiguous();
    Check(Multiply(processor, mydev::host::QuantLinear{Elements(x), x.size(0), kernels, rows(0, columns), nullptr,
                                                       MutableElements(out)}));
    return out;
  }

  // ATen multiplies by a panel of expanded weights at a time.
  constexpr int64_t kPanelRows = 128;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::Tensor x = input.to(at::kFloat);
  for (int64_t first = 0; first < columns; first += kPanelRows) {
    const at::Tensor panel = NewTensor({std::min(kPanelRows, columns - first), depth}, at::kFloat);
    Dequantize(processor, *kernels, rows(first, panel.size(0)), MutableElements(panel));
    out.narrow(1, first, panel.size(0)).copy_(at::mm(x, panel.t()));
  }
  return out;
}

}  // namespace

MYDEV_HOST_OPS(table) { table.Add("_weight_int4pack_mm", &Int4Product); }

}  // namespace torch_mydev::host
