#include "torch_ext/bindings/bindings.h"

PYBIND11_MODULE(_C, module) {
  torch_mydev::BindCompile(module);
  torch_mydev::BindDevices(module);
  torch_mydev::BindDistributed(module);
  torch_mydev::BindGraphs(module);
  torch_mydev::BindHostCompile(module);
  torch_mydev::BindInterop(module);
  torch_mydev::BindKernels(module);
  torch_mydev::BindMemory(module);
  torch_mydev::BindRandom(module);
  torch_mydev::BindRedirect(module);
  torch_mydev::BindStreams(module);
}
