#pragma once

#include "csrc/cuda/kernels/layout_params.h"

namespace mydev::device {

constexpr int kPieceRank = 4;
constexpr int kPiecesPerLaunch = 32;
constexpr int kPieceThreads = 256;
constexpr int kPieceUnitsPerBlock = 4 * kPieceThreads;

// One strided copy. Dimensions are innermost first, and strides count bytes.
struct Piece {
  char* to;
  const char* from;
  int32_t units;
  int32_t unit_bytes;
  int32_t rank;
  Divider<int32_t> sizes[kPieceRank];
  int32_t to_strides[kPieceRank];
  int32_t from_strides[kPieceRank];
};

struct PieceBatch {
  Piece pieces[kPiecesPerLaunch];
  uint32_t first_blocks[kPiecesPerLaunch];  // Ascending; the largest value for unused entries.
};

}  // namespace mydev::device
