// Blocks of a matrix between shared memory and registers.
#pragma once

#include <span>

#include "csrc/sim/isa/address.h"

namespace mydev::sim {

// Loads up to four 8x8 matrices of 16-bit elements, for which lane 8 m + r has the address of row r of matrix m.
void EmitLoadMatrices(Decoder& d, const Address& address, std::span<const Value> matrices, bool transposed,
                      RaceDetector::Access kind);

}  // namespace mydev::sim
