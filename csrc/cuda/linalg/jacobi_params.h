#pragma once

#include "csrc/cuda/linalg/matrix_params.h"

namespace mydev::device {

// Columns meet in groups, two to a panel.
constexpr int kJacobiGroup = kPanelWidth / 2;
constexpr int kJacobiThreads = kJacobiGroup * kJacobiGroup;
constexpr int kRotatedPerThread = 8;

struct JacobiOutcome {
  bool rotated;
  uint8_t places[kPanelWidth];  // Where each of the meeting's columns goes.
};

// One round of a tournament, in which each group meets one other.
struct JacobiRound {
  Matrices rotations;  // For each meeting of each matrix: the product of its rotations, less the identity.
  JacobiOutcome* outcomes;
  int32_t meetings;  // Of one matrix.
  int32_t number;
  bool two_sided;
};

}  // namespace mydev::device
