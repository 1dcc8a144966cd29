#include "csrc/cuda/index/rearrange.h"

#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/ops/cat_meta.h>
#include <ATen/ops/empty_like.h>

#include <vector>
#include "csrc/cuda/pointwise/elementwise.h"
#include "torch_ext/aten/checks.h"
#include "torch_ext/dispatch/reuse_aten.h"
#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {
namespace {

void Cat(const Prepared& prepared, const at::ITensorListRef& tensors, int64_t /*dim*/) {
  if (prepared.output().numel() == 0) return;
  const int dim = static_cast<int>(prepared.precomputed<at::meta::structured_cat>().dim);
  const mydev::Tensor out = Out(prepared.output());
  std::vector<mydev::cuda::CopyPair> copies;
  copies.reserve(tensors.size());
  int64_t start = 0;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.numel() == 0) continue;
    copies.push_back({out.Narrow(dim, start, tensor.size(dim)), In(tensor)});
    start += tensor.size(dim);
  }
  Check(mydev::cuda::CopyMany(copies, OpStream()));
}

at::Tensor Flip(const at::Tensor& self, at::IntArrayRef dims) {
  const auto is_flipped = at::dim_list_to_bitset(dims, self.dim());
  mydev::Dims flipped;
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    if (is_flipped[dim]) flipped.push_back(dim);
  }
  at::Tensor out = at::empty_like(self);
  Check(mydev::cuda::Flip(Out(out), In(self), flipped, OpStream()));
  return out;
}

// Both views are [..., channels, height, factor, width, factor].
at::Tensor BlocksInChannels(const at::Tensor& deep, int64_t factor) {
  return deep.unflatten(-3, {deep.size(-3) / (factor * factor), factor, factor}).movedim({-4, -3}, {-3, -1});
}
at::Tensor BlocksInSpace(const at::Tensor& wide, int64_t factor) {
  return wide.unflatten(-2, {wide.size(-2) / factor, factor}).unflatten(-1, {wide.size(-1) / factor, factor});
}

at::Tensor NewImage(const at::Tensor& like, int64_t channels, int64_t height, int64_t width) {
  at::DimVector sizes(like.sizes().slice(0, like.dim() - 3));
  sizes.append({channels, height, width});
  return NewTensor(sizes, like.scalar_type(), like.suggest_memory_format());
}

at::Tensor PixelShuffle(const at::Tensor& self, int64_t factor) {
  at::native::check_pixel_shuffle_shapes(self, factor);
  at::Tensor out = NewImage(self, self.size(-3) / (factor * factor), self.size(-2) * factor, self.size(-1) * factor);
  BlocksInSpace(out, factor).copy_(BlocksInChannels(self, factor));
  return out;
}

at::Tensor PixelUnshuffle(const at::Tensor& self, int64_t factor) {
  at::native::check_pixel_unshuffle_shapes(self, factor);
  at::Tensor out = NewImage(self, self.size(-3) * factor * factor, self.size(-2) / factor, self.size(-1) / factor);
  BlocksInChannels(out, factor).copy_(BlocksInSpace(self, factor));
  return out;
}

at::Tensor ChannelShuffle(const at::Tensor& self, int64_t groups) {
  TORCH_CHECK(self.dim() > 2, "channel_shuffle expects input with > 2 dims, but got input with sizes ", self.sizes());
  TORCH_CHECK(groups > 0, "Number of groups to divide channels in must be positive. Value of groups:", groups);
  TORCH_CHECK(self.size(1) % groups == 0, "Number of channels must be divisible by groups. Got ", self.size(1),
              " channels and ", groups, " groups.");
  const int64_t members = self.size(1) / groups;
  at::Tensor out = NewTensor(self.sizes(), self.scalar_type(), self.suggest_memory_format());
  out.unflatten(1, {members, groups}).copy_(self.unflatten(1, {groups, members}).transpose(1, 2));
  return out;
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  AddStructured<at::meta::structured_cat>(table, "cat", "out", &Cat);
  table.Add("flip", &Flip);
  table.Add("pixel_shuffle", &PixelShuffle);
  table.Add("pixel_unshuffle", &PixelUnshuffle);
  table.Add("channel_shuffle", &ChannelShuffle);
  ReuseAten(table, {"roll"});
}

}  // namespace torch_mydev
