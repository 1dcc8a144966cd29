// Watches the calling thread run a compiled graph's Python code, and makes a Trace of it.
#pragma once

#include <ATen/record_function.h>

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "torch_ext/host/compiled/trace.h"

namespace torch_mydev::host {

// Whether a Trace can stand for it: a plain, dense tensor on mydev.
bool IsTraceable(const at::Tensor& tensor);

class Tracer {
 public:
  // Any other tensor that the code uses must come from an op, or be noted as an allocation.
  Tracer(const torch::jit::Stack& arguments, const std::vector<at::Tensor>& constants);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer();

  static bool IsWatching();
  // Without a tracer, and inside an op, these do nothing.
  static void NoteAllocation(const at::Tensor& tensor);
  static void NoteLoops(const LoopKernel& kernel, c10::ArrayRef<c10::IValue> operands);

  // Inside an op: this launch fills `results`, and leaves the op nothing to do. `addresses` say which words are
  // pointers. If all lie in the op's own operands and results, the trace will skip the op for the launch.
  struct Address {
    size_t position;
    bool is_written;
  };
  static void NoteLaunch(decltype(LoopKernel::entry) entry, std::vector<Word> words, c10::ArrayRef<Address> addresses,
                         at::TensorList results);

  // Null if the code did what a Trace cannot repeat, such as reading a value.
  std::shared_ptr<const Trace> Finish(const torch::jit::Stack& results);

 private:
  // The references are weak, so that memory is freed as usual and no address is used twice.
  struct Slot {
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    SlotView view;
    size_t last_step;
  };

  // The outermost op, while it runs.
  struct Running {
    std::unique_ptr<Trace::Op> op;
    std::vector<at::Tensor> operands;
    bool is_composite = false;
    // Its pointers are not yet relative to their slots.
    std::optional<Trace::Launch> launch;
    std::vector<at::Tensor> launch_results;
  };

  static std::unique_ptr<at::ObserverContext> BeginOp(const at::RecordFunction& call);
  static void EndOp(const at::RecordFunction& call, at::ObserverContext* context);

  SlotView AddSlot(const at::Tensor& tensor, int slot);
  SlotView Find(const at::Tensor& tensor);
  Trace::Operands Describe(c10::ArrayRef<c10::IValue> values);

  void AddAllocation(const at::Tensor& tensor);
  bool TakeLaunch(Running& running, const std::vector<at::Tensor>& results);

  Trace trace_;
  Running running_;
  std::unordered_map<const c10::StorageImpl*, Slot> slots_;
  int depth_ = 0;
  bool is_spoiled_ = false;
  at::RecordFunctionGuard enabled_;
  at::CallbackHandle callback_;
};

}  // namespace torch_mydev::host
