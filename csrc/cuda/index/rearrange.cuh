// Many strided copies in one launch.
#pragma once

#include "csrc/cuda/index/bytes.cuh"
#include "csrc/cuda/index/rearrange_params.h"

namespace mydev::device {

__global__ void __launch_bounds__(kPieceThreads) copy_pieces(const __grid_constant__ PieceBatch batch) {
  int which = 0;
#pragma unroll
  for (int step = kPiecesPerLaunch / 2; step > 0; step /= 2) {
    if (batch.first_blocks[which + step] <= blockIdx.x) which += step;
  }
  const Piece& piece = batch.pieces[which];
  const uint32_t first = (blockIdx.x - batch.first_blocks[which]) * kPieceUnitsPerBlock;
  const uint32_t end = ::min(first + kPieceUnitsPerBlock, static_cast<uint32_t>(piece.units));
#pragma unroll 1
  for (uint32_t unit = first + threadIdx.x; unit < end; unit += kPieceThreads) {
    int32_t position = unit;
    int32_t to = 0;
    int32_t from = 0;
#pragma unroll
    for (int dim = 0; dim < kPieceRank; ++dim) {
      if (dim >= piece.rank) break;
      const int32_t coordinate = piece.sizes[dim].split(position);
      to += coordinate * piece.to_strides[dim];
      from += coordinate * piece.from_strides[dim];
    }
    move_unit(piece.to + to, piece.from + from, piece.unit_bytes);
  }
}

}  // namespace mydev::device
