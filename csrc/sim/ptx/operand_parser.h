// The operands of instructions and initializers.
#pragma once

#include "csrc/sim/ptx/lexer.h"

namespace mydev::sim {

// Any number of +n and -n.
uint64_t ParseOffset(Lexer& lexer);
// A literal, or a name with its offset.
Operand ParseScalar(Lexer& lexer);
Operand ParseOperand(Lexer& lexer);

}  // namespace mydev::sim
