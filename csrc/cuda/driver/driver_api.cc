#include "csrc/cuda/driver/driver_api.h"

#include "csrc/core/text.h"

namespace mydev::cuda {

std::string DriverApi::Describe(CUresult result) const {
  const std::string details = LastErrorDetails != nullptr ? LastErrorDetails() : "";
  const char* name = nullptr;
  const char* text = nullptr;
  GetErrorName(result, &name);
  GetErrorString(result, &text);
  return Cat(name != nullptr ? name : "CUDA error", " (", static_cast<int>(result), "), ",
             text != nullptr ? text : "unknown to the driver", details.empty() ? "" : ": ", details);
}

}  // namespace mydev::cuda
