#include "csrc/cuda/index/rearrange.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

#include "csrc/cuda/index/bytes.h"
#include "csrc/cuda/index/rearrange_params.h"
#include "csrc/cuda/kernel.h"
#include "csrc/cuda/pointwise/copy.h"
#include "csrc/cuda/pointwise/layout.h"

namespace mydev::cuda {
namespace {

absl::StatusOr<MergedLayout> Merge(const Tensor& to, const Tensor& from) {
  return MergeDims(to.sizes(), {to.strides(), from.strides()}, DimOrder::kByStrides);
}

// Nothing if the copy does not fit the kernel.
std::optional<device::Piece> ToPiece(const CopyPair& copy) {
  if (copy.to.dtype() != copy.from.dtype()) return std::nullopt;
  // Merging first makes rows longer, and so units wider.
  const absl::StatusOr<MergedLayout> layout = Merge(copy.to, copy.from);
  if (!layout.ok() || layout->sizes.size() > device::kPieceRank) return std::nullopt;
  const auto [to, from, unit_bytes] =
      JoinIntoUnits(copy.to.AsStrided(layout->sizes, layout->strides[0]),
                    copy.from.AsStrided(layout->sizes, layout->strides[1]), /*may_join=*/layout->sizes);
  if (std::max({to.numel(), to.Extent(), from.Extent()}) > std::numeric_limits<int32_t>::max()) return std::nullopt;

  device::Piece piece{};
  piece.to = static_cast<char*>(to.data());
  piece.from = static_cast<const char*>(from.data());
  piece.units = static_cast<int32_t>(to.numel());
  piece.unit_bytes = unit_bytes;
  piece.rank = to.rank();
  for (int dim = 0; dim < piece.rank; ++dim) {
    piece.sizes[dim] = MakeDivider<int32_t>(to.size(dim));
    piece.to_strides[dim] = static_cast<int32_t>(to.stride(dim));
    piece.from_strides[dim] = static_cast<int32_t>(from.stride(dim));
  }
  return piece;
}

absl::Status Launch(absl::Span<const device::Piece> pieces, Stream stream) {
  device::PieceBatch batch{};
  std::ranges::fill(batch.first_blocks, std::numeric_limits<uint32_t>::max());
  int64_t blocks = 0;
  for (size_t i = 0; i < pieces.size(); ++i) {
    batch.pieces[i] = pieces[i];
    batch.first_blocks[i] = static_cast<uint32_t>(blocks);
    blocks += CeilDiv(pieces[i].units, device::kPieceUnitsPerBlock);
  }
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("rearrange.cuh", "copy_pieces"));
  return kernel.Launch(stream, {{blocks}, {device::kPieceThreads}}, batch);
}

}  // namespace

absl::Status CopyMany(absl::Span<const CopyPair> copies, Stream stream) {
  std::vector<device::Piece> pieces;
  pieces.reserve(copies.size());
  for (const CopyPair& copy : copies) {
    if (copy.to.numel() == 0) continue;
    if (const std::optional<device::Piece> piece = ToPiece(copy)) {
      pieces.push_back(*piece);
    } else {
      MYDEV_RETURN_IF_ERROR(Copy(copy.to, copy.from, stream));
    }
  }
  for (size_t first = 0; first < pieces.size(); first += device::kPiecesPerLaunch) {
    MYDEV_RETURN_IF_ERROR(Launch(absl::MakeSpan(pieces).subspan(first, device::kPiecesPerLaunch), stream));
  }
  return absl::OkStatus();
}

absl::Status Flip(const Tensor& out, const Tensor& input, DimSpan dims, Stream stream) {
  if (input.numel() == 0) return absl::OkStatus();
  Dims strides(input.strides().begin(), input.strides().end());
  int64_t offset = input.offset();
  for (const int64_t dim : dims) {
    offset += (input.size(dim) - 1) * strides[dim];
    strides[dim] = -strides[dim];
  }
  return Copy(out, Tensor(input.buffer(), input.dtype(), input.sizes(), strides, offset), stream);
}

}  // namespace mydev::cuda
