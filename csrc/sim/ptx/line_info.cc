#include "csrc/sim/ptx/line_info.h"

#include <charconv>

namespace mydev::sim {

int LineInfo::AddCallSite(int file, int line, int inlined_at) {
  std::vector<Location>& sites = *module_.call_sites;
  const auto [entry, is_new] = call_sites_.try_emplace({file, line, inlined_at}, sites.size());
  if (is_new) sites.push_back({0, file, line, inlined_at});
  return entry->second;
}

// LLVM, and so Triton, names the callers only in a comment: "inner.py:4:28 @[ middle.py:7:15 @[ outer.py:13:12 ] ]".
int LineInfo::ParseComment(std::string_view comment) {
  constexpr std::string_view kOpener = " @[ ";
  int site = -1;
  for (size_t at = comment.rfind(kOpener); at != std::string_view::npos; at = comment.rfind(kOpener)) {
    const std::string_view place = comment.substr(at + kOpener.size());
    const size_t colon = std::min(place.find(':'), place.size());
    int line = 0;
    if (colon < place.size()) std::from_chars(place.begin() + colon + 1, place.end(), line);
    const int unused = -1 - static_cast<int>(named_files_.size());
    site = AddCallSite(named_files_.try_emplace(place.substr(0, colon), unused).first->second, line, site);
    comment = comment.substr(0, at);
  }
  return site;
}

void LineInfo::Parse(Lexer& lexer, Location& location) {
  const auto on_this_line = [&] { return !lexer.peek().empty() && lexer.line() == location.ptx_line; };
  const auto read_place = [&] {
    Key place{};
    for (size_t i = 0; i < place.size() && (i < 2 || (on_this_line() && lexer.AtNumber())); ++i)
      place[i] = static_cast<int>(lexer.ExpectInteger(INT32_MAX));
    return place;
  };
  const std::string_view rest = on_this_line() ? text_.substr(lexer.peek().data() - text_.data()) : "";
  const Key place = read_place();
  location.source_file = place[0];
  location.source_line = place[1];
  location.inlined_at = ParseComment(rest.substr(0, rest.find('\n')));
  while (on_this_line()) {
    if (lexer.Next() != "inlined_at") continue;
    const Key caller = read_place();
    location.inlined_at = AddCallSite(caller[0], caller[1], inlined_at_.try_emplace(caller, -1).first->second);
  }
  inlined_at_[place] = location.inlined_at;
}

// A comment leaves out the folder, which a .file of the same name supplies unless there are several.
void LineInfo::Finish() {
  std::multimap<std::string_view, std::string_view> paths;
  for (const auto& [number, path] : module_.files) paths.emplace(path.substr(path.rfind('/') + 1), path);
  for (const auto& [name, number] : named_files_)
    module_.files[number] = paths.count(name) == 1 ? paths.find(name)->second : name;
}

}  // namespace mydev::sim
