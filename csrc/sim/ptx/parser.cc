#include <algorithm>
#include <bit>
#include <charconv>
#include <utility>

#include "csrc/sim/ptx/lexer.h"
#include "csrc/sim/ptx/line_info.h"
#include "csrc/sim/ptx/operand_parser.h"
#include "csrc/sim/ptx/syntax.h"

namespace mydev::sim {
namespace {

constexpr uint64_t kMaxElements = uint64_t{1} << 31;
constexpr uint64_t kMaxSmallNumber = (1 << 30);

class Parser {
 public:
  explicit Parser(std::string_view text) : lexer_(text), line_info_(text, module_) {}

  ModuleSyntax Parse() && {
    ParseHeader();
    while (!lexer_.peek().empty()) ParseTopLevel();
    line_info_.Finish();
    return std::move(module_);
  }

 private:
  int SmallNumber() { return static_cast<int>(lexer_.ExpectInteger(kMaxSmallNumber)); }

  void ParseHeader() {
    lexer_.Expect(".version");
    const std::string_view version = lexer_.peek();
    const char* const end = version.data() + version.size();
    uint8_t major = 0;
    uint8_t minor = 0;
    const char* const dot = std::from_chars(version.data(), version.data() + version.size(), major).ptr;
    if (major == 0 || dot == end || std::from_chars(dot + 1, end, minor).ptr != end) lexer_.Unexpected("a version");
    module_.version = major * 10 + minor;
    lexer_.Next();
    lexer_.Expect(".target");
    do {
      const std::string_view target = lexer_.ExpectName();
      if (!target.starts_with("sm_")) continue;
      std::from_chars(target.data() + 3, target.data() + target.size(), module_.target);
      if (target.ends_with('a') || target.ends_with('f')) module_.target_suffix = target.back();
    } while (lexer_.Accept(","));
    if (module_.target <= 0) lexer_.Unexpected("a target such as sm_80");
    lexer_.Expect(".address_size");
    lexer_.Expect("64");
  }

  void ParseTopLevel() {
    const int line = lexer_.line();
    if (lexer_.Accept(".file")) {
      const int index = SmallNumber();
      if (!lexer_.peek().starts_with('"')) lexer_.Unexpected("a file name");
      module_.files[index] = lexer_.peek().substr(1, lexer_.peek().size() - 2);
      lexer_.SkipRestOfLine(line);
    } else if (lexer_.Accept(".section")) {
      SkipThrough("}");
    } else if (lexer_.Accept(".pragma")) {
      SkipThrough(";");
    } else if (lexer_.Accept(".visible") || lexer_.Accept(".extern") || lexer_.Accept(".weak") ||
               lexer_.Accept(".common")) {
      // A module is never linked to another, so linkage changes nothing.
    } else if (lexer_.peek() == ".entry" || lexer_.peek() == ".func") {
      ParseFunction();
    } else {
      ParseDeclarations(module_.variables);
    }
  }

  void SkipThrough(std::string_view token) {
    while (lexer_.Next() != token) {
    }
  }

  // Everything before the name: state space, alignment and type.
  Variable ParseVariableKind() {
    Variable variable;
    variable.line = lexer_.line();
    const std::optional<Space> space = lexer_.AtDirective() ? ParseSpace(lexer_.peek().substr(1)) : std::nullopt;
    if (!space) lexer_.Unexpected("a declaration");
    variable.space = *space;
    lexer_.Next();
    std::optional<Type> type;
    while (!type) {
      if (lexer_.Accept(".align")) {
        variable.alignment = SmallNumber();
        if (!std::has_single_bit(variable.alignment)) FailAtLine(variable.line, "an alignment must be a power of two");
        continue;
      }
      if (lexer_.AtDirective()) type = ParseType(lexer_.peek().substr(1));
      if (!type) lexer_.Unexpected("a scalar type");
      lexer_.Next();
    }
    variable.type = *type;
    variable.alignment = std::max<uint32_t>(variable.alignment, type->bytes);
    if (lexer_.Accept(".ptr")) {  // What follows describes the pointee.
      while (lexer_.AtDirective() || lexer_.AtNumber()) lexer_.Next();
    }
    return variable;
  }

  Variable ParseDeclarator(Variable variable) {
    variable.name = lexer_.ExpectName();
    if (lexer_.Accept("<")) {
      variable.register_range = SmallNumber();
      lexer_.Expect(">");
    }
    while (lexer_.Accept("[")) {
      variable.elements *= lexer_.peek() == "]" ? 0 : lexer_.ExpectInteger(kMaxElements);
      if (variable.elements > kMaxElements) FailAtLine(variable.line, "'", variable.name, "' is too large");
      lexer_.Expect("]");
    }
    if (lexer_.Accept("=")) ParseInitializer(variable);
    return variable;
  }

  void ParseInitializer(Variable& variable) {
    int depth = 0;
    do {
      while (lexer_.Accept("{")) ++depth;
      if (lexer_.Accept("generic")) {  // Global and generic addresses are equal.
        lexer_.Expect("(");
        variable.initializer.push_back(ParseScalar(lexer_));
        lexer_.Expect(")");
        variable.initializer.back().bits += ParseOffset(lexer_);
      } else {
        variable.initializer.push_back(ParseScalar(lexer_));
      }
      while (depth > 0 && lexer_.Accept("}")) --depth;
    } while (depth > 0 && lexer_.Accept(","));
    if (depth > 0) lexer_.Unexpected("'}'");
    if (variable.elements == 0) variable.elements = variable.initializer.size();
    if (variable.initializer.size() > variable.elements) FailAtLine(variable.line, "too many initial values");
  }

  void ParseDeclarations(std::vector<Variable>& variables) {
    const Variable kind = ParseVariableKind();
    do {
      variables.push_back(ParseDeclarator(kind));
    } while (lexer_.Accept(","));
    lexer_.Expect(";");
  }

  std::vector<Variable> ParseParameters() {
    std::vector<Variable> parameters;
    if (!lexer_.Accept("(") || lexer_.Accept(")")) return parameters;
    do {
      parameters.push_back(ParseDeclarator(ParseVariableKind()));
    } while (lexer_.Accept(","));
    lexer_.Expect(")");
    return parameters;
  }

  std::vector<uint32_t> ParseExtents() {
    std::vector<uint32_t> extents;
    do {
      extents.push_back(lexer_.ExpectInteger(1024));
    } while (extents.size() < 3 && lexer_.Accept(","));
    extents.resize(3, 1);
    return extents;
  }

  void ParseFunction() {
    Function function;
    function.line = lexer_.line();
    function.is_kernel = lexer_.Next() == ".entry";
    function.results = ParseParameters();
    function.name = lexer_.ExpectName();
    const Lexer after_name = lexer_;
    try {
      ParseAfterName(function);
    } catch (const Error& error) {
      function.refusal = error;
      lexer_ = after_name;
      if (!SkipFunction()) throw;
    }
    module_.functions.push_back(std::move(function));
  }

  // Returns false if the text ends first.
  bool SkipFunction() {
    for (int depth = 0; !lexer_.peek().empty();) {
      const std::string_view token = lexer_.Next();
      if (token == "{") ++depth;
      if (token == "}") --depth;
      if ((token == "}" || token == ";") && depth <= 0) return true;
    }
    return false;
  }

  void ParseAfterName(Function& function) {
    function.parameters = ParseParameters();
    while (lexer_.AtDirective()) {
      if (lexer_.Accept(".maxntid")) {
        function.max_threads = ParseExtents();
      } else if (lexer_.Accept(".reqntid")) {
        function.required_threads = ParseExtents();
      } else if (lexer_.Accept(".maxnreg")) {
        function.max_registers = SmallNumber();
      } else if (lexer_.Accept(".reqnctapercluster")) {
        function.required_cluster = ParseExtents();
      } else if (lexer_.Accept(".maxclusterrank")) {
        function.max_cluster_blocks = SmallNumber();
      } else if (lexer_.Accept(".explicitcluster")) {
        function.needs_cluster = true;
      } else if (lexer_.Accept(".minnctapersm") || lexer_.Accept(".maxnctapersm")) {
        SmallNumber();
      } else if (lexer_.Accept(".pragma")) {
        SkipThrough(";");
      } else if (!lexer_.Accept(".noreturn")) {
        lexer_.Unexpected("a function body");
      }
    }
    if (!lexer_.Accept(";")) ParseBody(function);
  }

  void ParseBody(Function& function) {
    if (lexer_.peek() != "{") lexer_.Unexpected("a function body");
    std::vector<size_t> open_scopes;
    Location location;
    const auto add = [&](Statement::Kind kind) -> Statement& {
      Statement& statement = function.body.emplace_back();
      statement.kind = kind;
      statement.location = location;
      return statement;
    };
    do {
      location.ptx_line = lexer_.line();
      if (lexer_.Accept("{")) {
        open_scopes.push_back(function.body.size());
        add(Statement::kOpenScope);
      } else if (lexer_.Accept("}")) {
        open_scopes.pop_back();
        add(Statement::kCloseScope);
      } else if (lexer_.Accept(".loc")) {
        line_info_.Parse(lexer_, location);
      } else if (lexer_.Accept(".pragma")) {
        SkipThrough(";");
      } else if (lexer_.AtDirective()) {
        size_t next = function.variables.size();
        ParseDeclarations(function.variables);
        for (; next < function.variables.size(); ++next) add(Statement::kDeclaration).variable = next;
      } else if (!lexer_.Accept(";")) {
        Statement& statement = add(Statement::kInstruction);
        ParseInstructionOrLabel(statement);
        if (statement.kind == Statement::kLabel) {
          function.body[open_scopes.back()].operands.emplace_back().name = statement.text;
        }
      }
    } while (!open_scopes.empty());
  }

  void ParseInstructionOrLabel(Statement& statement) {
    if (lexer_.Accept("@")) {
      statement.guard_negated = lexer_.Accept("!");
      statement.guard = lexer_.ExpectName();
    }
    statement.text = lexer_.ExpectName();
    if (lexer_.Accept(":")) {
      if (lexer_.Accept(".callprototype") || lexer_.Accept(".calltargets")) {  // A call's own arguments say as much.
        statement.kind = Statement::kLabel;
        return SkipThrough(";");
      }
      statement.kind = lexer_.Accept(".branchtargets") ? Statement::kBranchTargets : Statement::kLabel;
      if (statement.kind == Statement::kLabel) return;
    }
    if (lexer_.Accept(";")) return;
    statement.operands.reserve(4);
    do {
      statement.operands.push_back(ParseOperand(lexer_));
    } while (lexer_.Accept(","));
    lexer_.Expect(";");
  }

  Lexer lexer_;
  ModuleSyntax module_;
  LineInfo line_info_;
};

}  // namespace

ModuleSyntax ParseModule(std::string_view text) { return Parser(text).Parse(); }

}  // namespace mydev::sim
