// Gives the backend PyTorch's warnings, and its view of threads.
#include <ATen/record_function.h>
#include <c10/util/Exception.h>
#include <torch/csrc/autograd/function.h>

#include "csrc/runtime/threads.h"
#include "csrc/runtime/warning.h"

namespace torch_mydev {
namespace {

// A node of the backward pass works for the thread that ran its forward op.
mydev::ThreadIds TorchThreadIds() {
  const uint64_t own = at::RecordFunction::currentThreadId();
  const auto node = torch::autograd::get_current_node();
  return {static_cast<uint32_t>(own), static_cast<uint32_t>(node ? node->thread_id() : own)};
}

[[gnu::constructor]] void ConnectReporting() {
  mydev::SetThreadIdSource(TorchThreadIds);
  mydev::SetWarningHandler([](const std::string& message) { TORCH_WARN(message); });
}

}  // namespace
}  // namespace torch_mydev
