// Kernels that another compiler, such as Triton's, has built, and what only they ask of the driver.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "csrc/cuda/jit/kernel_state.h"

namespace mydev::cuda {

// Loaded on one device.
class PrebuiltKernel {
 public:
  // `ptx` and `cubin` are the same code. The driver gets the one that it takes.
  static absl::StatusOr<PrebuiltKernel> Load(int device, const std::string& name, std::string_view ptx,
                                             std::string_view cubin);

  int device() const { return device_; }
  const std::string& name() const { return state_->name(); }
  const LoadedKernel& loaded() const { return *loaded_; }
  absl::StatusOr<int> LocalBytes() const;

  absl::Status Launch(Stream stream, const LaunchShape& shape, const LaunchAttributes& attributes,
                      absl::Span<const KernelArgument> arguments) const {
    return LaunchState(*state_, stream, shape, attributes, arguments);
  }

 private:
  PrebuiltKernel(int device, std::shared_ptr<Kernel::State> state, const LoadedKernel* loaded)
      : device_(device), state_(std::move(state)), loaded_(loaded) {}

  int device_;
  std::shared_ptr<Kernel::State> state_;
  const LoadedKernel* loaded_;
};

// A tensor and the box of it that one tensor copy moves. Dimensions are listed from the outermost, as PyTorch's are.
struct TiledTensor {
  uintptr_t address = 0;
  std::vector<uint64_t> sizes;
  std::vector<uint64_t> byte_strides;
  std::vector<uint32_t> box;
  int data_type = 0;  // A CUtensorMapDataType.
  int swizzle = 0;    // A CUtensorMapSwizzle.
  bool pads_with_nan = false;
};

// The bytes of a CUtensorMap.
absl::StatusOr<std::string> EncodeTensorMap(int device, const TiledTensor& tensor);

// How much the device's kernels can print between two waits.
absl::Status SetPrintfBufferBytes(int device, size_t bytes);

// The value of a CUdevice_attribute.
absl::StatusOr<int> DeviceAttribute(int device, int attribute);

}  // namespace mydev::cuda
