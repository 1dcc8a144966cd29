#pragma once

#include <memory>

#include "csrc/core/settings.h"
#include "csrc/runtime/engine.h"

namespace mydev::host {

// Devices that are the host's own memory and processor. Work is done when its call returns.
std::unique_ptr<Engine> CreateEngine(const Settings& settings);

}  // namespace mydev::host
