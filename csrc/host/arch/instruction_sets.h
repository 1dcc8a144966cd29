#pragma once

#include <string_view>

#include "csrc/host/instruction_set.h"

namespace mydev::host {

// The best that this processor has within `capability`, which is ATen's name for a level. Null if we have none.
const InstructionSet* FindInstructionSet(std::string_view capability);

}  // namespace mydev::host
