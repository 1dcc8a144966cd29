// Changes where other shared libraries' calls of a function lead.
#pragma once

#include <c10/util/Exception.h>
#include <c10/util/Type.h>

#include <string_view>

namespace torch_mydev {

// In every loaded library but this one, points the global offset table's entries for `symbol` at `replacement`, and
// returns how many there were. This library's own calls still reach the original.
int RebindImports(std::string_view symbol, void* replacement);

template <class Function>
void RebindOrThrow(const char* symbol, Function* replacement) {
  TORCH_CHECK(RebindImports(symbol, reinterpret_cast<void*>(replacement)) > 0,
              "\"cuda\" cannot be redirected: this build of PyTorch does not call ", c10::demangle(symbol),
              " through its import tables. Install PyTorch's own wheel, or write \"mydev\" in the program.");
}

}  // namespace torch_mydev
