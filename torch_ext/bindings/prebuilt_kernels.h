#pragma once

#include <pybind11/pybind11.h>

namespace torch_mydev {

// What Triton's driver needs. Its caller has made sure that the engine is the CUDA one.
void BindPrebuiltKernels(pybind11::module_& module);

}  // namespace torch_mydev
