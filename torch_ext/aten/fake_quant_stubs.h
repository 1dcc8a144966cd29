// The dispatch stubs of ATen's fake quantisation.
#pragma once

#include <ATen/native/quantized/FakeQuantAffine.h>
