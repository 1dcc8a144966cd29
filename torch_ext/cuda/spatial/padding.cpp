// Reflection and replication padding. ATen makes constant and circular padding of fills and copies.
#include <ATen/ops/reflection_pad1d_meta.h>
#include <ATen/ops/reflection_pad3d_meta.h>
#include <ATen/ops/replication_pad1d_meta.h>
#include <ATen/ops/replication_pad2d_meta.h>
#include <ATen/ops/replication_pad3d_meta.h>

#include <array>

#include "torch_ext/aten/compat.h"
#include "torch_ext/cuda/spatial/window.h"
#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {
namespace {

using mydev::cuda::AxisList;
using mydev::cuda::WindowType;

constexpr WindowType kReflected{"padding.cuh", "Reflected"};
constexpr WindowType kReplicated{"padding.cuh", "Replicated"};

// `padding` has the amounts before and after the last axis, then the one before that, and so on.
AxisList PaddedAxes(const at::Tensor& input, const at::Tensor& output, at::IntArrayRef padding) {
  AxisList axes = AxesOf(input, output, static_cast<int>(padding.size() / 2));
  for (size_t i = 0; i < axes.size(); ++i) axes[i].padding = ForAxis(padding, 2 * (axes.size() - 1 - i));
  return axes;
}

void Pad(const WindowType& window, const at::Tensor& out, const at::Tensor& input, at::IntArrayRef padding) {
  Check(mydev::cuda::Pick(Out(out), In(input), window, PaddedAxes(input, out, padding), OpStream()));
}

auto StructuredPad(const WindowType& window) {
  return [window](const Prepared& prepared, const at::Tensor& input, at::IntArrayRef padding) {
    const at::Tensor& out = prepared.output();
    // The CPU's kernels, not meta(), keep channels last.
    const at::MemoryFormat format = FormatOf(input, static_cast<int>(padding.size() / 2));
    if (format != at::MemoryFormat::Contiguous && out.is_contiguous()) {
      out.unsafeGetTensorImpl()->empty_tensor_restride(format);
    }
    Pad(window, out, input, padding);
  };
}

// The one forward op that is not structured.
at::Tensor ReflectionPad2d(const at::Tensor& input, at::IntArrayRef padding) {
  compat::CheckPadding2d(input, padding);
  std::array<int64_t, 2> sizes{};
  for (int i = 0; i < 2; ++i) {
    const int64_t dim = input.dim() - 1 - i;
    const int64_t before = padding[2 * i];
    const int64_t after = padding[2 * i + 1];
    TORCH_CHECK(before < input.size(dim) && after < input.size(dim), "Argument #", 4 + 2 * i,
                ": Padding size should be less than the corresponding input dimension, but got: padding (", before,
                ", ", after, ") at dimension ", dim, " of input ", input.sizes());
    sizes[1 - i] = input.size(dim) + before + after;
  }
  TORCH_CHECK(sizes[0] >= 1 || sizes[1] >= 1, "input (H: ", input.size(-2), ", W: ", input.size(-1),
              ") is too small. Calculated output H: ", sizes[0], " W: ", sizes[1]);
  at::Tensor out = NewWithAxes(input, sizes, FormatOf(input, 2));
  Pad(kReflected, out, input, padding);
  return out;
}

auto PadBackward(const WindowType& window, int rank) {
  return [window, rank](const at::Tensor& grad, const at::Tensor& input, at::IntArrayRef padding) {
    RequireDType(grad.scalar_type(), kFloats | kComplexes);
    TORCH_CHECK(std::ssize(padding) == 2 * rank, "padding size is expected to be ", 2 * rank,
                ", but got: ", padding.size());
    const AxisList axes = PaddedAxes(input, grad, padding);
    for (int i = 0; i < rank; ++i) {
      constexpr std::array<const char*, 3> kNames{"width", "height", "depth"};
      const int64_t expected = input.size(-1 - i) + padding[2 * i] + padding[2 * i + 1];
      TORCH_CHECK(grad.size(-1 - i) == expected, "grad_output ", kNames[i], " unexpected. Expected: ", expected,
                  ", Got: ", grad.size(-1 - i));
    }
    at::Tensor grad_input = NewTensor(input.sizes(), input.scalar_type(), FormatOf(input, rank));
    Resample(grad_input, grad, window, mydev::cuda::Pass::kBackward, axes);
    return grad_input;
  };
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::meta;
  AddStructured<structured_reflection_pad1d>(table, "reflection_pad1d", "out", StructuredPad(kReflected));
  table.Add("reflection_pad2d", "out", &ReflectionPad2d);
  AddStructured<structured_reflection_pad3d>(table, "reflection_pad3d", "out", StructuredPad(kReflected));
  AddStructured<structured_replication_pad1d>(table, "replication_pad1d", "out", StructuredPad(kReplicated));
  AddStructured<structured_replication_pad2d>(table, "replication_pad2d", "out", StructuredPad(kReplicated));
  AddStructured<structured_replication_pad3d>(table, "replication_pad3d", "out", StructuredPad(kReplicated));
  for (int rank = 1; rank <= 3; ++rank) {
    const std::string suffix = mydev::Cat("_pad", rank, "d_backward");
    table.Add("reflection" + suffix, "grad_input", PadBackward(kReflected, rank));
    table.Add("replication" + suffix, "grad_input", PadBackward(kReplicated, rank));
  }
}

}  // namespace torch_mydev
