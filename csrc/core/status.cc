#include "csrc/core/status.h"

#include "absl/strings/cord.h"

namespace mydev {
namespace {

constexpr char kTraceKey[] = "mydev/trace";

absl::Status Build(absl::StatusCode code, std::string_view message, const std::string& trace,
                   const std::source_location& where) {
  absl::Status error(code, internal::Piece(message));
  error.SetPayload(kTraceKey, absl::Cord(Cat(trace, where.file_name(), ":", where.line(), "\n")));
  return error;
}

}  // namespace

absl::Status MakeError(absl::StatusCode code, std::string_view message, std::source_location where) {
  return Build(code, message, "", where);
}

absl::Status WithContext(const absl::Status& error, std::string_view context, std::source_location where) {
  if (error.ok()) return error;
  return Build(error.code(), Cat(context, context.empty() ? "" : ": ", error.message()), SourceTrace(error), where);
}

std::string SourceTrace(const absl::Status& error) {
  return std::string(error.GetPayload(kTraceKey).value_or(absl::Cord()));
}

}  // namespace mydev
