// Comes first in the C++ that AOTInductor generates for mydev. See python/torch_mydev/compile/aot.py.
#pragma once

#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <initializer_list>
#include <mutex>
#include <shared_mutex>

#include "torch_ext/compile/aot_interface.h"

extern "C" __attribute__((visibility("protected"))) torch_mydev::aot::Package torch_mydev_package;

namespace torch_mydev::aot {
namespace {

inline const Services& Plugin() { return *torch_mydev_package.services; }

inline AOTITorchError CallOp(const char* name, const char* overload, std::initializer_list<Word> words) {
  Plugin().call_op(name, overload, words.begin(), words.size());
  return AOTI_TORCH_SUCCESS;
}

inline void Restride(AtenTensorHandle tensor, std::initializer_list<int64_t> strides) {
  Plugin().restride(tensor, strides.begin());
}

class CudaKernel {
 public:
  CudaKernel(const char* name, const char* signature, std::initializer_list<const char*> messages, const char* source)
      : kernel_(Plugin().new_kernel(name, signature, messages.begin(), messages.size(), source)) {}
  CudaKernel(const CudaKernel&) = delete;
  CudaKernel& operator=(const CudaKernel&) = delete;
  ~CudaKernel() { Plugin().delete_kernel(kernel_); }

  void Launch(int device, int64_t blocks, std::initializer_list<Word> operands) const {
    Plugin().launch(kernel_, device, blocks, operands.begin());
  }

 private:
  void* kernel_;
};

// PyTorch's container has no hook for a device's memory. So it keeps the constants' bytes as it does for the CPU, and
// the tensors that it makes of them are moved.
template <auto kFromBlob, class... Rest>
AOTITorchError ConstantFromBlob(void* data, int64_t rank, const int64_t* sizes, const int64_t* strides, int64_t offset,
                                int32_t dtype, int32_t device_type, int32_t device, AtenTensorHandle* result,
                                Rest... rest) {
  const AOTITorchError error =
      kFromBlob(data, rank, sizes, strides, offset, dtype, aoti_torch_device_type_cpu(), 0, result, rest...);
  if (error == AOTI_TORCH_SUCCESS && device_type != aoti_torch_device_type_cpu())
    Plugin().place_constant(*result, device);
  return error;
}

}  // namespace
}  // namespace torch_mydev::aot

#define aoti_torch_create_tensor_from_blob ::torch_mydev::aot::ConstantFromBlob<aoti_torch_create_tensor_from_blob>
#define aoti_torch_create_tensor_from_blob_v2 \
  ::torch_mydev::aot::ConstantFromBlob<aoti_torch_create_tensor_from_blob_v2>
#include <torch/csrc/inductor/aoti_include/cpu.h>
// New weights come from the device.
#define memcpy ::torch_mydev::aot::Plugin().copy_bytes
#include <torch/csrc/inductor/aoti_runtime/model_container.h>
#undef memcpy
#undef aoti_torch_create_tensor_from_blob
#undef aoti_torch_create_tensor_from_blob_v2
