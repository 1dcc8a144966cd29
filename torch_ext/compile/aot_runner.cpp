// Lets PyTorch's AOTIModelPackageLoader load packages that were compiled for mydev, in Python and in C++.
#include <ATen/DynamicLibrary.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/inductor/aoti_runner/model_container_runner.h>

#include <cstring>

#include "csrc/cuda/driver/foreign_memory.h"
#include "csrc/runtime/allocators.h"
#include "csrc/runtime/device_mapper.h"
#include "csrc/runtime/runtime.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/compile/aot_call.h"
#include "torch_ext/compile/generated_kernel.h"
#include "torch_ext/device/host_capture.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev::aot {
namespace {

using torch::inductor::AOTIModelContainerRunner;

bool IsHostEngine() { return mydev::GetEngine().traits().host_memory; }

void* NewKernel(const char* name, const char* signature, const char* const* messages, size_t count,
                const char* source) {
  std::vector<std::optional<std::string>> texts(count);
  for (size_t i = 0; i < count; ++i) {
    if (messages[i] != nullptr) texts[i] = messages[i];
  }
  return new GeneratedKernel(name, signature, std::move(texts), source);
}

void DeleteKernel(void* kernel) { delete static_cast<GeneratedKernel*>(kernel); }

void LaunchKernel(const void* handle, int device, int64_t blocks, const Word* words) {
  const auto& kernel = *static_cast<const GeneratedKernel*>(handle);
  c10::SmallVector<GeneratedKernel::Operand, GeneratedKernel::kUsualCount> operands(kernel.signature().size());
  for (size_t i = 0; i < operands.size(); ++i) {
    if (kernel.signature()[i] == 'i') {
      operands[i].integer = words[i].integer;
    } else if (kernel.signature()[i] == 'd') {
      operands[i].real = words[i].real;
    } else {
      operands[i].tensor = &TensorOf(words[i].pointer);
    }
  }
  kernel.Launch(device, blocks, operands.data());
}

at::Tensor BytesAt(const void* data, size_t bytes, c10::Device device) {
  const c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, c10::DataPtr(const_cast<void*>(data), device));
  return at::empty({0}, at::TensorOptions(at::kByte).device(device)).set_(storage);
}

// The host engine uses the container's bytes where they lie.
void PlaceConstant(AtenTensorHandle handle, int index) {
  at::Tensor& constant = TensorOf(handle);
  const c10::Device device = bridge::ToAtenDevice(index);
  const c10::Storage& source = constant.storage();
  const at::Tensor bytes = BytesAt(source.data(), source.nbytes(), IsHostEngine() ? device : c10::kCPU).to(device);
  constant = bytes.new_empty({0}, constant.scalar_type())
                 .set_(bytes.storage(), constant.storage_offset(), constant.sizes(), constant.strides());
}

// Meta functions know the strides that CPU and CUDA kernels give, and must guess ours.
void RestrideResult(AtenTensorHandle handle, const int64_t* expected) {
  at::Tensor& tensor = TensorOf(handle);
  if (!tensor.defined()) return;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) < 2 || tensor.stride(dim) == expected[dim]) continue;
    tensor = tensor.new_empty_strided(tensor.sizes(), at::IntArrayRef(expected, tensor.dim())).copy_(tensor);
    return;
  }
}

void CopyBytes(void* target, const void* source, size_t bytes) {
  const int device = IsHostEngine() ? -1 : mydev::cuda::DeviceOfForeignPointer(source).value_or(-1);
  if (device < 0 || Check(mydev::cuda::IsForeignPinned(source)) || mydev::FindPinned(source)) {
    std::memcpy(target, source, bytes);
  } else {
    BytesAt(target, bytes, c10::kCPU).copy_(BytesAt(source, bytes, bridge::ToAtenDevice(device)));
  }
}

constexpr Services kServices = {&CallBoxed,     &NewKernel,      &DeleteKernel, &LaunchKernel,
                                &PlaceConstant, &RestrideResult, &CopyBytes};

class Runner final : public AOTIModelContainerRunner {
 public:
  // The container parses only the names of PyTorch's own devices. The generated model corrects the type.
  Runner(const std::string& library, size_t models, int device, const std::string& folder, bool single_threaded)
      : AOTIModelContainerRunner(library, models, mydev::Cat("cpu:", device), folder, single_threaded),
        device_(device) {}

 protected:
  std::vector<at::Tensor> run_impl(std::vector<AtenTensorHandle>& inputs, void* stream) override {
    const c10::DeviceGuard guard(bridge::ToAtenDevice(device_));
    const mydev::OpNameScope name("AOTIModelPackageLoader.run");
    TORCH_CHECK(stream == nullptr, "A package for mydev runs on the current stream, and takes no stream_handle.");
    DeclineDuringCapture();
    return AOTIModelContainerRunner::run_impl(inputs, stream);
  }

 private:
  int device_;
};

std::unique_ptr<AOTIModelContainerRunner> NewRunner(const std::string& path, size_t models,
                                                    const std::string& device_name, const std::string& folder,
                                                    bool single_threaded) {
  const int device = ResolveDeviceIndex(c10::Device(device_name).index());
  const c10::DeviceGuard guard(bridge::ToAtenDevice(device));
  at::DynamicLibrary library(path.c_str());
  Package& package = *static_cast<Package*>(library.sym(kPackageSymbol));
  TORCH_CHECK(package.version == kInterfaceVersion,
              "This package was compiled with another release of torch_mydev. Compile it again.");
  TORCH_CHECK(package.is_for_host_engine == IsHostEngine(), "This package was compiled for the ",
              package.is_for_host_engine ? "host" : "CUDA",
              " engine, which is not the one that runs. Set MYDEV_ENGINE, or compile it again.");
  package.services = &kServices;
  return std::make_unique<Runner>(path, models, device, folder, single_threaded);
}

const torch::inductor::RegisterAOTIModelRunner registered_runner(mydev::kDeviceType, &NewRunner);

}  // namespace
}  // namespace torch_mydev::aot
