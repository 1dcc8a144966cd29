#include "torch_ext/device/host_capture.h"

#include <ATen/EmptyTensor.h>
#include <ATen/autocast_mode.h>
#include <ATen/core/grad_mode.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "csrc/runtime/device_mapper.h"
#include "csrc/runtime/runtime.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/bridge/layout.h"
#include "torch_ext/bridge/tensors.h"
#include "torch_ext/device/allocator.h"
#include "torch_ext/device/boxed.h"
#include "torch_ext/device/generator.h"
#include "torch_ext/device/graph.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {
namespace {

using torch::jit::Stack;

void RefuseToRecord(std::string_view action) {
  Check(mydev::RefuseDuringCapture(mydev::CurrentStream(mydev::CurrentDevice()), action));
}

bool IsAten(const c10::OperatorHandle& op) { return op.operator_name().name.starts_with("aten::"); }

// What a kernel may look at beside its arguments. Some of ATen's save what their backward needs only in grad mode, and
// the ops inside a custom one are autocast.
struct ThreadModes {
  template <class Work>
  auto Apply(const Work& work) const {
    const BackendOnlyGuard backend_only;
    const at::AutoGradMode grad(grad_mode);
    if (!autocast) return work();
    const at::ScalarType previous = at::autocast::get_autocast_dtype(c10::kPrivateUse1);
    const auto restore = c10::make_scope_exit([&] {
      at::autocast::set_autocast_dtype(c10::kPrivateUse1, previous);
      at::autocast::clear_cache();
    });
    at::autocast::set_autocast_enabled(c10::kPrivateUse1, true);
    at::autocast::set_autocast_dtype(c10::kPrivateUse1, *autocast);
    return work();
  }

  bool grad_mode = at::GradMode::is_enabled();
  std::optional<at::ScalarType> autocast;
};

// A call on stand-ins for the operands, which shows the sizes, strides and dtypes of the results.
class Rehearsal {
 public:
  // On the meta device, or else on zeros.
  Rehearsal(const c10::OperatorHandle& op, Stack arguments, bool on_meta)
      : stack_(std::move(arguments)), on_meta_(on_meta) {
    for (size_t i = 0; i < stack_.size(); ++i) {
      c10::IValue& value = stack_[i];
      if (on_meta && value.isDevice()) value = c10::Device(c10::kMeta);
      if (value.isGenerator()) value = on_meta ? c10::IValue() : NewGenerator();
      ConvertTensors(value, [&](const at::Tensor& tensor) { return StandIn(tensor, on_meta); });
    }
    const std::shared_ptr<PhiloxCounter> counter = CounterOf(DefaultGenerator());
    const PhiloxCounter::Position before = counter->Get();
    {
      const c10::StreamGuard uncaptured(ToTorchStream(mydev::DefaultStream(mydev::CurrentDevice())));
      op.callBoxed(stack_);
    }
    // A custom op may draw numbers, though it takes no generator.
    if (counter->Get().offset == before.offset) return;
    counter->Set(before);
    Graph::ReserveIfCapturing(counter, 0);
  }

  Stack Results() && {
    for (c10::IValue& value : stack_) {
      if (!on_meta_ && !value.isTensor() && !value.isTensorList() && !value.isNone())
        RefuseToRecord("read a value back");
      ConvertTensors(value, [&](const at::Tensor& result) { return Real(result); });
    }
    // Lists that are written, as by out= of a split, are not among the results.
    for (const auto& [impl, operand] : operands_) {
      if (operand.original.sizes() != operand.stand_in.sizes()) Real(operand.stand_in);
    }
    return std::move(stack_);
  }

 private:
  struct Operand {
    at::Tensor original;
    at::Tensor stand_in;
  };

  at::Tensor StandIn(const at::Tensor& tensor, bool on_meta) {
    if (!bridge::IsMydevTensor(tensor) || !IsDense(tensor)) return tensor;
    const size_t bytes = tensor.storage().nbytes();
    // Pages of zeros cost nothing until they are written.
    void* const zeros = on_meta ? nullptr : std::calloc(std::max<size_t>(bytes, 1), 1);
    TORCH_CHECK_WITH(OutOfMemoryError, on_meta || zeros, "mydev out of memory during graph capture.");
    const c10::Storage storage(c10::Storage::use_byte_size_t(), bytes,
                               {zeros, zeros, &std::free, on_meta ? c10::Device(c10::kMeta) : tensor.device()},
                               on_meta ? c10::GetAllocator(c10::kMeta) : DeviceAllocator(), /*resizable=*/true);
    at::Tensor stand_in = ViewLike(tensor, storage, on_meta ? c10::DispatchKey::Meta : c10::DispatchKey::PrivateUse1);
    operands_[stand_in.unsafeGetTensorImpl()] = {tensor, stand_in};
    real_storages_[storage.unsafeGetStorageImpl()] = tensor.storage();
    return stand_in;
  }

  at::Tensor Real(const at::Tensor& result) {
    if (!result.defined()) return result;
    if (result.is_cpu()) RefuseToRecord("read a value back");
    if (!IsDense(result)) RefuseToRecord("make a sparse, nested or quantized tensor");
    if (const auto found = operands_.find(result.unsafeGetTensorImpl()); found != operands_.end()) {
      const at::Tensor& out = found->second.original;
      if (out.sizes() == result.sizes()) return out;
      const size_t bytes =
          at::detail::computeStorageNbytes(result.sizes(), result.strides(), out.itemsize(), out.storage_offset());
      if (bytes > out.storage().nbytes()) {
        // An out= that is the whole of its storage has nothing there to keep.
        if (out.nbytes() == out.storage().nbytes()) ResizeStorage(out.storage(), 0);
        ResizeStorage(out.storage(), bytes);
      }
      out.unsafeGetTensorImpl()->set_sizes_and_strides(result.sizes(), result.strides());
      return out;
    }
    c10::Storage& storage = real_storages_[result.storage().unsafeGetStorageImpl()];
    if (!storage) storage = c10::Storage({}, result.storage().nbytes(), DeviceAllocator(), /*resizable=*/true);
    rehearsed_.push_back(result);
    return ViewLike(result, storage, c10::DispatchKey::PrivateUse1);
  }

  Stack stack_;
  bool on_meta_;
  std::unordered_map<c10::TensorImpl*, Operand> operands_;
  std::unordered_map<c10::StorageImpl*, c10::Storage> real_storages_;
  std::vector<at::Tensor> rehearsed_;  // So that no key above is reused.
};

Stack ForeseeResults(const c10::OperatorHandle& op, const Stack& arguments) {
  if (op.hasTag(at::Tag::data_dependent_output)) RefuseToRecord("read a value back");
  const auto on_meta = [&]() -> std::optional<Rehearsal> {
    try {
      if (op.hasKernelForDispatchKey(c10::DispatchKey::Meta)) return Rehearsal(op, arguments, /*on_meta=*/true);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): if the call is at fault, the kernel says how.
    }
    return std::nullopt;
  };
  // Beside their first result, ATen's meta functions describe what CUDA saves for the backward pass, not the CPU.
  const bool meta_first =
      IsAten(op) ? op.schema().returns().size() < 2 : !at::autocast::is_autocast_enabled(c10::kPrivateUse1);
  std::optional<Rehearsal> rehearsal = meta_first ? on_meta() : std::nullopt;
  if (!rehearsal) {
    if (op.hasTag(at::Tag::dynamic_output_shape)) RefuseToRecord("make a tensor whose sizes depend on values");
    try {
      rehearsal.emplace(op, arguments, /*on_meta=*/false);
    } catch (const std::exception& error) {
      // Zeros are not valid everywhere: pivots start at one.
      if (!meta_first) rehearsal = on_meta();
      if (!rehearsal && IsAten(op)) throw;
      TORCH_CHECK(rehearsal, op.operator_name().name,
                  "(): cannot find the sizes of its results during graph capture. Give "
                  "it a fake or meta kernel. On zeros it raised: ",
                  error.what());
    }
  }
  return std::move(*rehearsal).Results();
}

void RecordOrRunCustomOp(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  std::optional<c10::Device> device;
  if (mydev::IsAnyStreamCapturing()) {
    ForEachTensor(torch::jit::last(*stack, op.schema().arguments().size()), [&](const at::Tensor& tensor) {
      if (bridge::IsMydevTensor(tensor)) device = tensor.device();
    });
  }
  if (HostGraph* graph = device ? Graph::CapturingOnHost(device->index()) : nullptr) {
    const c10::DeviceGuard guard(*device);
    const mydev::OpNameScope name(op.operator_name().name);
    return RecordOp(*graph, op, *stack);
  }
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect),
                     stack);
}

// BackendSelect comes just before every op's own kernel.
bool NeedsInterception(const c10::OperatorName& name) {
  using c10::DispatchKey;
  // Their kernels are made of ATen's ops, or know of captures.
  static constexpr std::string_view kPyTorchs[] = {"aten",
                                                   "prim",
                                                   "prims",
                                                   "inductor",
                                                   "profiler",
                                                   "c10d",
                                                   "c10d_functional",
                                                   "_c10d_functional",
                                                   "_c10d_functional_autograd"};
  if (std::ranges::count(kPyTorchs, name.getNamespace().value_or("aten")) > 0) return false;
  const std::optional<c10::OperatorHandle> op = c10::Dispatcher::singleton().findSchema(name);
  return op && !op->hasKernelForDispatchKey(DispatchKey::BackendSelect) &&
         (op->hasKernelForDispatchKey(DispatchKey::PrivateUse1) ||
          op->hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd));
}

void InterceptCustomOps() {
  // Never undone: another thread may be in the dispatcher.
  static auto* const libraries = new std::unordered_map<std::string, torch::Library>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    if (!NeedsInterception(name)) continue;
    const std::string space(name.getNamespace().value_or(""));
    libraries->try_emplace(space, torch::Library::IMPL, space, c10::DispatchKey::BackendSelect, __FILE__, __LINE__)
        .first->second.impl(c10::toString(name).c_str(),
                            torch::CppFunction::makeFromBoxedFunction<&RecordOrRunCustomOp>());
  }
}

std::unique_ptr<at::ObserverContext> NoteEscape(const at::RecordFunction& call) {
  const std::optional<c10::OperatorName> name = call.operator_name();
  if (HostGraph* graph = name && NeedsInterception(*name) ? Graph::CapturingOnHost(mydev::CurrentDevice()) : nullptr) {
    graph->Spoil(mydev::Cat(
        name->name, "(): cannot record an op that was defined during graph capture. Run the code once before."));
  }
  return nullptr;
}

}  // namespace

void RecordOp(HostGraph& graph, const c10::OperatorHandle& op, Stack& stack) {
  const std::vector<c10::Argument>& parameters = op.schema().arguments();
  Stack arguments = torch::jit::pop(stack, parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (IsGenerator(parameters[i])) arguments[i] = GeneratorForReplay(arguments[i].toOptional<at::Generator>());
  }
  ThreadModes modes;
  if (!IsAten(op) && at::autocast::is_autocast_enabled(c10::kPrivateUse1)) {
    modes.autocast = at::autocast::get_autocast_dtype(c10::kPrivateUse1);
  }
  const Stack results = modes.Apply([&] { return ForeseeResults(op, arguments); });
  const auto call = [op, modes](Stack& operands) { modes.Apply([&] { op.callBoxed(operands); }); };
  graph.Add(call, std::move(arguments), results);
  stack.insert(stack.end(), results.begin(), results.end());
}

at::CallbackHandle WatchCustomOps() {
  InterceptCustomOps();
  return at::addThreadLocalCallback(at::RecordFunctionCallback(&NoteEscape).scopes({at::RecordScope::FUNCTION}));
}

void DeclineDuringCapture() {
  if (Graph::CapturingOnHost(mydev::CurrentDevice())) {
    Throw(MYDEV_ERROR(kUnimplemented, "cannot run during graph capture. Move the call out of the captured region."));
  }
}

}  // namespace torch_mydev
