#include "csrc/cuda/pointwise/elementwise_walk.h"

#include <algorithm>
#include <numeric>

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
// Steps of a multiple of this many elements keep warps on whole sectors.
constexpr int64_t kAlignedStep = 16;

// A line of a turned tile and its shift fill three warps.
constexpr int kSlotsOfLongLine = 3 * kWarp;
constexpr int64_t kShortestLongSide = 64;
constexpr int64_t kLongestNarrowSide = 15;
constexpr int64_t kNarrowTileElements = 2048;
constexpr int kCellBytes = 4;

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

// How long a step along `dim` is, if each thread takes up to `count`. Zero if the dimension cannot be cut so.
int64_t StepLength(const MergedLayout& layout, size_t dim, int count, int width, bool only_aligned) {
  const int64_t size = layout.sizes[dim];
  // What remains of the innermost dimension must still fill sectors.
  if (!only_aligned && size % (count * (dim == 0 ? int64_t{8} * width : 1)) == 0) return size / count;
  // Only the outermost may end in a shorter step, since its last positions are the last of all.
  if (dim == 0 || dim + 1 < layout.sizes.size()) return 0;
  const int64_t unit = kAlignedStep / std::gcd(layout.numel() / size, kAlignedStep);
  return size >= count * unit ? RoundUp(CeilDiv(size, count), unit) : 0;
}

// Has each thread step along the dimension in which most is broadcast; of several, the outermost.
Walk WithRepeats(MergedLayout& layout, absl::Span<const WalkedOperand> operands, int kernel_width, bool by_vectors,
                 int device) {
  if (layout.numel() <= kTooSmallToRepeat || layout.sizes.size() == device::kMaxRank) return {by_vectors};
  const int width = by_vectors ? kernel_width : 1;
  const int64_t threads_each = layout.numel() / width / GetEngine().properties(device).multiprocessors;
  int64_t step = 0;
  size_t chosen = 0;
  int64_t most_kept = 1;
  for (size_t dim = 0; dim < layout.sizes.size(); ++dim) {
    const int64_t kept = BytesKept(layout, operands, dim, width);
    if (kept < most_kept) continue;
    for (const RepeatOption& option : kRepeatOptions) {
      if (threads_each < option.count * option.fewest_threads) continue;
      const int64_t length = StepLength(layout, dim, option.count, width, /*only_aligned=*/width != kernel_width);
      if (length == 0) continue;
      step = length;
      chosen = dim;
      most_kept = kept;
      break;
    }
  }
  if (step == 0) return {by_vectors};
  const int64_t whole = layout.numel();
  const int64_t repeats = CeilDiv(layout.sizes[chosen], step);
  layout.sizes[chosen] = step;
  for (Dims& strides : layout.strides) strides.push_back(strides[chosen] * step);
  return {by_vectors, static_cast<int>(repeats), repeats * layout.numel() - whole};
}

bool HasLinesOnSectors(const Tensor& tensor, int64_t line_stride) {
  return tensor.IsAligned(device::kSectorBytes) && line_stride * tensor.element_size() % device::kSectorBytes == 0;
}

device::TileSide MakeSide(int64_t length, int64_t slots, int64_t cell_stride) {
  return {static_cast<int32_t>(length), MakeDivider<int32_t>(slots), static_cast<int32_t>(cell_stride)};
}

int64_t Odd(int64_t number) { return number / 2 * 2 + 1; }

}  // namespace

size_t TransposedDim(const MergedLayout& layout, size_t operand) {
  const Dims& strides = layout.strides[operand];
  const auto* contiguous = std::ranges::find(strides, 1);
  return strides[0] == 0 || contiguous == strides.end() ? 0 : contiguous - strides.begin();
}

Walk PlanWalk(MergedLayout& layout, absl::Span<const WalkedOperand> operands, int width, int device) {
  const bool by_vectors = TryVectors(layout, operands, width);
  return WithRepeats(layout, operands, width, by_vectors, device);
}

std::optional<Turning> PlanTurning(const MergedLayout& layout, absl::Span<const WalkedOperand> operands, int device) {
  if (layout.sizes.size() < 2 || layout.strides[0][0] != 1) return std::nullopt;
  Turning turning = {};
  while (turning.dim == 0) {
    if (++turning.operand == operands.size()) return std::nullopt;
    if (operands[turning.operand].is_read) turning.dim = TransposedDim(layout, turning.operand);
  }
  const Tensor& result = *operands[0].tensor;
  const Tensor& turned = *operands[turning.operand].tensor;
  if (turned.element_size() > kCellBytes) return std::nullopt;
  const int64_t sizes[] = {layout.sizes[0], layout.sizes[turning.dim]};
  const int narrower = sizes[1] < sizes[0] ? 1 : 0;
  const int64_t across = sizes[narrower];
  if (across <= kLongestNarrowSide) {
    const int64_t length = kNarrowTileElements / across / kWarp * kWarp;
    if (across % kMaxVectorWidth == 0 || sizes[1 - narrower] < length) return std::nullopt;
    turning.sides[narrower] = MakeSide(across, across, 1);
    turning.sides[1 - narrower] = MakeSide(length, length, Odd(across));
    turning.shared_bytes = length * Odd(across) * kCellBytes;
  } else {
    const bool aligned = HasLinesOnSectors(result, layout.strides[0][turning.dim]) &&
                         HasLinesOnSectors(turned, layout.strides[turning.operand][0]);
    if (aligned || across < kShortestLongSide) return std::nullopt;
    const auto length = [](const Tensor& t) { return kSlotsOfLongLine - device::kSectorBytes / t.element_size(); };
    turning.sides[0] = MakeSide(length(result), kSlotsOfLongLine, Odd(length(turned)));
    turning.sides[1] = MakeSide(length(turned), kSlotsOfLongLine, 1);
    turning.shared_bytes = length(result) * Odd(length(turned)) * kCellBytes;
  }
  const int64_t tiles = layout.numel() / (int64_t{turning.sides[0].length} * turning.sides[1].length);
  return 2 * tiles >= GetEngine().properties(device).multiprocessors ? std::optional(turning) : std::nullopt;
}

}  // namespace mydev::cuda
