#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "torch_ext/dispatch/op_scope.h"

namespace torch_mydev {

// Throws if MYDEV_FALLBACK forbids falling back.
void CheckFallbackAllowed(const OpFacts& facts, std::string_view reason);

// Counts a fallback that has run, and warns of an op's first.
void RecordFallback(const OpFacts& facts, std::string_view reason);

// How often each op has fallen back in this process.
std::map<std::string, int64_t> FallbackCounts();

}  // namespace torch_mydev
