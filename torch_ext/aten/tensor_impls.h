// ATen's helpers that make, resize and take apart dense, sparse and nested tensors.
#pragma once

#include <ATen/native/Resize.h>
#include <ATen/native/SparseTensorUtils.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/native/nested/NestedTensorUtils.h>
