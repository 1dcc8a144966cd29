#include "csrc/sim/ptx/lexer.h"

#include <algorithm>
#include <bit>
#include <charconv>

namespace mydev::sim {
namespace {

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool StartsName(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' || c == '%'; }

template <class T, class... Base>
bool ParseWhole(std::string_view text, T& value, Base... base) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc() && end == text.data() + text.size();
}

bool ParseNumber(std::string_view text, Operand& literal) {
  const char prefix = text.size() > 2 && text[0] == '0' ? static_cast<char>(text[1] | 0x20) : '\0';
  if (prefix == 'f' || prefix == 'd') {
    literal.form = prefix == 'f' ? Operand::kFloat32 : Operand::kFloat64;
    return text.size() == (prefix == 'f' ? 10 : 18) && ParseWhole(text.substr(2), literal.bits, 16);
  }
  literal.form = Operand::kInteger;
  if (text.ends_with('U')) text.remove_suffix(1);
  if (prefix == 'x' || prefix == 'b') return ParseWhole(text.substr(2), literal.bits, prefix == 'x' ? 16 : 2);
  if (text.find_first_of(".eE") == std::string_view::npos)
    return ParseWhole(text, literal.bits, text[0] == '0' ? 8 : 10);
  double value = 0;
  const bool parsed = ParseWhole(text, value);
  literal.form = Operand::kFloat64;
  literal.bits = std::bit_cast<uint64_t>(value);
  return parsed;
}

}  // namespace

bool Lexer::AtNumber() const { return !token_.empty() && (IsDigit(token_[0]) || token_[0] == '-'); }

std::string_view Lexer::Next() {
  if (token_.empty()) Unexpected("more text");
  const std::string_view token = token_;
  Advance();
  return token;
}

bool Lexer::Accept(std::string_view token) {
  if (token_ != token) return false;
  Advance();
  return true;
}

void Lexer::Expect(std::string_view token) {
  if (!Accept(token)) Unexpected(Concat("'", token, "'"));
}

std::string_view Lexer::ExpectName() {
  if (token_.empty() || !StartsName(token_[0])) Unexpected("a name");
  return Next();
}

Operand Lexer::ExpectLiteral() {
  const bool negative = Accept("-");
  Operand literal;
  if (token_.empty() || !IsDigit(token_[0]) || !ParseNumber(token_, literal)) Unexpected("a number");
  Advance();
  if (negative && literal.form == Operand::kInteger) {
    literal.bits = 0 - literal.bits;
  } else if (negative) {
    literal.bits ^= uint64_t{1} << (literal.form == Operand::kFloat32 ? 31 : 63);
  }
  return literal;
}

uint64_t Lexer::ExpectInteger(uint64_t limit) {
  const int line = line_;
  const Operand literal = ExpectLiteral();
  if (literal.form != Operand::kInteger || literal.bits > limit) FailAtLine(line, "expected an integer up to ", limit);
  return literal.bits;
}

void Lexer::SkipRestOfLine(int line) {
  while (!token_.empty() && line_ == line) Advance();
}

void Lexer::Unexpected(std::string_view wanted) const {
  FailAtLine(line_, "expected ", wanted, ", found ", token_.empty() ? "the end" : Concat("'", token_, "'"));
}

void Lexer::Advance() {
  SkipBlanksAndComments();
  const size_t end = std::min(TokenEnd(), text_.size());
  token_ = text_.substr(position_, end - position_);
  position_ = end;
}

void Lexer::SkipBlanksAndComments() {
  while (position_ < text_.size()) {
    const char c = text_[position_];
    if (c == '/' && At(position_ + 1) == '/') {
      position_ = std::min(text_.find('\n', position_), text_.size());
    } else if (c == '/' && At(position_ + 1) == '*') {
      const size_t end = text_.find("*/", position_ + 2);
      if (end == std::string_view::npos) FailAtLine(line_, "a comment is never closed");
      for (; position_ < end + 2; ++position_) line_ += text_[position_] == '\n' ? 1 : 0;
    } else if (c == ' ' || c == '\t' || c == '\r' || c == '\n') {
      line_ += c == '\n' ? 1 : 0;
      ++position_;
    } else {
      return;
    }
  }
}

size_t Lexer::TokenEnd() const {
  const char first = At(position_);
  size_t end = position_ + 1;
  if (first == '"') {
    end = text_.find_first_of("\"\n", end);
    if (At(end) != '"') FailAtLine(line_, "a string is never closed");
    return end + 1;
  }
  if (first != '.' && !StartsName(first) && !IsDigit(first)) return end;
  while (true) {
    const char c = At(end);
    // An opcode keeps its dots, but ".reg.b32" is two directives.
    if (StartsName(c) || IsDigit(c) || (c == '.' && first != '.')) {
      ++end;
    } else if (c == ':' && At(end + 1) == ':') {
      end += 2;
    } else {
      const bool in_exponent = IsDigit(first) && (c == '-' || c == '+') && (At(end - 1) | 0x20) == 'e' &&
                               text_.substr(position_, end - position_).find('.') != std::string_view::npos;
      if (!in_exponent) return end;
      ++end;
    }
  }
}

}  // namespace mydev::sim
