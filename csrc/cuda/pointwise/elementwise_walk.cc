#include "csrc/cuda/pointwise/elementwise_walk.h"

#include <algorithm>

#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

// A thread's repeats wait for each other, so there must be this many threads left for each multiprocessor.
struct RepeatOption {
  int count;
  int64_t fewest_threads;
};

// In order of preference. Four bring a broadcast operand's share of the loads down to an eighth.
constexpr RepeatOption kRepeatOptions[] = {{16, 1024}, {8, 1024}, {4, 128}, {5, 128}, {6, 128}, {7, 128}};
constexpr int64_t kTooSmallToRepeat = 4096;

bool IsOneAccess(const WalkedOperand& operand, DimSpan strides, int width) {
  if (!operand.tensor || (operand.is_read && strides[0] == 0)) return true;
  return strides[0] == 1 && operand.tensor->IsAligned(width * operand.tensor->element_size()) &&
         std::all_of(strides.begin() + 1, strides.end(), [&](int64_t stride) { return stride % width == 0; });
}

// Leaves `inner` of dimension `dim` at place `to`, and the rest where it was.
void SplitOff(MergedLayout& layout, size_t dim, int64_t inner, size_t to) {
  layout.sizes[dim] /= inner;
  layout.sizes.insert(layout.sizes.begin() + to, inner);
  for (Dims& strides : layout.strides) {
    const int64_t stride = strides[dim];
    strides[dim] *= inner;
    strides.insert(strides.begin() + to, stride);
  }
}

// Gives each warp a patch: two vectors along the innermost dimension, which make a sector, by 16 elements along `dim`.
bool TryPatches(MergedLayout& layout, size_t dim, int width) {
  const int64_t run = int64_t{2} * width;
  if (layout.sizes[0] % run != 0 || layout.sizes.size() + 2 > device::kMaxRank) return false;
  const int64_t across = layout.sizes[dim];
  SplitOff(layout, dim, across % 32 == 0 ? 32 : across % 16 == 0 ? 16 : across, 0);
  SplitOff(layout, 1, run, 0);
  return true;
}

bool TryVectors(MergedLayout& layout, absl::Span<const WalkedOperand> operands, int width) {
  if (width == 1 || (layout.sizes.size() > 1 && layout.sizes[0] % width != 0)) return false;
  size_t transposed = 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (IsOneAccess(operands[i], layout.strides[i], width)) continue;
    transposed = operands[i].is_read ? TransposedDim(layout, i) : 0;
    if (transposed == 0) return false;
  }
  return transposed == 0 || TryPatches(layout, transposed, width);
}

// What a thread need not load again when it steps along `dim`.
int64_t BytesKept(const MergedLayout& layout, absl::Span<const WalkedOperand> operands, size_t dim, int width) {
  int64_t bytes = 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i].is_read || layout.strides[i][dim] != 0) continue;
    bytes += int64_t{operands[i].tensor->element_size()} * (layout.strides[i][0] == 0 ? 1 : width);
  }
  return bytes;
}

// Has each thread step along the dimension in which most is broadcast; of several, the outermost.
int TakeRepeats(MergedLayout& layout, absl::Span<const WalkedOperand> operands, int width, int device) {
  if (layout.numel() <= kTooSmallToRepeat || layout.sizes.size() == device::kMaxRank) return 1;
  const int64_t threads_each = layout.numel() / width / GetEngine().properties(device).multiprocessors;
  int repeats = 1;
  size_t chosen = 0;
  int64_t most_kept = 1;
  for (size_t dim = 0; dim < layout.sizes.size(); ++dim) {
    // What remains of the innermost dimension must still fill sectors.
    const int64_t unit = dim == 0 ? 8 * width : 1;
    const int64_t kept = BytesKept(layout, operands, dim, width);
    if (kept < most_kept) continue;
    const auto* option = std::ranges::find_if(kRepeatOptions, [&](const RepeatOption& each) {
      return threads_each >= each.count * each.fewest_threads && layout.sizes[dim] % (each.count * unit) == 0;
    });
    if (option == std::end(kRepeatOptions)) continue;
    repeats = option->count;
    chosen = dim;
    most_kept = kept;
  }
  if (repeats == 1) return 1;
  layout.sizes[chosen] /= repeats;
  for (Dims& strides : layout.strides) strides.push_back(strides[chosen] * layout.sizes[chosen]);
  return repeats;
}

}  // namespace

size_t TransposedDim(const MergedLayout& layout, size_t operand) {
  const Dims& strides = layout.strides[operand];
  const auto* contiguous = std::ranges::find(strides, 1);
  return strides[0] == 0 || contiguous == strides.end() ? 0 : contiguous - strides.begin();
}

Walk PlanWalk(MergedLayout& layout, absl::Span<const WalkedOperand> operands, int width, int device) {
  const bool by_vectors = TryVectors(layout, operands, width);
  return {by_vectors, by_vectors || width == 1 ? TakeRepeats(layout, operands, width, device) : 1};
}

}  // namespace mydev::cuda
