// Facts about the machine that this process runs on.
#pragma once

#include <string>

#include "csrc/runtime/engine.h"

namespace mydev::host {

std::string ProcessorName();

// Physical memory, cut down to the limit of the container, if there is one.
MemoryInfo MachineMemory();

}  // namespace mydev::host
