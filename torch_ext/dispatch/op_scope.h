// What happens around every op: the devices of its arguments are checked and made current, and errors learn its name.
#pragma once

#include <ATen/core/IListRef.h>
#include <ATen/core/List.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>
#include <c10/core/DeviceGuard.h>

#include <optional>
#include <string_view>

#include "csrc/runtime/runtime.h"

namespace torch_mydev {

// What an OpScope needs of a schema, worked out once.
struct OpFacts {
  explicit OpFacts(const c10::OperatorHandle& op);

  bool writes(size_t argument) const { return (written >> argument & 1) != 0; }
  c10::ArrayRef<c10::IValue> ArgumentsOn(const torch::jit::Stack& stack) const {
    return torch::jit::last(stack, op.schema().arguments().size());
  }

  c10::OperatorHandle op;
  std::string_view name;  // "add_"
  uint64_t written = 0;   // A bit for each argument.
  uint64_t may_be_on_cpu = 0;
};

class OpScope {
 public:
  template <class... Arguments>
  explicit OpScope(const OpFacts& facts, const Arguments&... arguments) : facts_(facts), name_(facts.name) {
    ((See(arguments), ++argument_), ...);
    Enter();
  }

  // For a boxed call.
  OpScope(const OpFacts& facts, c10::ArrayRef<c10::IValue> arguments);
  ~OpScope();

  // Out() notes each tensor that it hands to a launcher. The innermost scope has begun to write one if it has queued
  // work since.
  static void NoteOutput(const at::Tensor& tensor);
  static bool HasBegunToWrite(const at::Tensor& tensor);

 private:
  struct Sighting {
    size_t argument;
    c10::Device device;
  };

  struct Output {
    const c10::StorageImpl* storage;
    uint64_t work_before;
  };

  void See(const at::Tensor& tensor);
  void See(const std::optional<at::Tensor>& tensor);
  void See(at::TensorList tensors);
  void See(const at::ITensorListRef& tensors);
  void See(const c10::List<std::optional<at::Tensor>>& tensors);
  void See(const std::optional<c10::Device>& device);
  void See(const auto& /*neither_tensor_nor_device*/) {}
  void Enter();

  const OpFacts& facts_;
  mydev::OpNameScope name_;
  size_t argument_ = 0;
  std::optional<Sighting> first_;  // On mydev.
  std::optional<Sighting> stray_;
  c10::Device device_{c10::kPrivateUse1};
  c10::OptionalDeviceGuard guard_;
  OpScope* outer_ = nullptr;
  c10::SmallVector<Output, 4> outputs_;
};

}  // namespace torch_mydev
