// Loads a TorchScript module onto mydev, and passes its result through an op of this program's own.
#include <torch/csrc/jit/serialization/import.h>
#include <torch/library.h>
#include <torch_mydev/mydev.h>

#include <iostream>

#include "csrc/cuda/kernel.h"
#include "csrc/runtime/runtime.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/bridge/tensors.h"

namespace {

using torch_mydev::Check;
using torch_mydev::bridge::GetInputTensor;

constexpr int64_t kThreads = 256;
constexpr char kSource[] = R"(
__global__ void cube(float* x, long long count) {
  const long long i = blockIdx.x * static_cast<long long>(blockDim.x) + threadIdx.x;
  if (i < count) x[i] *= x[i] * x[i];
})";

at::Tensor Cube(const at::Tensor& self) {
  at::Tensor result = self.to(at::kFloat).clone(at::MemoryFormat::Contiguous);
  const mydev::Tensor x = Check(GetInputTensor(result, "self"));
  if (mydev::GetEngine().traits().host_memory) {
    for (float& value : absl::Span(static_cast<float*>(x.data()), x.numel())) value *= value * value;
  } else {
    const mydev::cuda::Kernel kernel = Check(mydev::cuda::KernelFromSource(kSource, "cube"));
    const mydev::cuda::LaunchShape shape{.grid = {(x.numel() + kThreads - 1) / kThreads}, .block = {kThreads}};
    Check(kernel.Launch(mydev::CurrentStream(x.device()), shape, x.data(), x.numel()));
  }
  return result;
}

}  // namespace

TORCH_LIBRARY(example, library) {
  library.def("cube(Tensor self) -> Tensor");
  library.impl("cube", c10::DispatchKey::PrivateUse1, &Cube);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: own_op MODULE, a TorchScript file whose forward() takes no arguments\n";
    return 2;
  }
  torch_mydev::Init();
  torch::jit::Module module = torch::jit::load(argv[1], c10::Device("mydev:0"));
  const auto cube = c10::Dispatcher::singleton().findSchemaOrThrow("example::cube", "").typed<decltype(Cube)>();
  const at::Tensor result = cube.call(module.forward({}).toTensor());
  std::cout << result.device() << " " << result.sum().item<float>() << "\n";
}
