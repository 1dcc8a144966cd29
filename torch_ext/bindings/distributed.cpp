#include <pybind11/chrono.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "torch_ext/bindings/bindings.h"
#include "torch_ext/distributed/process_group.h"

namespace torch_mydev {

void BindDistributed(pybind11::module_& module) {
  module.def("why_no_nccl", distributed::WhyNoNccl);
  module.def("new_process_group", distributed::NewProcessGroup);
}

}  // namespace torch_mydev
