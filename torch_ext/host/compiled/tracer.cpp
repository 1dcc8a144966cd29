#include "torch_ext/host/compiled/tracer.h"

#include <algorithm>
#include <utility>

#include "torch_ext/bridge/layout.h"
#include "torch_ext/device/boxed.h"

namespace torch_mydev::host {
namespace {

using torch::jit::Stack;

thread_local Tracer* watching = nullptr;

bool IsTensorOrNone(const c10::IValue& value) {
  return value.isTensor() || value.isTensorList() || value.isOptionalTensorList() || value.isNone();
}

// If one of the last makes a copy, a nested copy_ shows that.
bool ComputesNothing(const c10::OperatorName& op) {
  return op.name.starts_with("aten::empty") || op.name.starts_with("aten::new_empty") ||
         op.name.starts_with("aten::resolve_");
}

}  // namespace

bool IsTraceable(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kWrappers({c10::DispatchKey::Python, c10::DispatchKey::ZeroTensor});
  return tensor.defined() && tensor.is_privateuseone() && IsDense(tensor) && !tensor.key_set().has_any(kWrappers) &&
         tensor.has_storage();
}

Tracer::Tracer(const Stack& arguments, const std::vector<at::Tensor>& constants)
    : callback_(at::addThreadLocalCallback(at::RecordFunctionCallback(&BeginOp, &EndOp)
                                               .needsInputs(true)
                                               .needsOutputs(true)
                                               .scopes({at::RecordScope::FUNCTION}))) {
  for (const c10::IValue& argument : arguments) {
    const int slot = static_cast<int>(trace_.slot_count_++);
    if (!argument.isTensor()) continue;
    const int owner = AddSlot(argument.toTensor(), slot).slot;
    if (owner != slot) trace_.sharing_.emplace_back(owner, slot);
  }
  for (const at::Tensor& constant : constants) {
    if (!IsTraceable(constant)) continue;
    const int slot = static_cast<int>(trace_.slot_count_++);
    trace_.constants_.emplace_back(slot, constant);
    const int owner = AddSlot(constant, slot).slot;
    if (owner < std::ssize(arguments)) is_spoiled_ = true;
  }
  watching = this;
}

Tracer::~Tracer() {
  watching = nullptr;
  at::removeCallback(callback_);
}

bool Tracer::IsWatching() { return watching != nullptr; }

// A storage keeps its first slot.
SlotView Tracer::AddSlot(const at::Tensor& tensor, int slot) {
  using Tensor = decltype(Slot::tensor);
  const Slot entry = {Tensor(tensor.getIntrusivePtr()), tensor.storage().getWeakStorageImpl(),
                      SlotView(tensor, slot, /*is_the_slots=*/false), trace_.steps_.size()};
  return slots_.try_emplace(tensor.storage().unsafeGetStorageImpl(), entry).first->second.view;
}

SlotView Tracer::Find(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
    trace_.constants_.emplace_back(trace_.slot_count_, tensor);
    return {tensor, static_cast<int>(trace_.slot_count_++), /*is_the_slots=*/true};
  }
  const auto found = IsTraceable(tensor) ? slots_.find(tensor.storage().unsafeGetStorageImpl()) : slots_.end();
  if (found == slots_.end()) {
    is_spoiled_ = true;
    return {};
  }
  Slot& slot = found->second;
  slot.last_step = trace_.steps_.size();
  return {tensor, slot.view.slot, slot.tensor._unsafe_get_target() == tensor.unsafeGetTensorImpl()};
}

Trace::Operands Tracer::Describe(c10::ArrayRef<c10::IValue> values) {
  Trace::Operands operands = {values.vec(), {}};
  for (c10::IValue& value : operands.values) {
    ConvertTensors(value, [&](const at::Tensor& tensor) {
      operands.tensors.push_back(Find(tensor));
      return at::Tensor();
    });
    if (value.isStorage() || value.isGenerator() || value.isObject()) is_spoiled_ = true;
  }
  return operands;
}

void Tracer::AddAllocation(const at::Tensor& tensor) {
  const SlotView view = AddSlot(tensor, static_cast<int>(trace_.slot_count_++));
  trace_.steps_.emplace_back(std::make_unique<Trace::Allocation>(Trace::Allocation{view}));
}

void Tracer::NoteAllocation(const at::Tensor& tensor) {
  if (watching && watching->depth_ == 0) watching->AddAllocation(tensor);
}

void Tracer::NoteLoops(const LoopKernel& kernel, c10::ArrayRef<c10::IValue> operands) {
  if (!watching) return;
  if (watching->depth_ > 0) {
    watching->running_.is_composite = true;
    return;
  }
  Trace::Launch launch = {kernel.entry, {}, {}};
  for (const char kind : kernel.signature) {
    const c10::IValue& operand = operands[launch.words.size()];
    if (operand.isTensor()) {
      const SlotView view = watching->Find(operand.toTensor());
      launch.pointers.push_back(
          {launch.words.size(), view.slot, kind == 'w', view.offset * operand.toTensor().element_size()});
    }
    launch.words.push_back(operand.isTensor() ? Word{} : NumberAsWord(operand, kind));
  }
  watching->trace_.steps_.emplace_back(std::move(launch));
}

void Tracer::NoteLaunch(decltype(LoopKernel::entry) entry, std::vector<Word> words, c10::ArrayRef<Address> addresses,
                        at::TensorList results) {
  if (!watching || watching->depth_ == 0) return;
  Running& running = watching->running_;
  running.is_composite |= running.launch.has_value();
  running.launch_results = results.vec();
  running.launch = {entry, std::move(words), {}};
  for (const Address& address : addresses) {
    if (running.launch->words[address.position].pointer == nullptr) continue;
    running.launch->pointers.push_back({address.position, kNoSlot, address.is_written, 0});
  }
}

bool Tracer::TakeLaunch(Running& running, const std::vector<at::Tensor>& results) {
  const auto are_same = [](const at::Tensor& a, const at::Tensor& b) { return a.is_same(b); };
  if (running.is_composite || !running.launch || !std::ranges::equal(results, running.launch_results, are_same)) {
    return false;
  }
  // All of these were alive during the launch, so a temporary copy cannot lie in one.
  std::vector<at::Tensor> known = running.operands;
  known.insert(known.end(), results.begin(), results.end());
  std::vector<const at::Tensor*> owners;
  for (Trace::Launch::Pointer& pointer : running.launch->pointers) {
    const auto bytes_into = [&](const at::Tensor& tensor) {
      return running.launch->words[pointer.position].integer - reinterpret_cast<int64_t>(tensor.storage().data());
    };
    const auto holds = [&](const at::Tensor& tensor) {
      return IsTraceable(tensor) && static_cast<size_t>(bytes_into(tensor)) < tensor.storage().nbytes();
    };
    const auto owner = std::ranges::find_if(known, holds);
    // Two storages can share memory, as a lazy clone's does, and then the address does not say which one is meant.
    const auto is_rival = [&](const at::Tensor& tensor) { return holds(tensor) && !tensor.is_alias_of(*owner); };
    if (owner == known.end() || std::ranges::any_of(known, is_rival)) return false;
    pointer.bytes = bytes_into(*owner);
    owners.push_back(&*owner);
  }
  for (const at::Tensor& result : results) {
    if (!slots_.contains(result.storage().unsafeGetStorageImpl())) AddAllocation(result);
  }
  for (size_t i = 0; i < owners.size(); ++i) running.launch->pointers[i].slot = Find(*owners[i]).slot;
  trace_.steps_.emplace_back(*std::move(running.launch));
  return true;
}

std::unique_ptr<at::ObserverContext> Tracer::BeginOp(const at::RecordFunction& call) {
  if (!watching) return nullptr;
  Running& running = watching->running_;
  const std::optional<c10::OperatorName> name = call.operator_name();
  if (watching->depth_++ > 0) {
    // An op's autograd kernel may call it again.
    running.is_composite |=
        !running.op || !name || (*name != running.op->op.operator_name() && !ComputesNothing(*name));
    return nullptr;
  }
  const std::optional<c10::OperatorHandle> op = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
  // A change of sizes or storage would have to reach the caller's own tensor.
  watching->is_spoiled_ |= !op || op->hasTag(at::Tag::inplace_view);
  if (watching->is_spoiled_) return nullptr;
  running.op = std::make_unique<Trace::Op>(Trace::Op{*op, watching->Describe(call.inputs()), {}});
  ForEachTensor(call.inputs(), [&](const at::Tensor& operand) { running.operands.push_back(operand); });
  return nullptr;
}

void Tracer::EndOp(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
  if (!watching || --watching->depth_ > 0) return;
  Tracer& tracer = *watching;
  Running running = std::exchange(tracer.running_, {});
  if (tracer.is_spoiled_) return;
  tracer.is_spoiled_ = call.outputs().size() != running.op->op.schema().returns().size() ||
                       !std::ranges::all_of(call.outputs(), IsTensorOrNone);
  std::vector<at::Tensor> results;
  ForEachTensor(call.outputs(), [&](const at::Tensor& result) { results.push_back(result); });
  if (tracer.TakeLaunch(running, results)) return;
  for (const at::Tensor& result : results) {
    const bool is_new = IsTraceable(result) && !tracer.slots_.contains(result.storage().unsafeGetStorageImpl());
    running.op->results.push_back(is_new ? tracer.AddSlot(result, static_cast<int>(tracer.trace_.slot_count_++))
                                         : SlotView());
  }
  tracer.trace_.steps_.emplace_back(std::move(running.op));
}

std::shared_ptr<const Trace> Tracer::Finish(const Stack& results) {
  trace_.results_ = Describe(results);
  if (is_spoiled_) return nullptr;
  std::vector<std::vector<int>> last_uses(trace_.steps_.size() + 1);
  for (const auto& [storage, slot] : slots_) last_uses[slot.last_step].push_back(slot.view.slot);
  std::vector<Trace::Step> steps = std::exchange(trace_.steps_, {});
  for (size_t i = 0; i < steps.size(); ++i) {
    trace_.steps_.push_back(std::move(steps[i]));
    std::ranges::sort(last_uses[i]);
    for (const int slot : last_uses[i]) trace_.steps_.emplace_back(Trace::Release{slot});
  }
  trace_.PlaceInArena();
  return std::make_shared<const Trace>(std::move(trace_));
}

}  // namespace torch_mydev::host
