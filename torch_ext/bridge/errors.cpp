#include "torch_ext/bridge/errors.h"

#include <cstdlib>
#include <string>

#include "csrc/runtime/runtime.h"

namespace torch_mydev {

void Throw(const absl::Status& error) {
  std::string message(error.message());
  // An error that a kernel flagged earlier names its own op already.
  const bool names_op = message.find("(): ") < message.find(' ');
  if (const std::string_view op = mydev::CurrentOpName(); !op.empty() && !names_op) {
    message = mydev::Cat(op, "(): ", message);
  }
  if (const char* show = std::getenv("TORCH_SHOW_CPP_STACKTRACES"); show && *show == '1') {
    message += "\nBackend trace:\n" + mydev::SourceTrace(error);
  }
  switch (error.code()) {
    case absl::StatusCode::kOutOfRange:
      C10_THROW_ERROR(IndexError, message);
    case absl::StatusCode::kResourceExhausted:
      C10_THROW_ERROR(OutOfMemoryError, message);
    case absl::StatusCode::kUnimplemented:
      throw Unsupported({__func__, __FILE__, __LINE__}, message);
    default:
      C10_THROW_ERROR(Error, message);
  }
}

}  // namespace torch_mydev
