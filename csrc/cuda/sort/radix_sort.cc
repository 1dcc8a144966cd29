#include "csrc/cuda/sort/radix_sort.h"

#include "csrc/cuda/kernel.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

constexpr std::string_view kRadixFile = "radix_sort.cuh";
// Enough to even out the load, and few enough that the counts stay small beside the data.
constexpr int64_t kSpansPerMultiprocessor = 8;

}  // namespace

absl::Status RadixSort(const Tensor& rows, const device::KeyOrder& order, const Tensor& values, const Tensor& indices,
                       Stream stream) {
  using device::kDigitValues;
  const DType bits = BitsType(rows.element_size());
  MYDEV_ASSIGN_OR_RETURN(const Kernel count, GetKernel(kRadixFile, "count_digits", bits));
  MYDEV_ASSIGN_OR_RETURN(const Kernel scan, GetKernel(kRadixFile, "scan_digit_counts"));
  MYDEV_ASSIGN_OR_RETURN(const Kernel scatter, GetKernel(kRadixFile, "scatter_by_digit", bits));

  const int64_t length = rows.sizes().back();
  const int64_t row_count = rows.numel() / length;
  const int64_t tile = bits == DType::kUInt64 ? device::kRadixTile<8> : device::kRadixTile<4>;
  const int64_t most_spans = kSpansPerMultiprocessor * GetEngine().properties(stream.device).multiprocessors;
  const int64_t span = RoundUp(CeilDiv(length, CeilDiv(most_spans, row_count)), tile);
  const int64_t spans = CeilDiv(length, span);
  MYDEV_ASSIGN_OR_RETURN(const Tensor counts, Empty({row_count, kDigitValues, spans + 1}, DType::kUInt32, stream));

  device::RadixPass pass{length, span, static_cast<uint32_t>(spans), 0, order, rows.data()};
  pass.indices = static_cast<int64_t*>(indices.data());
  pass.counts = static_cast<uint32_t*>(counts.data());
  const int digits = rows.element_size() * 8 / device::kDigitBits;
  BufferPtr elements[2];
  BufferPtr positions[2];
  for (int digit = 0; digit < digits; ++digit, pass.shift += device::kDigitBits) {
    const bool is_last = digit == digits - 1;
    const int side = digit % 2;
    if (!is_last && !elements[side]) {
      MYDEV_ASSIGN_OR_RETURN(elements[side], AllocateBuffer(rows.numel() * rows.element_size(), stream));
      MYDEV_ASSIGN_OR_RETURN(positions[side], AllocateBuffer(rows.numel() * sizeof(uint32_t), stream));
    }
    pass.target = is_last ? values.data() : elements[side]->data();
    pass.target_positions = is_last ? nullptr : static_cast<uint32_t*>(positions[side]->data());
    pass.target_length = is_last ? values.sizes().back() : length;
    MYDEV_RETURN_IF_ERROR(count.Launch(stream, {{row_count * spans}, {kDigitValues}}, pass));
    MYDEV_RETURN_IF_ERROR(scan.Launch(stream, {{row_count * device::kDigitScanBlocks}, {kDigitValues}}, pass));
    MYDEV_RETURN_IF_ERROR(scatter.Launch(stream, {{row_count * spans}, {kDigitValues}}, pass));
    pass.source = pass.target;
    pass.source_positions = pass.target_positions;
  }
  return absl::OkStatus();
}

}  // namespace mydev::cuda
