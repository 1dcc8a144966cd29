// Changes where other shared libraries' calls of a function lead.
#pragma once

#include <string_view>

namespace torch_mydev {

// In every loaded library but this one, points the global offset table's entries for `symbol` at `replacement`, and
// returns how many there were. This library's own calls still reach the original.
int RebindImports(std::string_view symbol, void* replacement);

}  // namespace torch_mydev
