// Splits PTX into words, numbers, strings and single punctuation marks, one token ahead.
#pragma once

#include <string_view>

#include "csrc/sim/ptx/syntax.h"

namespace mydev::sim {

class Lexer {
 public:
  explicit Lexer(std::string_view text) : text_(text) { Advance(); }

  // Empty at the end of the text.
  std::string_view peek() const { return token_; }
  int line() const { return line_; }
  bool AtNumber() const;
  bool AtDirective() const { return token_.starts_with('.'); }

  std::string_view Next();
  bool Accept(std::string_view token);
  void Expect(std::string_view token);
  std::string_view ExpectName();
  Operand ExpectLiteral();
  uint64_t ExpectInteger(uint64_t limit);
  void SkipRestOfLine(int line);
  [[noreturn]] void Unexpected(std::string_view wanted) const;

 private:
  void Advance();
  void SkipBlanksAndComments();
  size_t TokenEnd() const;
  char At(size_t position) const { return position < text_.size() ? text_[position] : '\0'; }

  std::string_view text_;
  std::string_view token_;
  size_t position_ = 0;
  int line_ = 1;
};

}  // namespace mydev::sim
