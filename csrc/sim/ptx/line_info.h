// Reads .loc directives, with the chain of calls through which each line was inlined.
#pragma once

#include <array>
#include <map>
#include <string_view>

#include "csrc/sim/ptx/lexer.h"

namespace mydev::sim {

class LineInfo {
 public:
  LineInfo(std::string_view text, ModuleSyntax& module) : text_(text), module_(module) {}

  // Reads what follows ".loc" into `location`.
  void Parse(Lexer& lexer, Location& location);
  // Once every .file is known.
  void Finish();

 private:
  using Key = std::array<int, 3>;

  int AddCallSite(int file, int line, int inlined_at);
  int ParseComment(std::string_view comment);

  std::string_view text_;
  ModuleSyntax& module_;
  std::map<Key, int> inlined_at_;                // For each file, line and column, as it was last seen.
  std::map<Key, int> call_sites_;                // By file, line and caller.
  std::map<std::string_view, int> named_files_;  // Those that only comments name. Their numbers are negative.
};

}  // namespace mydev::sim
