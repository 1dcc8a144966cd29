// The topics of the torch_mydev._C module, one file each.
#pragma once

#include <pybind11/pybind11.h>

namespace torch_mydev {

void BindCompile(pybind11::module_& module);
void BindDevices(pybind11::module_& module);
void BindDistributed(pybind11::module_& module);
void BindGraphs(pybind11::module_& module);
void BindHostCompile(pybind11::module_& module);
void BindInterop(pybind11::module_& module);
void BindKernels(pybind11::module_& module);
void BindMemory(pybind11::module_& module);
void BindRandom(pybind11::module_& module);
void BindRedirect(pybind11::module_& module);
void BindStreams(pybind11::module_& module);

}  // namespace torch_mydev
