// ATen's dispatch stubs, which its device-independent kernels call and we fill in.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/native/Activation.h>
#include <ATen/native/BinaryOps.h>
#include <ATen/native/DispatchStub.h>
#include <ATen/native/IndexKernel.h>
#include <ATen/native/PointwiseOps.h>
#include <ATen/native/RNN.h>
#include <ATen/native/RangeFactories.h>
#include <ATen/native/TensorCompare.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/native/UnaryOps.h>
#include <ATen/native/transformers/attention.h>

namespace at::native {
// libtorch exports this stub, but does not ship its header.
DECLARE_DISPATCH(Tensor (*)(const Tensor&, IntArrayRef), flatten_indices_stub)
}  // namespace at::native
