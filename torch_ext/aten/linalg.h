// The dispatch stubs under ATen's linear algebra, and its checks of matrices.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/native/BatchLinearAlgebra.h>
#include <ATen/native/LinearAlgebraUtils.h>
