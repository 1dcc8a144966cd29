#include "torch_ext/bindings/prebuilt_kernels.h"

#include <c10/util/SmallVector.h>
#include <pybind11/stl.h>

#include <array>
#include <string>
#include <tuple>
#include <vector>

#include "csrc/cuda/jit/prebuilt_kernel.h"
#include "csrc/runtime/stream_pool.h"
#include "torch_ext/bridge/errors.h"
#include "torch_ext/device/streams.h"

namespace torch_mydev {
namespace {

namespace py = pybind11;
using mydev::cuda::PrebuiltKernel;

PrebuiltKernel LoadPrebuilt(int index, const std::string& name, const std::string& ptx, const std::string& cubin) {
  const int device = ResolveDeviceIndex(index);
  const py::gil_scoped_release release;
  return Check(PrebuiltKernel::Load(device, name, ptx, cubin));
}

// An argument is the bytes of its parameter, or an integer, of which the parameter takes the low bytes.
void LaunchPrebuilt(const PrebuiltKernel& kernel, uintptr_t stream_handle, const std::array<int64_t, 3>& grid,
                    int64_t threads, int64_t shared_bytes, const std::tuple<int, bool, bool>& attributes,
                    const py::tuple& values) {
  const std::vector<size_t>& sizes = kernel.loaded().binary->parameter_sizes;
  TORCH_CHECK_TYPE(values.size() == sizes.size(), kernel.name(), "() has ", sizes.size(), " parameters, but got ",
                   values.size(), " arguments.");
  c10::SmallVector<uint64_t, 32> integers(sizes.size());
  c10::SmallVector<mydev::cuda::KernelArgument, 32> arguments;
  for (size_t i = 0; i < sizes.size(); ++i) {
    PyObject* value = PyTuple_GET_ITEM(values.ptr(), i);
    if (PyBytes_Check(value)) {
      arguments.push_back({PyBytes_AS_STRING(value), static_cast<size_t>(PyBytes_GET_SIZE(value))});
      continue;
    }
    integers[i] = PyLong_AsUnsignedLongLongMask(value);
    if (PyErr_Occurred() != nullptr) throw py::error_already_set();
    arguments.push_back({&integers[i], std::min(sizes[i], sizeof(uint64_t))});
  }
  const mydev::Stream stream = Check(mydev::StreamFromNative(kernel.device(), reinterpret_cast<void*>(stream_handle)));
  const auto& [cluster_blocks, is_cooperative, overlaps_previous] = attributes;
  const py::gil_scoped_release release;
  Check(kernel.Launch(stream, {{grid[0], grid[1], grid[2]}, {threads}, shared_bytes},
                      {cluster_blocks, is_cooperative, overlaps_previous}, {arguments.data(), arguments.size()}));
}

py::bytes EncodeTensorMap(int index, uintptr_t address, std::vector<uint64_t> sizes, std::vector<uint64_t> byte_strides,
                          std::vector<uint32_t> box, int data_type, int swizzle, bool pads_with_nan) {
  return Check(mydev::cuda::EncodeTensorMap(
      ResolveDeviceIndex(index),
      {address, std::move(sizes), std::move(byte_strides), std::move(box), data_type, swizzle, pads_with_nan}));
}

}  // namespace

void BindPrebuiltKernels(py::module_& module) {
  py::class_<PrebuiltKernel>(module, "PrebuiltKernel")
      .def(py::init(&LoadPrebuilt))
      .def_property_readonly("device", &PrebuiltKernel::device)
      .def_property_readonly("registers", [](const PrebuiltKernel& kernel) { return kernel.loaded().registers; })
      .def_property_readonly("max_threads", [](const PrebuiltKernel& kernel) { return kernel.loaded().max_threads; })
      .def_property_readonly("local_bytes", [](const PrebuiltKernel& kernel) { return Check(kernel.LocalBytes()); })
      .def("launch", LaunchPrebuilt);
  module.def("encode_tensor_map", EncodeTensorMap);
  module.def("set_printf_buffer_bytes", [](int index, size_t bytes) {
    Check(mydev::cuda::SetPrintfBufferBytes(ResolveDeviceIndex(index), bytes));
  });
  module.def("device_attribute", [](int index, int attribute) {
    return Check(mydev::cuda::DeviceAttribute(ResolveDeviceIndex(index), attribute));
  });
}

}  // namespace torch_mydev
