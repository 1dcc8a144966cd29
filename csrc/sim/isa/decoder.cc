// Walks a kernel's statements, inlining the functions that it calls.
#include "csrc/sim/isa/decoder.h"

#include <algorithm>

namespace mydev::sim {
namespace {

constexpr uint64_t kMaxStaticSharedBytes = 48 << 10;
constexpr uint64_t kMaxLocalBytes = 512 << 10;
constexpr uint32_t kMaxRegistersPerThread = 255;
constexpr int kMaxRecursion = 4;
constexpr size_t kMaxCallDepth = 64;

Opcodes* Collect(std::initializer_list<void (*)(Opcodes&)> families) {
  auto* const opcodes = new Opcodes;
  for (const auto add : families) add(*opcodes);
  return opcodes;
}

// Returns the entry whose key starts `text`.
const Opcodes::value_type* FindOpcode(std::string_view text) {
  static const Opcodes* const kFloat = Collect({AddFloatOpcodes});
  static const Opcodes* const kOther =
      Collect({AddAtomicOpcodes, AddBitOpcodes, AddBulkCopyOpcodes, AddClusterOpcodes, AddCompareOpcodes,
               AddControlOpcodes, AddConvertOpcodes, AddHintOpcodes, AddIntegerOpcodes, AddMatrixCopyOpcodes,
               AddMbarrierOpcodes, AddMemoryOpcodes, AddMmaOpcodes, AddMoveOpcodes, AddProxyOpcodes, AddVideoOpcodes,
               AddWarpOpcodes, AddWgmmaOpcodes, AddWmmaOpcodes});
  if (const std::optional<Type> type = ParseType(text.substr(text.rfind('.') + 1)); type && !type->is_integer()) {
    if (const auto found = kFloat->find(text.substr(0, text.find('.'))); found != kFloat->end()) return &*found;
  }
  for (size_t end = text.size(); end != std::string_view::npos; end = text.rfind('.', end - 1)) {
    if (const auto found = kOther->find(text.substr(0, end)); found != kOther->end()) return &*found;
  }
  return nullptr;
}

// Places a variable at the end of an area of `used` bytes.
uint32_t Reserve(uint32_t& used, const Variable& variable, uint64_t limit, std::string_view area) {
  const uint64_t offset = RoundUp(used, variable.alignment);
  if (offset + variable.bytes() > limit) {
    FailAtLine(variable.line, "'", variable.name, "' takes ", area, " to ", offset + variable.bytes(),
               " bytes, over the limit of ", limit);
  }
  used = offset + variable.bytes();
  return offset;
}

Symbol VariableAt(Space space, uint64_t address) { return {Symbol::kVariable, space, {}, address}; }

bool IsInRange(std::string_view name, const Variable& range) {
  if (!name.starts_with(range.name)) return false;
  uint32_t index = 0;
  const char* const end = name.data() + name.size();
  const auto parsed = std::from_chars(name.data() + range.name.size(), end, index);
  return parsed.ec == std::errc() && parsed.ptr == end && index < range.register_range;
}

void OverflowStack(Warp& warp, const Step& step) {
  Fault(warp, step, *LanesOf(warp.active), CUDA_ERROR_LAUNCH_FAILED,
        Concat("recursion deeper than the simulator's ", kMaxRecursion, " levels"));
}

}  // namespace

Kernel DecodeKernel(const ModuleContext& module, const Function& function) {
  Kernel kernel;
  kernel.name = function.name;
  kernel.target = module.syntax->target;
  kernel.strict = module.strict;
  kernel.files = {module.syntax->files.begin(), module.syntax->files.end()};
  kernel.call_sites = module.syntax->call_sites;
  kernel.required_threads = function.required_threads;
  kernel.required_cluster = function.required_cluster;
  kernel.max_cluster_blocks = function.max_cluster_blocks;
  kernel.needs_cluster = function.needs_cluster;
  if (kernel.target < 90 && (kernel.needs_cluster || !kernel.required_cluster.empty()))
    FailAtLine(function.line, "clusters need sm_90, but the module targets sm_", kernel.target);
  kernel.steps.reserve(function.body.size() * 3 / 2);
  Decoder(module, kernel).Decode(function);
  // Given a bound, ptxas spills until the kernel fits.
  uint32_t register_limit = function.max_registers == 0 ? kMaxRegistersPerThread : function.max_registers;
  if (const auto& most = function.max_threads.empty() ? function.required_threads : function.max_threads;
      !most.empty()) {
    kernel.max_threads = std::clamp(most[0] * most[1] * most[2], 1U, kernel.max_threads);
    register_limit =
        std::min(register_limit, kRegistersPerBlock / static_cast<uint32_t>(RoundUp(kernel.max_threads, kLanes)));
  }
  kernel.registers = std::clamp(kernel.registers, 1U, register_limit);
  return kernel;
}

void Decoder::Decode(const Function& function) {
  OpenScope();
  const uint64_t limit = syntax().version >= 81 ? 32764 : 4096;
  for (const Variable& parameter : function.parameters) {
    const uint32_t offset = Reserve(kernel().parameter_bytes, parameter, limit, "the parameters");
    kernel().parameters.push_back({offset, static_cast<uint32_t>(parameter.bytes()), std::string(parameter.name)});
    scopes_.back().symbols[parameter.name] = VariableAt(Space::kParam, offset);
    scopes_.back().symbols[parameter.name].variable = &parameter;
  }
  Inline(function);
  kernel().local_bytes = RoundUp(kernel().local_bytes, 16);
  kernel().static_shared_bytes = RoundUp(kernel().static_shared_bytes, dynamic_shared_alignment_);
  for (const std::optional<Value>& base : dynamic_shared_base_) {
    if (base) SetConstant(*base, kernel().static_shared_bytes);
  }
  Finish();
}

void Decoder::Inline(const Function& function) {
  if (function.refusal) throw Error(*function.refusal);
  frames_.push_back({&function, scopes_.size() - 1, NewLabel(), FindAccumulators(*this, function)});
  for (const Statement& statement : function.body) {
    switch (statement.kind) {
      case Statement::kInstruction:
        DecodeInstruction(statement);
        break;
      case Statement::kLabel:
        Place(scopes_.back().symbols.at(statement.text).address);
        break;
      case Statement::kDeclaration:
        DeclareInScope(function.variables[statement.variable]);
        break;
      case Statement::kOpenScope:
        OpenScope();
        for (const Operand& label : statement.operands) {
          if (!scopes_.back().symbols.try_emplace(label.name, Symbol{Symbol::kLabel, {}, {}, NewLabel()}).second) {
            FailAtLine(statement.location.ptx_line, "this scope defines '", label.name, "' twice");
          }
        }
        break;
      case Statement::kCloseScope:
        CloseScope();
        break;
      case Statement::kBranchTargets:
        scopes_.back().symbols.try_emplace(statement.text, Symbol{Symbol::kBranchTargets, {}, {}, 0, &statement});
        break;
    }
  }
  Place(frames_.back().end);
  frames_.pop_back();
  CloseScope();
}

void Decoder::DecodeInstruction(const Statement& statement) {
  statement_ = &statement;
  BeginInstruction(statement.location);
  location_.called_from = call_site_;
  const std::string_view text = statement.text;
  const Opcodes::value_type* const opcode = FindOpcode(text);
  Require(opcode != nullptr);
  modifiers_.clear();
  for (size_t dot = text.find('.', opcode->first.size()); dot != std::string_view::npos;) {
    const size_t next = text.find('.', dot + 1);
    modifiers_.push_back(text.substr(dot + 1, next - dot - 1));
    dot = next;
  }
  if (!statement.guard.empty()) {
    Operand guard;
    guard.name = statement.guard;
    SetGuard(Read(guard, kPred), statement.guard_negated);
  }
  WatchAccumulators(*this, statement, frames_.back().product_groups);
  opcode->second(*this);
  Require(modifiers_.empty());
  EndInstruction();
}

void Decoder::Call(std::string_view name, const Operand& results, const Operand& arguments) {
  Require(modifiers_.empty());
  BranchOnGuard();
  const auto& functions = module_.syntax->functions;
  const auto callee =
      std::ranges::find_if(functions, [&](const Function& f) { return f.name == name && f.is_defined(); });
  if (callee == functions.end() || callee->is_kernel) {
    if (!EmitSystemCall(*this, name, results, arguments))
      Reject("the module does not define the function '", name, "'");
    return;
  }
  if (frames_.size() == kMaxCallDepth) Reject("calls nest too deeply");
  if (std::ranges::count(frames_, &*callee, &Frame::function) == kMaxRecursion) {
    Emit(OverflowStack, {}, {});
    return;
  }
  // The callee's parameters are other names for the caller's variables.
  std::unordered_map<std::string_view, Symbol> bound;
  for (const auto& [formals, actuals] :
       {std::pair(&callee->results, &results), std::pair(&callee->parameters, &arguments)}) {
    if (formals->size() != actuals->items.size()) Reject("wrong number of arguments or results for '", name, "'");
    for (size_t i = 0; i < formals->size(); ++i) {
      const Variable& formal = (*formals)[i];
      if (formal.space == Space::kReg && actuals == &arguments) {
        Move((bound[formal.name] = Declare(formal)).value, Read(actuals->items[i], formal.type));
      } else {
        bound[formal.name] = Find(actuals->items[i].name);
      }
    }
  }
  const OpenInstruction call = instruction_;
  OpenScope();
  scopes_.back().symbols = std::move(bound);
  const int outer_site = std::exchange(call_site_, static_cast<int>(kernel().call_sites->size()));
  kernel().call_sites->push_back(location_);
  Inline(*callee);
  call_site_ = outer_site;
  instruction_ = call;
}

void Decoder::Return() { Jump(frames_.back().end); }

void Decoder::Converge(Value members, Value offer, bool orders_memory) {
  EmitFlow(Flow::kConverge, {members, offer}, orders_memory);
}

void Decoder::OpenScope() { scopes_.emplace_back().local_top = local_top_; }

void Decoder::CloseScope() {
  local_top_ = scopes_.back().local_top;
  scopes_.pop_back();
}

Symbol Decoder::Declare(const Variable& variable) {
  Symbol symbol = Allocate(variable);
  symbol.variable = &variable;
  return symbol;
}

Symbol Decoder::Allocate(const Variable& variable) {
  switch (variable.space) {
    case Space::kReg:
      return {Symbol::kRegister, Space::kReg, NewRegister(WidthOf(variable.type))};
    case Space::kShared: {
      if (variable.elements == 0) {
        dynamic_shared_alignment_ = std::max(dynamic_shared_alignment_, variable.alignment);
        return {Symbol::kDynamicShared, Space::kShared, {}};
      }
      const auto [entry, is_new] = shared_offsets_.try_emplace(&variable);
      if (is_new)
        entry->second = Reserve(kernel().static_shared_bytes, variable, kMaxStaticSharedBytes, "static shared memory");
      return VariableAt(Space::kShared, entry->second);
    }
    case Space::kLocal:
    case Space::kParam: {
      const uint32_t offset = Reserve(local_top_, variable, kMaxLocalBytes, "local memory");
      kernel().local_bytes = std::max(kernel().local_bytes, local_top_);
      return VariableAt(Space::kLocal, offset);
    }
    default:
      return VariableAt(variable.space, module_.addresses.at(&variable));
  }
}

void Decoder::DeclareInScope(const Variable& variable) {
  Scope& scope = scopes_.back();
  if (variable.register_range > 0) {
    scope.register_ranges.push_back(&variable);
  } else if (!scope.symbols.try_emplace(variable.name, Declare(variable)).second) {
    FailAtLine(variable.line, "'", variable.name, "' is declared twice");
  }
}

const Symbol* Decoder::TryFind(std::string_view name) {
  for (size_t i = scopes_.size(); i-- > frames_.back().first_scope;) {
    Scope& scope = scopes_[i];
    if (const auto found = scope.symbols.find(name); found != scope.symbols.end()) return &found->second;
    for (const Variable* range : scope.register_ranges) {
      if (IsInRange(name, *range)) return &(scope.symbols[name] = Declare(*range));
    }
  }
  if (const auto found = module_symbols_.find(name); found != module_symbols_.end()) return &found->second;
  const auto& variables = module_.syntax->variables;
  const auto variable = std::ranges::find(variables, name, &Variable::name);
  if (variable != variables.end()) return &(module_symbols_[name] = Declare(*variable));
  if (name.starts_with('%') || std::ranges::count(syntax().functions, name, &Function::name) == 0) return nullptr;
  return &(module_symbols_[name] = VariableAt(Space::kGeneric, FunctionAddress(name)));
}

}  // namespace mydev::sim
