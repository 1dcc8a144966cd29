#pragma once

#include <optional>

#include "csrc/core/status.h"
#include "csrc/core/tensor.h"
#include "csrc/cuda/index/embedding_params.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

// All but `table` and `out` are contiguous, and all that count or index have one dtype.
struct EmbeddingBagArguments {
  Tensor table;
  Tensor indices;
  Tensor offsets;  // Where each bag starts. One more, if it is there, is where the last ends.
  std::optional<Tensor> scales;
  device::BagMode mode;
  int64_t padding_row;
  Tensor out;
  Tensor sizes;
  Tensor argmax;
};

absl::Status EmbeddingBag(const EmbeddingBagArguments& arguments, Stream stream);

// out[i] is the last position of the contiguous, ascending `offsets` whose value is at most i.
absl::Status FindBags(const Tensor& out, const Tensor& offsets, Stream stream);

}  // namespace mydev::cuda
