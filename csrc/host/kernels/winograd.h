// 3 x 3 convolution with 16 multiplications for each 2 x 2 tile of the output, in place of 36: Winograd's
// F(2 x 2, 3 x 3). Its constants are 1 and 1/2 and its sums are short, so it rounds as little as the direct form.
#pragma once

#include "csrc/host/kernels/convolution.h"

namespace mydev::host {

bool SuitsWinograd(const Convolution& shape);

// False if a result is not finite. The direct form must then be used: this one can turn an infinity into a NaN.
absl::StatusOr<bool> ConvolveByWinograd(const Processor& processor, const Convolution& shape, const float* input,
                                        const float* weight, const float* bias, float* out);

}  // namespace mydev::host
