#pragma once

#include <memory>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "torch_ext/distributed/work.h"

namespace torch_mydev::distributed {

// Gives Gloo CPU tensors as they are, the host engine's as aliases, and the CUDA engine's as pinned copies.
std::unique_ptr<Transport> NewGlooTransport(c10::intrusive_ptr<c10d::Backend> gloo);

// The ranks meet in `store` when they first need a communicator.
std::unique_ptr<Transport> NewNcclTransport(c10::intrusive_ptr<c10d::Store> store, int rank, int size);

}  // namespace torch_mydev::distributed
