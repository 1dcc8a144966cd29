// The one place where a Status becomes an exception.
#pragma once

#include <c10/util/Exception.h>

#include <utility>

#include "csrc/core/status.h"

namespace torch_mydev {

// Thrown for kUnimplemented. An op that ends this way, before it has written anything, runs on the CPU instead.
class Unsupported : public c10::NotImplementedError {
 public:
  using c10::NotImplementedError::NotImplementedError;
};

// The message starts with the name of the running op, if there is one.
[[noreturn]] void Throw(const absl::Status& error);

inline void Check(const absl::Status& status) {
  if (!status.ok()) [[unlikely]]
    Throw(status);
}

template <class T>
T Check(absl::StatusOr<T> result) {
  if (!result.ok()) [[unlikely]]
    Throw(result.status());
  return *std::move(result);
}

}  // namespace torch_mydev
