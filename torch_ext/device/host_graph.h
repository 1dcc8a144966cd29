// A graph of the host engine: a list of calls on fixed memory. As on a GPU, the capture runs none of them.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>
#include <ATen/record_function.h>

#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "csrc/runtime/capture.h"

namespace torch_mydev {

class HostGraph {
 public:
  // Replaces the arguments on the stack by the results.
  using Call = std::function<void(torch::jit::Stack&)>;

  // From now on, the stream's buffers come from `pool`.
  HostGraph(mydev::Stream stream, mydev::PoolId pool);
  HostGraph(const HostGraph&) = delete;
  HostGraph& operator=(const HostGraph&) = delete;
  ~HostGraph();

  // Each replay makes the call on the memory of `arguments`, and leaves its results in that of `results`.
  void Add(Call call, torch::jit::Stack arguments = {}, const torch::jit::Stack& results = {});
  // EndCapture() will raise this.
  void Spoil(std::string reason);
  void EndCapture();
  void Replay();

  const mydev::CapturePtr& capture() const { return capture_; }

 private:
  // A buffer as the steps see it. The pool's buffers are not kept alive, so that the capture can reuse their memory.
  struct Slot {
    std::weak_ptr<mydev::Buffer> captured;
    mydev::BufferPtr place;
    c10::Storage storage;
    size_t last_step = 0;
    // Nobody outside can read it, so a result may stay in the memory that its op allocated.
    bool is_intermediate = false;
    bool is_elsewhere = false;
  };
  struct Result {
    at::Tensor tensor;
    Slot* slot = nullptr;
  };
  struct Step {
    Call call;
    torch::jit::Stack arguments;
    std::vector<Result> results;
    std::vector<Slot*> last_uses;
  };

  Result Fix(const at::Tensor& tensor);
  static void Deliver(const at::Tensor& value, const Result& result);

  int device_;
  mydev::CapturePtr capture_;
  std::mutex mutex_;  // Autograd's threads record too, and replays share the slots.
  bool capturing_ = true;
  at::CallbackHandle watch_;
  std::string spoiled_by_;
  std::deque<Slot> slots_;
  std::unordered_map<const mydev::Buffer*, Slot*> slot_of_buffer_;
  std::vector<Step> steps_;
};

}  // namespace torch_mydev
