// Errors in the backend are values. Each records where it arose and where it passed through.
//
// The code decides what a PyTorch user sees: kOutOfRange is an IndexError, kResourceExhausted an OutOfMemoryError,
// kUnimplemented sends the op to the CPU fallback, and the rest are RuntimeErrors.
#pragma once

#include <source_location>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "csrc/core/text.h"

namespace mydev {

absl::Status MakeError(absl::StatusCode code, std::string_view message,
                       std::source_location where = std::source_location::current());

// Adds `where` to the trace of an error and, unless it is empty, puts `context` before its message.
absl::Status WithContext(const absl::Status& error, std::string_view context,
                         std::source_location where = std::source_location::current());

// One "file:line" a line, the origin first.
std::string SourceTrace(const absl::Status& error);

}  // namespace mydev

#define MYDEV_ERROR(code, ...) ::mydev::MakeError(::absl::StatusCode::code, ::mydev::Cat(__VA_ARGS__))

#define MYDEV_REQUIRE(condition, code, ...)  \
  do {                                       \
    if (!(condition)) [[unlikely]]           \
      return MYDEV_ERROR(code, __VA_ARGS__); \
  } while (false)

// In both macros, further arguments are context for the message, evaluated only on failure.
#define MYDEV_RETURN_IF_ERROR(expression, ...)                                             \
  do {                                                                                     \
    if (const ::absl::Status mydev_status = (expression); !mydev_status.ok()) [[unlikely]] \
      return ::mydev::WithContext(mydev_status, ::mydev::Cat(__VA_ARGS__));                \
  } while (false)

#define MYDEV_ASSIGN_OR_RETURN(target, expression, ...) \
  MYDEV_INTERNAL_ASSIGN(MYDEV_INTERNAL_JOIN(mydev_result_, __COUNTER__), target, expression, __VA_ARGS__)

#define MYDEV_INTERNAL_ASSIGN(result, target, expression, ...)               \
  auto result = (expression);                                                \
  if (!result.ok()) [[unlikely]]                                             \
    return ::mydev::WithContext(result.status(), ::mydev::Cat(__VA_ARGS__)); \
  target = *std::move(result)

#define MYDEV_INTERNAL_JOIN(a, b) MYDEV_INTERNAL_JOIN_EXPANDED(a, b)
#define MYDEV_INTERNAL_JOIN_EXPANDED(a, b) a##b
