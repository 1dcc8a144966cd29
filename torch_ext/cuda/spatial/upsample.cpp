#include <ATen/ops/_upsample_bicubic2d_aa_backward_meta.h>
#include <ATen/ops/_upsample_bicubic2d_aa_meta.h>
#include <ATen/ops/_upsample_bilinear2d_aa_backward_meta.h>
#include <ATen/ops/_upsample_bilinear2d_aa_meta.h>
#include <ATen/ops/_upsample_nearest_exact1d_backward_meta.h>
#include <ATen/ops/_upsample_nearest_exact1d_meta.h>
#include <ATen/ops/_upsample_nearest_exact2d_backward_meta.h>
#include <ATen/ops/_upsample_nearest_exact2d_meta.h>
#include <ATen/ops/_upsample_nearest_exact3d_backward_meta.h>
#include <ATen/ops/_upsample_nearest_exact3d_meta.h>
#include <ATen/ops/upsample_bicubic2d_backward_meta.h>
#include <ATen/ops/upsample_bicubic2d_meta.h>
#include <ATen/ops/upsample_bilinear2d_backward_meta.h>
#include <ATen/ops/upsample_bilinear2d_meta.h>
#include <ATen/ops/upsample_linear1d_backward_meta.h>
#include <ATen/ops/upsample_linear1d_meta.h>
#include <ATen/ops/upsample_nearest1d_backward_meta.h>
#include <ATen/ops/upsample_nearest1d_meta.h>
#include <ATen/ops/upsample_nearest2d_backward_meta.h>
#include <ATen/ops/upsample_nearest2d_meta.h>
#include <ATen/ops/upsample_nearest3d_backward_meta.h>
#include <ATen/ops/upsample_nearest3d_meta.h>
#include <ATen/ops/upsample_trilinear3d_backward_meta.h>
#include <ATen/ops/upsample_trilinear3d_meta.h>

#include "torch_ext/cuda/spatial/window.h"
#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {
namespace {

using mydev::cuda::AxisList;
using mydev::cuda::Pass;

struct Mode {
  std::string_view window;
  bool picks = false;  // Each output is a copy of one input.
};

constexpr Mode kNearest{"Nearest", true};
constexpr Mode kNearestExact{"NearestExact", true};
constexpr Mode kLinear{"Linear"};
constexpr Mode kCubic{"Cubic"};
constexpr Mode kAntialiasedLinear{"AntialiasedLinear"};
constexpr Mode kAntialiasedCubic{"AntialiasedCubic"};

// Collects the arguments that the tensors' own sizes do not tell, from any of the ops' signatures.
struct Options {
  void Take(at::IntArrayRef /*sizes*/) {}
  void Take(bool value) { align_corners = value; }
  void Take(std::optional<double> value) { factors.push_back(value.value_or(0)); }

  bool align_corners = false;
  c10::SmallVector<double, 3> factors;  // For each axis; not positive if absent.
};

// A factor such as 1.1 or 2.1 can leave a short axis at exactly its size or twice that. The CPU then goes by the sizes.
bool IgnoresFactor(const Mode& mode, size_t rank, double growth) {
  if (mode.window == kNearest.window) return rank > 1 && (growth == 1 || growth == 2);
  return mode.window == kLinear.window && growth == 1;
}

AxisList ScaledAxes(const at::Tensor& input, const at::Tensor& output, const Mode& mode, const Options& options) {
  AxisList axes = AxesOf(input, output, static_cast<int>(options.factors.size()));
  for (size_t i = 0; i < axes.size(); ++i) {
    const double inputs = axes[i].input_size;
    const double outputs = axes[i].output_size;
    axes[i].align_corners = options.align_corners;
    if (options.align_corners) {
      axes[i].scale = outputs > 1 ? (inputs - 1) / (outputs - 1) : 0;
    } else {
      const bool by_factor = options.factors[i] > 0 && !IgnoresFactor(mode, axes.size(), outputs / inputs);
      axes[i].scale = by_factor ? 1 / options.factors[i] : inputs / outputs;
    }
  }
  return axes;
}

struct Upsampling {
  template <class... Arguments>
  void operator()(const Prepared& prepared, const at::Tensor& source, const Arguments&... arguments) const {
    Options options;
    (options.Take(arguments), ...);
    Run(prepared.output(), source, options);
  }

  void Run(const at::Tensor& out, const at::Tensor& source, const Options& options) const {
    const bool forward = pass == Pass::kForward;
    const AxisList axes = ScaledAxes(forward ? source : out, forward ? out : source, mode, options);
    const mydev::cuda::WindowType window{"upsample.cuh", mode.window};
    if (forward && mode.picks) return Check(mydev::cuda::Pick(Out(out), In(source), window, axes, OpStream()));
    RequireDType(source.scalar_type(), kFloats);
    Resample(out, source, window, pass, axes);
  }

  Mode mode;
  Pass pass;
};

template <class Forward, class Backward>
void AddUpsampling(OpTable& table, const std::string& name, const Mode& mode) {
  AddStructured<Forward>(table, name, "out", Upsampling{mode, Pass::kForward});
  AddStructured<Backward>(table, name + "_backward", "grad_input", Upsampling{mode, Pass::kBackward});
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  using namespace at::meta;
  AddUpsampling<structured_upsample_nearest1d, structured_upsample_nearest1d_backward>(table, "upsample_nearest1d",
                                                                                       kNearest);
  AddUpsampling<structured_upsample_nearest2d, structured_upsample_nearest2d_backward>(table, "upsample_nearest2d",
                                                                                       kNearest);
  AddUpsampling<structured_upsample_nearest3d, structured_upsample_nearest3d_backward>(table, "upsample_nearest3d",
                                                                                       kNearest);
  AddUpsampling<structured__upsample_nearest_exact1d, structured__upsample_nearest_exact1d_backward>(
      table, "_upsample_nearest_exact1d", kNearestExact);
  AddUpsampling<structured__upsample_nearest_exact2d, structured__upsample_nearest_exact2d_backward>(
      table, "_upsample_nearest_exact2d", kNearestExact);
  AddUpsampling<structured__upsample_nearest_exact3d, structured__upsample_nearest_exact3d_backward>(
      table, "_upsample_nearest_exact3d", kNearestExact);
  AddUpsampling<structured_upsample_linear1d, structured_upsample_linear1d_backward>(table, "upsample_linear1d",
                                                                                     kLinear);
  AddUpsampling<structured_upsample_bilinear2d, structured_upsample_bilinear2d_backward>(table, "upsample_bilinear2d",
                                                                                         kLinear);
  AddUpsampling<structured_upsample_trilinear3d, structured_upsample_trilinear3d_backward>(
      table, "upsample_trilinear3d", kLinear);
  AddUpsampling<structured_upsample_bicubic2d, structured_upsample_bicubic2d_backward>(table, "upsample_bicubic2d",
                                                                                       kCubic);
  AddUpsampling<structured__upsample_bilinear2d_aa, structured__upsample_bilinear2d_aa_backward>(
      table, "_upsample_bilinear2d_aa", kAntialiasedLinear);
  AddUpsampling<structured__upsample_bicubic2d_aa, structured__upsample_bicubic2d_aa_backward>(
      table, "_upsample_bicubic2d_aa", kAntialiasedCubic);
}

}  // namespace torch_mydev
