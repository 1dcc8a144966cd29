#include "torch_ext/device/host_graph.h"

#include <utility>

#include "csrc/runtime/allocators.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/bridge/layout.h"
#include "torch_ext/bridge/storage.h"
#include "torch_ext/bridge/tensors.h"
#include "torch_ext/device/boxed.h"
#include "torch_ext/device/host_capture.h"

namespace torch_mydev {
namespace {

bool HaveSameAddresses(const at::Tensor& a, const at::Tensor& b) {
  return HaveSameLayout(a, b) && a.storage_offset() == b.storage_offset() && a.is_conj() == b.is_conj() &&
         a.is_neg() == b.is_neg();
}

}  // namespace

HostGraph::HostGraph(mydev::Stream stream, mydev::PoolId pool)
    : device_(stream.device), capture_(Check(mydev::BeginCapture(stream, pool))), watch_(WatchCustomOps()) {
  mydev::AllocatorOf(device_).RetainPool(pool);
}

HostGraph::~HostGraph() {
  if (capturing_) at::removeCallback(watch_);
  mydev::EndCapture(capture_);
  mydev::AllocatorOf(device_).ReleasePool(capture_->pool);
}

HostGraph::Result HostGraph::Fix(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  if (tensor.is_cpu()) {
    // As a GPU does, a replay reads pinned memory anew, and keeps the value of any other CPU operand.
    const bool is_shared =
        tensor.unsafeGetTensorImpl()->is_wrapped_number() || (tensor.dim() > 0 && tensor.is_pinned());
    return {is_shared ? tensor : tensor.clone()};
  }
  if (!IsDense(tensor)) return {tensor};

  const mydev::BufferPtr buffer = bridge::GetBuffer(tensor.storage());
  Slot*& slot = slot_of_buffer_[buffer.get()];
  if (!slot || slot->captured.expired()) {
    const bool is_pooled = buffer->device() == device_ && mydev::CachingAllocator::PoolOf(*buffer) == capture_->pool;
    const auto place = is_pooled ? std::make_shared<mydev::Buffer>(buffer->data(), buffer->size(), device_) : buffer;
    slot = &slots_.emplace_back(Slot{
        buffer, place, c10::Storage(c10::Storage::use_byte_size_t(), tensor.storage().nbytes(), ToDataPtr(place))});
  }
  slot->last_step = steps_.size();
  return {ViewLike(tensor, slot->storage, c10::DispatchKey::PrivateUse1), slot};
}

void HostGraph::Add(Call call, torch::jit::Stack arguments, const torch::jit::Stack& results) {
  const BackendOnlyGuard backend_only;
  const std::lock_guard lock(mutex_);
  Step step{std::move(call), std::move(arguments), {}, {}};
  // An operand that is also written must stay one tensor.
  std::unordered_map<c10::TensorImpl*, std::pair<at::Tensor, at::Tensor>> fixed;
  for (c10::IValue& value : step.arguments) {
    ConvertTensors(value, [&](const at::Tensor& tensor) {
      const auto [entry, is_new] = fixed.try_emplace(tensor.unsafeGetTensorImpl());
      if (is_new) entry->second = {tensor, Fix(tensor).tensor};
      return entry->second.second;
    });
  }
  ForEachTensor(results, [&](const at::Tensor& tensor) { step.results.push_back(Fix(tensor)); });
  steps_.push_back(std::move(step));
}

void HostGraph::Spoil(std::string reason) {
  const std::lock_guard lock(mutex_);
  spoiled_by_ = std::move(reason);
}

void HostGraph::EndCapture() {
  const std::lock_guard lock(mutex_);
  TORCH_CHECK(std::exchange(capturing_, false), "this graph is not being captured.");
  mydev::EndCapture(capture_);
  at::removeCallback(watch_);
  TORCH_CHECK(spoiled_by_.empty(), spoiled_by_);
  slot_of_buffer_.clear();
  for (Slot& slot : slots_) {
    slot.is_intermediate = slot.captured.expired();
    if (slot.is_intermediate) steps_[slot.last_step].last_uses.push_back(&slot);
  }
}

void HostGraph::Deliver(const at::Tensor& value, const Result& result) {
  const at::Tensor& place = result.tensor;
  if (!place.defined()) return;
  TORCH_CHECK(
      value.defined() && value.sizes() == place.sizes() && value.dtype() == place.dtype(),
      "replay(): an op of the graph had a result of sizes ", place.sizes(), " and dtype ", place.dtype(),
      " during capture, and has another now. Move ops whose sizes depend on values out of the captured region.");
  if (value.is_alias_of(place)) {
    if (!HaveSameAddresses(value, place)) place.copy_(value.clone());
  } else if (result.slot && result.slot->is_intermediate && HaveSameAddresses(value, place) &&
             value.device() == place.device() && value.use_count() == 1 && value.storage().unique() &&
             value.storage().nbytes() >= place.storage().nbytes() && FindBuffer(value.storage().data_ptr())) {
    result.slot->storage.set_data_ptr_noswap(std::move(value.storage().mutable_data_ptr()));
    result.slot->is_elsewhere = true;
  } else {
    place.copy_(value);
  }
}

void HostGraph::Replay() {
  const BackendOnlyGuard backend_only;
  const std::lock_guard lock(mutex_);
  TORCH_CHECK(!capturing_ && spoiled_by_.empty(), "this graph has no finished capture to replay.");
  torch::jit::Stack stack;
  for (const Step& step : steps_) {
    stack = step.arguments;
    step.call(stack);
    size_t count = 0;
    ForEachTensor(stack, [&](const at::Tensor& value) { Deliver(value, step.results.at(count++)); });
    for (Slot* slot : step.last_uses) {
      if (std::exchange(slot->is_elsewhere, false)) slot->storage.set_data_ptr_noswap(ToDataPtr(slot->place));
    }
  }
}

}  // namespace torch_mydev
