// The one place where a Status becomes an exception.
#pragma once

#include <c10/util/Exception.h>

#include <utility>

#include "csrc/core/status.h"

namespace torch_mydev {

// Thrown for kUnimplemented. One of the plugin's own ops that ends this way, before it has written anything, runs on
// the CPU instead.
class Unsupported : public c10::NotImplementedError {
 public:
  using c10::NotImplementedError::NotImplementedError;
};

// Throws c10::IndexError for kOutOfRange, c10::OutOfMemoryError for kResourceExhausted, Unsupported for kUnimplemented
// and c10::Error for the rest. The message starts with the name of the running op, if there is one.
[[noreturn]] void Throw(const absl::Status& error);

// Throws unless the status is OK.
inline void Check(const absl::Status& status) {
  if (!status.ok()) [[unlikely]]
    Throw(status);
}

// The value, or throws its error.
template <class T>
T Check(absl::StatusOr<T> result) {
  if (!result.ok()) [[unlikely]]
    Throw(result.status());
  return *std::move(result);
}

}  // namespace torch_mydev
