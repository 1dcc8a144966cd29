#include "csrc/cuda/kernel.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "csrc/core/tensor.h"
#include "csrc/cuda/jit/kernel_parameters.h"
#include "csrc/cuda/jit/kernel_state.h"
#include "csrc/runtime/activity.h"
#include "csrc/runtime/runtime.h"
#include "csrc/runtime/threads.h"

namespace mydev::cuda {
namespace {

constexpr Dim3 kMaxGrid = {0x7fffffff, 65535, 65535};
constexpr Dim3 kMaxBlock = {1024, 1024, 64};

std::string Text(const Dim3& dims) { return Cat("(", dims.x, ", ", dims.y, ", ", dims.z, ")"); }

bool IsWithin(const Dim3& dims, int64_t least, const Dim3& most) {
  return dims.x >= least && dims.y >= least && dims.z >= least && dims.x <= most.x && dims.y <= most.y &&
         dims.z <= most.z;
}

absl::Status CheckShape(const LaunchShape& shape, const LoadedKernel& kernel) {
  const auto& [grid, block, shared_bytes] = shape;
  MYDEV_REQUIRE(IsWithin(grid, 0, kMaxGrid), kInvalidArgument, "the grid is ", Text(grid),
                ", but must be between (0, 0, 0) and ", Text(kMaxGrid));
  MYDEV_REQUIRE(IsWithin(block, 1, kMaxBlock) && block.x * block.y * block.z <= kernel.max_threads, kInvalidArgument,
                "the block is ", Text(block), ", but must be between (1, 1, 1) and ", Text(kMaxBlock),
                ", with at most ", kernel.max_threads, " threads in all");
  MYDEV_REQUIRE(shared_bytes >= 0 && shared_bytes <= kernel.max_dynamic_shared_bytes, kInvalidArgument, shared_bytes,
                " bytes of dynamic shared memory were asked for, but this device allows 0 to ",
                kernel.max_dynamic_shared_bytes);
  return absl::OkStatus();
}

absl::Status SubmitWithAttributes(CUfunction function, Stream stream, const LaunchShape& shape,
                                  const LaunchAttributes& wanted, void** arguments) {
  constexpr int kMaxPortableCluster = 8;
  absl::InlinedVector<CUlaunchAttribute, 4> attributes;
  const auto add = [&](CUlaunchAttributeID id) -> CUlaunchAttributeValue& {
    attributes.emplace_back().id = id;
    return attributes.back().value;
  };
  if (wanted.is_cooperative) add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
  if (wanted.overlaps_previous) {
    add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
  }
  if (wanted.cluster_blocks != 1) {
    add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {static_cast<unsigned>(wanted.cluster_blocks), 1, 1};
  }
  if (wanted.cluster_blocks > kMaxPortableCluster) {
    MYDEV_RETURN_IF_ERROR(MYDEV_DRIVER_CALL(stream.device, FuncSetAttribute, function,
                                            CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
  }
  CUlaunchConfig config = {};
  config.gridDimX = shape.grid.x;
  config.gridDimY = shape.grid.y;
  config.gridDimZ = shape.grid.z;
  config.blockDimX = shape.block.x;
  config.blockDimY = shape.block.y;
  config.blockDimZ = shape.block.z;
  config.sharedMemBytes = shape.shared_bytes;
  config.hStream = NativeStream(stream);
  config.attrs = attributes.data();
  config.numAttrs = attributes.size();
  return MYDEV_DRIVER_CALL(stream.device, LaunchKernelEx, &config, function, arguments, nullptr);
}

absl::Status Submit(const LoadedKernel& kernel, Stream stream, const LaunchShape& shape,
                    const LaunchAttributes& attributes, absl::Span<const KernelArgument> arguments) {
  const std::vector<size_t>& sizes = kernel.binary->parameter_sizes;
  MYDEV_REQUIRE(arguments.size() == sizes.size(), kInvalidArgument, "it takes ", sizes.size(), " arguments, but got ",
                arguments.size());
  absl::InlinedVector<void*, 32> pointers;
  for (size_t i = 0; i < sizes.size(); ++i) {
    MYDEV_REQUIRE(arguments[i].size == sizes[i], kInvalidArgument, "parameter ", i, " has ", sizes[i],
                  " bytes, but its argument has ", arguments[i].size);
    pointers.push_back(const_cast<void*>(arguments[i].data));
  }
  MYDEV_RETURN_IF_ERROR(CheckShape(shape, kernel));
  if (attributes != LaunchAttributes()) {
    return SubmitWithAttributes(kernel.function, stream, shape, attributes, pointers.data());
  }
  return MYDEV_DRIVER_CALL(stream.device, LaunchKernel, kernel.function, shape.grid.x, shape.grid.y, shape.grid.z,
                           shape.block.x, shape.block.y, shape.block.z, shape.shared_bytes, NativeStream(stream),
                           pointers.data(), nullptr);
}

}  // namespace

absl::Status LaunchState(Kernel::State& state, Stream stream, const LaunchShape& shape,
                         const LaunchAttributes& attributes, absl::Span<const KernelArgument> arguments) {
  if (shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0) return absl::OkStatus();
  // Autograd's threads may go on to queue work for this one.
  RegisterThread();
  MYDEV_ASSIGN_OR_RETURN(const LoadedKernel* kernel, state.LoadFor(stream));
  const ActivityScope activity(ActivityKind::kKernel, state.name(), stream);
  MYDEV_RETURN_IF_ERROR(Submit(*kernel, stream, shape, attributes, arguments), "launching the kernel '", state.name(),
                        "'");
  return absl::OkStatus();
}

absl::Status Kernel::LaunchWith(Stream stream, const LaunchShape& shape,
                                absl::Span<const KernelArgument> arguments) const {
  return LaunchState(*state_, stream, shape, {}, arguments);
}

absl::StatusOr<int64_t> Kernel::ResidentBlocks(Stream stream, int64_t block_threads) const {
  // The same on every card from sm_75 on. A warp's registers come in units of eight for each thread.
  constexpr int64_t kRegistersPerMultiprocessor = 65536;
  MYDEV_ASSIGN_OR_RETURN(const LoadedKernel* kernel, state_->LoadFor(stream));
  const DeviceProperties& card = GetEngine().properties(stream.device);
  const int64_t threads = std::min<int64_t>(card.max_threads_per_multiprocessor,
                                            kRegistersPerMultiprocessor / RoundUp(std::max(kernel->registers, 1), 8));
  return card.multiprocessors * (threads / block_threads);
}

absl::StatusOr<std::vector<size_t>> Kernel::ParameterSizes(int device) const {
  MYDEV_ASSIGN_OR_RETURN(const Binary* binary, state_->CompileFor(device));
  return binary->parameter_sizes;
}

absl::StatusOr<std::vector<KernelParameter>> Kernel::Parameters(int device) const {
  MYDEV_ASSIGN_OR_RETURN(const Binary* binary, state_->CompileFor(device));
  return ReadSignature(binary->probe_symbol, binary->parameter_sizes);
}

}  // namespace mydev::cuda
