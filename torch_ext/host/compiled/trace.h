// What one call of a compiled graph did, as steps that can be repeated without Python.
//
// Unlike a HostGraph it is bound to no addresses and keeps no memory. It serves any arguments with the same sizes,
// strides and dtypes, and allocates and frees its buffers as the call did.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>

#include <memory>
#include <variant>
#include <vector>

#include "torch_ext/host/compiled/loop_kernel.h"

namespace torch_mydev::host {

// The arguments come first, then the constants, and then each tensor that a step makes.
using Slots = std::vector<at::Tensor>;
inline constexpr int kNoSlot = -1;

// A tensor, as a view of the storage of the one in a slot.
struct SlotView {
  SlotView() = default;
  SlotView(const at::Tensor& tensor, int slot, bool is_the_slots);

  at::Tensor In(const Slots& slots) const;
  at::Tensor Allocate() const;
  size_t StorageBytes() const;
  bool Describes(const at::Tensor& tensor) const;

  int slot = kNoSlot;
  bool is_the_slots = false;  // The very tensor.
  bool is_conj = false;
  bool is_neg = false;
  caffe2::TypeMeta dtype;
  c10::DeviceIndex device = 0;
  int64_t offset = 0;
  c10::DimVector sizes;
  c10::DimVector strides;
};

class Trace {
 public:
  // Whether the arguments that shared a storage in the traced call still do.
  bool Suits(const torch::jit::Stack& arguments) const;
  torch::jit::Stack Replay(torch::jit::Stack arguments) const;
  // How many steps go through the dispatcher.
  int64_t CountOps() const;

 private:
  friend class Tracer;
  // Values whose tensors are left out, and where to find each of those.
  struct Operands {
    void Push(const Slots& slots, torch::jit::Stack& stack) const;

    torch::jit::Stack values;
    std::vector<SlotView> tensors;
  };

  struct Allocation {
    SlotView result;
  };
  // Of a generated kernel, or of the one of ours that an op came down to.
  struct Launch {
    struct Pointer {
      size_t position;  // Among the words.
      int slot;
      bool is_written;
      int64_t bytes;  // From the start of the slot's storage or, with no slot, of the arena.
    };
    decltype(LoopKernel::entry) entry;
    std::vector<Word> words;
    std::vector<Pointer> pointers;
  };
  struct Op {
    c10::OperatorHandle op;
    Operands arguments;
    std::vector<SlotView> results;  // With no slot, unless its storage is new.
  };
  struct Release {
    int slot;
  };
  using Step = std::variant<Launch, std::unique_ptr<Allocation>, std::unique_ptr<Op>, Release>;
  struct Frame {
    Slots slots;
    torch::jit::Stack stack;
    char* arena;
  };

  static void Run(const Launch& launch, Frame& frame);
  static void Run(const std::unique_ptr<Allocation>& allocation, Frame& frame);
  static void Run(const std::unique_ptr<Op>& op, Frame& frame);
  static void Run(Release release, Frame& frame) { frame.slots[release.slot].reset(); }

  // Small buffers that only launches see need no tensor and no allocation of their own.
  void PlaceInArena();

  size_t arena_bytes_ = 0;
  c10::DeviceIndex arena_device_ = 0;
  size_t slot_count_ = 0;
  std::vector<std::pair<int, int>> sharing_;
  std::vector<std::pair<int, at::Tensor>> constants_;
  std::vector<Step> steps_;
  Operands results_;
};

}  // namespace torch_mydev::host
