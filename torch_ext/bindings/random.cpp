#include <torch/csrc/Generator.h>

#include "torch_ext/bindings/bindings.h"
#include "torch_ext/device/generator.h"
#include "torch_ext/device/philox_generator.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {

void BindRandom(pybind11::module_& module) {
  module.def("seed_all_devices", SeedAllDevices);
  module.def("default_generator", [](int index) {
    const at::Generator& generator = DefaultGenerator(PeekDeviceIndex(index));
    return pybind11::reinterpret_steal<pybind11::object>(THPGenerator_Wrap(generator));
  });
}

}  // namespace torch_mydev
