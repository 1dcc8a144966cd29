#include "torch_ext/bridge/transfer.h"

#include "torch_ext/bridge/tensors.h"

namespace torch_mydev::bridge {
namespace {

at::Tensor OneToCpu(const at::Tensor& tensor) { return IsMydevTensor(tensor) ? tensor.cpu() : tensor; }

}  // namespace

std::vector<at::Tensor> ToCpu(at::TensorList tensors) {
  std::vector<at::Tensor> results;
  results.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) results.push_back(OneToCpu(tensor));
  return results;
}

std::vector<std::optional<at::Tensor>> ToCpu(at::ArrayRef<std::optional<at::Tensor>> tensors) {
  std::vector<std::optional<at::Tensor>> results;
  results.reserve(tensors.size());
  for (const std::optional<at::Tensor>& tensor : tensors) results.push_back(tensor ? OneToCpu(*tensor) : tensor);
  return results;
}

absl::Status UpdateTensors(at::TensorList destinations, at::TensorList sources, absl::Span<const size_t> indices) {
  for (const size_t i : indices) {
    MYDEV_REQUIRE(i < destinations.size() && i < sources.size(), kOutOfRange, "index ", i, " is out of range for ",
                  destinations.size(), " destinations and ", sources.size(), " sources.");
    MYDEV_REQUIRE(destinations[i].defined() && sources[i].defined(), kInvalidArgument, "a tensor at index ", i,
                  " is undefined. Leave that index out.");
  }
  for (const size_t i : indices) {
    const at::Tensor& destination = destinations[i];
    const at::Tensor& source = sources[i];
    if (destination.layout() != at::kStrided) {
      // Only a sparse tensor without elements may take any shape.
      destination.zero_().resize_as_sparse_(source);
    } else if (!destination.is_nested() && destination.sizes() != source.sizes()) {
      destination.resize_(source.sizes());
      if (source.is_non_overlapping_and_dense()) destination.as_strided_(source.sizes(), source.strides());
    }
    destination.copy_(source);
  }
  return absl::OkStatus();
}

}  // namespace torch_mydev::bridge
