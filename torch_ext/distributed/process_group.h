// The torch.distributed backend "mydev".
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

namespace torch_mydev::distributed {

// `gloo` is a Gloo backend of the same ranks. It carries CPU tensors and barriers, and without NCCL all the rest.
c10::intrusive_ptr<c10d::Backend> NewProcessGroup(c10::intrusive_ptr<c10d::Backend> gloo,
                                                  c10::intrusive_ptr<c10d::Store> store,
                                                  std::chrono::milliseconds timeout, bool use_nccl);

// Nothing if NCCL can be used, else what is wrong and its cure.
std::optional<std::string> WhyNoNccl();

}  // namespace torch_mydev::distributed
