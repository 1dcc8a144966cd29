#include "torch_ext/compile/generated_kernel.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "csrc/cuda/driver/device_errors.h"
#include "csrc/runtime/runtime.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {
namespace {

// As in generated.cuh.
constexpr int kBlockThreads = 256;
constexpr size_t kVectorWidth = 4;
constexpr size_t kWidestAccess = 16;

union Slot {
  const void* pointer;
  mydev::device::ErrorSink sink;
};

}  // namespace

GeneratedKernel::GeneratedKernel(std::string name, std::string signature,
                                 std::vector<std::optional<std::string>> messages, const std::string& source)
    : name_(std::move(name)),
      signature_(std::move(signature)),
      messages_(std::move(messages)),
      source_(source),
      aligned_(Check(mydev::cuda::KernelFromSource(source, mydev::Cat("mydev::device::", name_, "<true>")))),
      unaligned_(Check(mydev::cuda::KernelFromSource(source, mydev::Cat("mydev::device::", name_, "<false>")))) {}

void GeneratedKernel::Compile(int index) const { Check(aligned_.ParameterSizes(index)); }

void GeneratedKernel::Launch(int index, int64_t blocks, const Operand* operands) const {
  const mydev::OpNameScope scope(name_);
  const mydev::Stream stream = mydev::CurrentStream(ResolveDeviceIndex(index));
  absl::InlinedVector<Slot, kUsualCount> slots(signature_.size() + messages_.size());
  absl::InlinedVector<mydev::cuda::KernelArgument, kUsualCount> arguments;
  bool aligned = true;
  for (size_t i = 0; i < signature_.size(); ++i) {
    const char kind = signature_[i];
    if (kind == 'i' || kind == 'd') {
      arguments.push_back({&operands[i], sizeof(int64_t)});
      continue;
    }
    const at::Tensor& tensor = *operands[i].tensor;
    // A package's inputs pass no guard.
    const c10::Device expected = kind == 's' ? c10::Device(c10::kCPU) : bridge::ToAtenDevice(stream.device);
    TORCH_CHECK(tensor.device() == expected, name_, "(): Expected all tensors to be on the same device, but one is on ",
                tensor.device(), " where the model was compiled for ", expected, ". Move it with .to().");
    if (kind == 's') {
      arguments.push_back({tensor.const_data_ptr(), tensor.itemsize()});
      continue;
    }
    slots[i].pointer = tensor.mutable_data_ptr();
    const size_t access = std::min(kWidestAccess, kVectorWidth * tensor.itemsize());
    if (kind == 'v' && reinterpret_cast<uintptr_t>(slots[i].pointer) % access != 0) aligned = false;
    arguments.push_back({&slots[i], sizeof(void*)});
  }
  for (const std::optional<std::string>& message : messages_) {
    Slot& slot = slots[arguments.size()];
    slot.sink = Check(message ? mydev::cuda::GetErrorSink(stream, absl::StatusCode::kFailedPrecondition, *message)
                              : mydev::cuda::GetIndexErrorSink(stream));
    arguments.push_back({&slot, sizeof(slot.sink)});
  }
  const mydev::cuda::Kernel& kernel = aligned ? aligned_ : unaligned_;
  const absl::Status status = kernel.LaunchWith(stream, {.grid = {blocks}, .block = {kBlockThreads}}, arguments);
  // The user has not seen the source that NVRTC's log is about.
  if (absl::IsInvalidArgument(status)) Throw(MYDEV_ERROR(kInvalidArgument, status.message(), "\nSource:", source_));
  Check(status);
}

}  // namespace torch_mydev
