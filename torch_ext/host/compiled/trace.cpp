#include "torch_ext/host/compiled/trace.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/alignment.h>

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "torch_ext/device/allocator.h"
#include "torch_ext/device/boxed.h"

namespace torch_mydev::host {

using torch::jit::Stack;

SlotView::SlotView(const at::Tensor& tensor, int slot, bool is_the_slots)
    : slot(slot),
      is_the_slots(is_the_slots),
      is_conj(tensor.is_conj()),
      is_neg(tensor.is_neg()),
      dtype(tensor.dtype()),
      device(tensor.device().index()),
      offset(tensor.storage_offset()),
      sizes(tensor.sizes()),
      strides(tensor.strides()) {}

at::Tensor SlotView::In(const Slots& slots) const {
  if (slot == kNoSlot) return {};
  const at::Tensor& base = slots[slot];
  if (is_the_slots) return base;
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(c10::Storage(base.storage()),
                                                             c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), dtype);
  c10::TensorImpl& impl = *view.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(at::IntArrayRef(sizes), at::IntArrayRef(strides), offset);
  if (is_conj) impl._set_conj(true);
  if (is_neg) impl._set_neg(true);
  return view;
}

at::Tensor SlotView::Allocate() const {
  const c10::DeviceGuard guard(c10::Device(c10::kPrivateUse1, device));
  return at::detail::empty_strided_generic(sizes, strides, DeviceAllocator(),
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), dtype.toScalarType());
}

size_t SlotView::StorageBytes() const {
  return at::detail::computeStorageNbytes(sizes, strides, dtype.itemsize(), offset);
}

bool SlotView::Describes(const at::Tensor& tensor) const {
  return tensor.sizes() == at::IntArrayRef(sizes) && tensor.strides() == at::IntArrayRef(strides) &&
         tensor.storage_offset() == offset && tensor.dtype() == dtype && tensor.is_conj() == is_conj &&
         tensor.is_neg() == is_neg;
}

void Trace::Operands::Push(const Slots& slots, Stack& stack) const {
  auto next = tensors.begin();
  for (const c10::IValue& value : values) {
    ConvertTensors(stack.emplace_back(value), [&](const at::Tensor& /*left_out*/) { return (next++)->In(slots); });
  }
}

void Trace::Run(const Launch& launch, Frame& frame) {
  c10::SmallVector<Word, 48> words(launch.words.begin(), launch.words.end());
  for (const Launch::Pointer& pointer : launch.pointers) {
    const void* start = frame.arena;
    if (pointer.slot != kNoSlot) {
      const c10::Storage& storage = frame.slots[pointer.slot].unsafeGetTensorImpl()->unsafe_storage();
      start = pointer.is_written ? storage.mutable_data() : storage.data();
    }
    words[pointer.position].pointer = static_cast<const char*>(start) + pointer.bytes;
  }
  launch.entry(words.data());
}

void Trace::Run(const std::unique_ptr<Allocation>& allocation, Frame& frame) {
  frame.slots[allocation->result.slot] = allocation->result.Allocate();
}

void Trace::Run(const std::unique_ptr<Op>& op, Frame& frame) {
  op->arguments.Push(frame.slots, frame.stack);
  op->op.callBoxed(frame.stack);
  size_t count = 0;
  ForEachTensor(frame.stack, [&](const at::Tensor& result) {
    const size_t index = count++;
    if (index >= op->results.size() || op->results[index].slot == kNoSlot) return;
    const SlotView& expected = op->results[index];
    at::Tensor& slot = frame.slots[expected.slot];
    TORCH_CHECK(result.defined() && result.sizes() == at::IntArrayRef(expected.sizes) &&
                    result.dtype() == expected.dtype && result.is_privateuseone(),
                op->op.operator_name().name, "(): in a compiled graph, its result must have the sizes ",
                at::IntArrayRef(expected.sizes), " and the dtype ", expected.dtype, ". Correct its fake kernel.");
    if (expected.Describes(result)) {
      slot = result;
    } else {
      // A switch may have made the op choose another kernel, and so another layout.
      slot = result.new_empty({static_cast<int64_t>(expected.StorageBytes() / result.itemsize())});
      slot = expected.In(frame.slots).copy_(result);
    }
  });
  TORCH_CHECK(count == op->results.size(), op->op.operator_name().name, "(): in a compiled graph, it must return ",
              op->results.size(), " tensors. Correct its fake kernel.");
  frame.stack.clear();
}

void Trace::PlaceInArena() {
  constexpr size_t kMaxBufferBytes = 1 << 16;
  constexpr size_t kMaxArenaBytes = 1 << 20;
  std::vector<bool> needs_tensor(slot_count_);
  const auto see = [&](const Operands& operands) {
    for (const SlotView& view : operands.tensors) {
      if (view.slot != kNoSlot) needs_tensor[view.slot] = true;
    }
  };
  see(results_);
  for (const Step& step : steps_) {
    if (const auto* op = std::get_if<std::unique_ptr<Op>>(&step)) see((*op)->arguments);
  }

  using Place = std::pair<size_t, size_t>;  // Its bytes, and its start.
  std::unordered_map<int, Place> places;
  std::multimap<size_t, size_t> unused;
  const auto place = [&](const SlotView& view) {
    // A spare line for each, as vector loops may read to the end of one.
    const size_t bytes = (view.StorageBytes() / c10::gAlignment + 1) * c10::gAlignment;
    if (needs_tensor[view.slot] || bytes > kMaxBufferBytes) return false;
    if (const auto found = unused.lower_bound(bytes); found != unused.end()) {
      places[view.slot] = *found;
      unused.erase(found);
    } else if (arena_bytes_ + bytes <= kMaxArenaBytes) {
      places[view.slot] = {bytes, std::exchange(arena_bytes_, arena_bytes_ + bytes)};
      arena_device_ = view.device;
    }
    return places.contains(view.slot);
  };
  std::vector<Step> kept;
  for (Step& step : steps_) {
    if (const auto* allocation = std::get_if<std::unique_ptr<Allocation>>(&step)) {
      if (place((*allocation)->result)) continue;
    } else if (const auto* release = std::get_if<Release>(&step); release && places.contains(release->slot)) {
      unused.insert(places[release->slot]);
      continue;
    } else if (auto* launch = std::get_if<Launch>(&step)) {
      for (Launch::Pointer& pointer : launch->pointers) {
        if (!places.contains(pointer.slot)) continue;
        pointer.bytes += static_cast<int64_t>(places[std::exchange(pointer.slot, kNoSlot)].second);
      }
    }
    kept.push_back(std::move(step));
  }
  steps_ = std::move(kept);
}

bool Trace::Suits(const Stack& arguments) const {
  return std::ranges::all_of(sharing_, [&](const std::pair<int, int>& pair) {
    return arguments[pair.first].toTensor().is_alias_of(arguments[pair.second].toTensor());
  });
}

int64_t Trace::CountOps() const {
  return std::ranges::count_if(steps_,
                               [](const Step& step) { return std::holds_alternative<std::unique_ptr<Op>>(step); });
}

Stack Trace::Replay(Stack arguments) const {
  c10::DataPtr arena;
  if (arena_bytes_ > 0) {
    const c10::DeviceGuard guard(c10::Device(c10::kPrivateUse1, arena_device_));
    arena = DeviceAllocator()->allocate(arena_bytes_);
  }
  Frame frame = {Slots(slot_count_), {}, static_cast<char*>(arena.mutable_get())};
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].isTensor()) frame.slots[i] = std::move(arguments[i]).toTensor();
  }
  for (const auto& [slot, constant] : constants_) frame.slots[slot] = constant;
  for (const Step& step : steps_) std::visit([&](const auto& action) { Run(action, frame); }, step);
  results_.Push(frame.slots, frame.stack);
  return std::move(frame.stack);
}

}  // namespace torch_mydev::host
