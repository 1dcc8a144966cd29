#include "csrc/cuda/quant/optimizer_8bit.h"

#include "csrc/cuda/kernel.h"
#include "csrc/cuda/pointwise/copy.h"

namespace mydev::cuda {

absl::Status Step8Bit(const Tensor& parameter, const Tensor& gradient, absl::Span<const StateTensors> states,
                      const device::UpdateOptions& options, Stream stream) {
  device::Step8BitParams params = {.options = options, .elements = parameter.numel()};
  for (const auto& [codes, scales, codebook] : states) {
    params.states[params.state_count++] = {static_cast<uint8_t*>(codes.data()), static_cast<float*>(scales.data()),
                                           static_cast<const float*>(codebook.data())};
  }
  MYDEV_ASSIGN_OR_RETURN(const Tensor values, Contiguous(parameter, stream));
  MYDEV_ASSIGN_OR_RETURN(const Tensor grads, Contiguous(gradient, parameter.dtype(), stream));
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, GetKernel("optimizer_8bit.cuh", "step_8bit", parameter.dtype()));
  MYDEV_RETURN_IF_ERROR(kernel.Launch(stream, {{CeilDiv(params.elements, device::kStateBlock)}, {device::kStateBlock}},
                                      params, values.data(), grads.data()));
  return values.data() == parameter.data() ? absl::OkStatus() : Copy(parameter, values, stream);
}

}  // namespace mydev::cuda
