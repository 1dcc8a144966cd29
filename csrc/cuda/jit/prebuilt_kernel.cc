#include "csrc/cuda/jit/prebuilt_kernel.h"

#include <array>

#include "csrc/cuda/jit/source_text.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

constexpr size_t kMaxTensorMapRank = 5;

// Drivers up to CUDA 13.1 set a bit with which copies from a small tensor can fault. CUTLASS and Triton clear it too.
absl::Status MendSmallTensorMap(const TiledTensor& tensor, CUtensorMap& map) {
  constexpr int kLastFaultyDriver = 13010;
  constexpr uint64_t kSmallBytes = uint64_t{128} << 10;
  int version = 0;
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(kNoDevice, DriverGetVersion, &version));
  uint64_t span = 1;
  for (size_t i = 0; i < tensor.sizes.size(); ++i) span += (tensor.sizes[i] - 1) * tensor.byte_strides[i];
  if (version <= kLastFaultyDriver && span < kSmallBytes) map.opaque[1] &= ~(uint64_t{1} << 21);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PrebuiltKernel> PrebuiltKernel::Load(int device, const std::string& name, std::string_view ptx,
                                                    std::string_view cubin) {
  Binary binary = {.symbol = name, .image = std::string(GetLibraries().driver_wants_ptx ? ptx : cubin)};
  MYDEV_ASSIGN_OR_RETURN(binary.parameter_sizes, PtxParameterSizes(ptx, name));
  auto state = std::make_shared<Kernel::State>(GetEngine().properties(device).architecture(), std::move(binary));
  MYDEV_ASSIGN_OR_RETURN(const LoadedKernel* loaded, state->LoadFor(DefaultStream(device)));
  return PrebuiltKernel(device, std::move(state), loaded);
}

absl::StatusOr<int> PrebuiltKernel::LocalBytes() const {
  int bytes = 0;
  MYDEV_RETURN_IF_ERROR(
      MYDEV_DRIVER_CALL(device_, FuncGetAttribute, &bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, loaded_->function));
  return bytes;
}

absl::StatusOr<std::string> EncodeTensorMap(int device, const TiledTensor& tensor) {
  const size_t rank = tensor.box.size();
  MYDEV_REQUIRE(
      rank >= 1 && rank <= kMaxTensorMapRank && tensor.sizes.size() == rank && tensor.byte_strides.size() == rank,
      kInvalidArgument, "A tensor descriptor needs as many sizes and strides as its block has dimensions, ",
      "which must be 1 to ", kMaxTensorMapRank, ".");
  // The driver lists dimensions from the innermost, and has no stride for that one.
  std::array<cuuint64_t, kMaxTensorMapRank> sizes = {}, strides = {};
  std::array<cuuint32_t, kMaxTensorMapRank> box = {}, steps = {};
  for (size_t i = 0; i < rank; ++i) {
    sizes[i] = tensor.sizes[rank - 1 - i];
    box[i] = tensor.box[rank - 1 - i];
    steps[i] = 1;
    if (i > 0) strides[i - 1] = tensor.byte_strides[rank - 1 - i];
  }
  CUtensorMap map = {};
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(
      device, TensorMapEncodeTiled, &map, static_cast<CUtensorMapDataType>(tensor.data_type), rank,
      reinterpret_cast<void*>(tensor.address), sizes.data(), strides.data(), box.data(), steps.data(),
      CU_TENSOR_MAP_INTERLEAVE_NONE, static_cast<CUtensorMapSwizzle>(tensor.swizzle),
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
      tensor.pads_with_nan ? CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA : CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  MYDEV_RETURN_IF_ERROR(MendSmallTensorMap(tensor, map));
  return std::string(reinterpret_cast<const char*>(&map), sizeof(map));
}

absl::Status SetPrintfBufferBytes(int device, size_t bytes) {
  size_t present = 0;
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(device, CtxGetLimit, &present, CU_LIMIT_PRINTF_FIFO_SIZE));
  // Once a kernel has printed, the driver refuses even the same size.
  return present == bytes ? absl::OkStatus() : MYDEV_DRIVER_CALL(device, CtxSetLimit, CU_LIMIT_PRINTF_FIFO_SIZE, bytes);
}

absl::StatusOr<int> DeviceAttribute(int device, int attribute) {
  CUdevice handle = 0;
  int value = 0;
  MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(kNoDevice, DeviceGet, &handle, device));
  MYDEV_RETURN_IF_ERROR(
      MYDEV_DRIVER_CALL(kNoDevice, DeviceGetAttribute, &value, static_cast<CUdevice_attribute>(attribute), handle));
  return value;
}

}  // namespace mydev::cuda
