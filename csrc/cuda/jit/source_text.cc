#include "csrc/cuda/jit/source_text.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace mydev::cuda {
namespace {

absl::string_view AfterComment(absl::string_view line) {
  const size_t end = line.find("*/");
  return end == absl::string_view::npos ? "" : line.substr(end + 2);
}

absl::string_view SkipBlanks(absl::string_view line) {
  line = absl::StripLeadingAsciiWhitespace(line);
  while (absl::ConsumePrefix(&line, "/*")) line = absl::StripLeadingAsciiWhitespace(AfterComment(line));
  return line;
}

// Empty if the line is no #include. The path of a macro is its name.
absl::string_view IncludedPath(absl::string_view line) {
  for (const char* token : {"#", "include"}) {
    line = SkipBlanks(line);
    if (!absl::ConsumePrefix(&line, token)) return {};
  }
  line = SkipBlanks(line);
  if (!absl::ConsumePrefix(&line, "\"") && !absl::ConsumePrefix(&line, "<")) return line;
  return line.substr(0, line.find_first_of("\">"));
}

void AddIncludes(std::string_view source, absl::Span<const EmbeddedFile> files, std::vector<EmbeddedFile>& found) {
  for (const absl::string_view line : absl::StrSplit(mydev::internal::Piece(source), '\n')) {
    const absl::string_view path = IncludedPath(line);
    if (path.empty()) continue;
    const auto is_named = [&](const EmbeddedFile& file) { return mydev::internal::Piece(file.path) == path; };
    const auto* file = std::ranges::find_if(files, is_named);
    if (file == files.end() || std::ranges::any_of(found, is_named)) continue;
    found.push_back(*file);
    AddIncludes(file->text, files, found);
  }
}

// Zero if the text does not start with a number.
size_t LeadingNumber(absl::string_view text) {
  size_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// ".param .u64 .ptr .align 1 name" or ".param .align 8 .b8 name[24]". Zero if no type is found.
size_t DeclaredBytes(absl::string_view declaration) {
  const size_t bracket = declaration.find('[');
  const size_t count = bracket == absl::string_view::npos ? 1 : LeadingNumber(declaration.substr(bracket + 1));
  for (const absl::string_view word : absl::StrSplit(declaration, absl::ByAnyChar(" \t\n"))) {
    if (word.size() > 2 && word[0] == '.' && absl::ascii_isdigit(word[2]))
      return LeadingNumber(word.substr(2)) / 8 * count;
  }
  return 0;
}

}  // namespace

std::vector<EmbeddedFile> IncludedFiles(std::string_view source, absl::Span<const EmbeddedFile> files) {
  std::vector<EmbeddedFile> found;
  AddIncludes(source, files, found);
  return found;
}

std::vector<std::string> OtherIncludes(std::string_view source, absl::Span<const EmbeddedFile> files) {
  std::vector<std::string> others;
  const std::string spliced = absl::StrReplaceAll(mydev::internal::Piece(source), {{"\\\n", ""}});
  for (const absl::string_view line : absl::StrSplit(spliced, '\n')) {
    std::string path(IncludedPath(line));
    if (path.empty()) path = std::string(IncludedPath(AfterComment(line)));  // It began on an earlier line.
    if (!path.empty() && std::ranges::count(files, std::string_view(path), &EmbeddedFile::path) == 0) {
      others.push_back(std::move(path));
    }
  }
  return others;
}

std::string NormalizeSource(std::string_view source) {
  return absl::StrReplaceAll(absl::StripPrefix(mydev::internal::Piece(source), "\xef\xbb\xbf"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

absl::StatusOr<std::vector<size_t>> PtxParameterSizes(std::string_view ptx, std::string_view entry) {
  const std::string head = Cat(".entry ", entry, "(");
  const size_t start = ptx.find(head);
  MYDEV_REQUIRE(start != std::string_view::npos, kInvalidArgument, "'", entry,
                "' is not a kernel. Declare it __global__ and give it a body.");
  std::string_view list = ptx.substr(start + head.size());
  list = list.substr(0, list.find(')'));
  std::vector<size_t> sizes;
  for (const absl::string_view declaration :
       absl::StrSplit(mydev::internal::Piece(list), ',', absl::SkipWhitespace())) {
    sizes.push_back(DeclaredBytes(declaration));
    MYDEV_REQUIRE(sizes.back() > 0, kInternal, "Cannot read the PTX parameter '", declaration, "'");
  }
  return sizes;
}

}  // namespace mydev::cuda
