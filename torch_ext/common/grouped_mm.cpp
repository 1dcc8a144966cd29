#include "torch_ext/common/grouped_mm.h"

#include <ATen/ops/bmm.h>
#include <ATen/ops/mm.h>

#include "csrc/core/tensor.h"
#include "torch_ext/dispatch/op_table.h"

namespace torch_mydev {
namespace {

// As a std::optional, so that a capture records the call, and each replay reads the offsets anew.
std::optional<at::Tensor> GroupedMmOnHost(const at::Tensor& a, const at::Tensor& b, OptionalTensor offs,
                                          OptionalTensor bias, std::optional<at::ScalarType> type) {
  at::Tensor out = GroupedProductResult(a, b, offs, bias, type);
  if (!IsPresent(offs)) return at::bmm_out(out, a, b);
  const at::Tensor ends = offs->cpu();
  const int64_t divided = a.dim() == 3 ? 1 : 0;  // Of `out`, unless the depth is.
  const int64_t size = out.dim() == 3 ? a.size(1) : out.size(divided);
  int64_t begin = 0;
  for (int64_t group = 0; group < ends.numel(); ++group) {
    const int64_t end = ends.const_data_ptr<int32_t>()[group * ends.stride(0)];
    TORCH_CHECK(begin <= end && end <= size, "_grouped_mm(): 'offs' must rise from 0 to at most ", size, ", but holds ",
                end, ".");
    if (out.dim() == 3) {
      at::Tensor part = out[group];
      at::mm_out(part, a.slice(1, begin, end), b.slice(0, begin, end));
    } else if (begin < end) {
      at::Tensor part = out.slice(divided, begin, end);
      at::mm_out(part, divided == 0 ? a.slice(0, begin, end) : a[group],
                 divided == 0 ? b[group] : b.slice(1, begin, end));
    }
    begin = end;
  }
  if (out.dim() == 2 && begin < size) out.slice(divided, begin).zero_();
  return out;
}

}  // namespace

at::Tensor GroupedProductResult(const at::Tensor& a, const at::Tensor& b, OptionalTensor ends, OptionalTensor bias,
                                std::optional<at::ScalarType> type) {
  constexpr const char* kOp = "_grouped_mm(): ";
  const at::ScalarType own = a.scalar_type();
  TORCH_CHECK((own == at::kBFloat16 || own == at::kHalf || own == at::kFloat) && b.scalar_type() == own &&
                  type.value_or(own) == own,
              kOp, "'self', 'mat2' and 'out_dtype' must share one of bfloat16, float16 and float32, but are ", own,
              ", ", b.scalar_type(), " and ", type.value_or(own), ".");
  TORCH_CHECK((a.dim() == 2 || a.dim() == 3) && (b.dim() == 2 || b.dim() == 3) && a.size(-1) == b.size(-2), kOp,
              "'self' and 'mat2' must be 2D or 3D, and their contraction dimension must match, but they have shapes ",
              a.sizes(), " and ", b.sizes(), ".");
  TORCH_CHECK(IsPresent(ends) == (a.dim() == 2 || b.dim() == 2), kOp,
              "pass 'offs' if an operand is 2D, and only then.");
  TORCH_CHECK(!IsPresent(ends) || (ends->dim() == 1 && ends->scalar_type() == at::kInt), kOp,
              "'offs' must be a vector of int32, but is ", ends->scalar_type(), " of shape ", ends->sizes(), ".");
  TORCH_CHECK(!IsPresent(bias), kOp, "PyTorch defines no 'bias' yet. Add it to the result.");
  const int64_t groups = IsPresent(ends) ? ends->size(0) : a.size(0);
  TORCH_CHECK((a.dim() == 2 || a.size(0) == groups) && (b.dim() == 2 || b.size(0) == groups), kOp,
              "matrix batch sizes have to match the ", groups, " groups, but 'self' and 'mat2' have shapes ", a.sizes(),
              " and ", b.sizes(), ".");
  // Rows are padded to 16 bytes, as torch.compile expects.
  const int64_t rows = a.size(-2), columns = b.size(-1), pitch = mydev::RoundUp(columns, 16 / a.element_size());
  if (a.dim() != b.dim()) return NewTensor({rows, columns}, {pitch, 1}, own);
  return NewTensor({groups, rows, columns}, {rows * pitch, pitch, 1}, own);
}

MYDEV_HOST_OPS(table) { table.Add("_grouped_mm", &GroupedMmOnHost); }

}  // namespace torch_mydev
