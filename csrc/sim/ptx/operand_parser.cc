#include "csrc/sim/ptx/operand_parser.h"

#include <utility>

namespace mydev::sim {
namespace {

Operand ParseList(Lexer& lexer, std::string_view closer) {
  Operand list;
  list.form = Operand::kList;
  if (lexer.Accept(closer)) return list;
  do {
    list.items.push_back(ParseScalar(lexer));
  } while (lexer.Accept(","));
  lexer.Expect(closer);
  return list;
}

}  // namespace

uint64_t ParseOffset(Lexer& lexer) {
  uint64_t offset = 0;
  while (lexer.Accept("+") || lexer.peek() == "-") offset += lexer.ExpectInteger(UINT64_MAX);
  return offset;
}

Operand ParseScalar(Lexer& lexer) {
  if (lexer.AtNumber()) return lexer.ExpectLiteral();
  Operand operand;
  operand.negated = lexer.Accept("!");
  operand.name = lexer.ExpectName();
  operand.bits = ParseOffset(lexer);
  return operand;
}

Operand ParseOperand(Lexer& lexer) {
  if (lexer.Accept("{")) return ParseList(lexer, "}");
  if (lexer.Accept("(")) return ParseList(lexer, ")");
  if (lexer.Accept("[")) {
    Operand address = ParseScalar(lexer);
    address.form = Operand::kAddress;
    if (lexer.Accept(",")) {
      lexer.Expect("{");
      address.items = ParseList(lexer, "}").items;
    }
    lexer.Expect("]");
    return address;
  }
  if (Lexer ahead = lexer; ahead.Accept("-") && !ahead.AtNumber()) {
    lexer = ahead;
    return {.form = Operand::kNegative, .name = lexer.ExpectName()};
  }
  Operand operand = ParseScalar(lexer);
  if (operand.form == Operand::kName && lexer.Accept("[")) {
    operand.form = Operand::kElement;
    operand.items = {ParseScalar(lexer)};
    lexer.Expect("]");
  }
  if (!lexer.Accept("|")) return operand;
  Operand pair;
  pair.form = Operand::kPair;
  pair.items = {std::move(operand), ParseScalar(lexer)};
  return pair;
}

}  // namespace mydev::sim
