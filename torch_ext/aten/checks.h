// ATen's checks of arguments and its arithmetic on shapes, which give our kernels PyTorch's own errors.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/native/AdaptivePooling.h>
#include <ATen/native/BucketizationUtils.h>
#include <ATen/native/FractionalMaxPooling.h>
#include <ATen/native/GridSamplerUtils.h>
#include <ATen/native/LossMulti.h>
#include <ATen/native/PixelShuffle.h>
#include <ATen/native/Pool.h>
#include <ATen/native/RangeUtils.h>
#include <ATen/native/ReduceOpsUtils.h>
#include <ATen/native/ReductionType.h>
#include <ATen/native/TensorAdvancedIndexingUtils.h>
#include <ATen/native/cpu/mixed_data_type.h>
#include <ATen/native/im2col_shape_check.h>
#include <ATen/native/layer_norm.h>
