// What a kernel takes, for callers that learn it only at run time.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "csrc/core/dtype.h"
#include "csrc/core/status.h"

namespace mydev::cuda {

struct KernelParameter {
  std::string type;  // As C++ spells it.
  size_t size = 0;
  bool is_pointer = false;
  std::optional<DType> dtype;  // Of the value, or of what it points to. Absent for void, structs and the like.
};

// PTX has no signs or pointers, and an extern "C" symbol has no types. So a user's source gets this empty kernel, and
// the types are read from the symbol of its instantiation for the user's kernel.
inline constexpr char kSignatureProbe[] = "\ntemplate <class> __global__ void mydev_signature() {}\n";
std::string SignatureExpression(std::string_view kernel_name);
absl::StatusOr<std::vector<KernelParameter>> ReadSignature(const std::string& probe_symbol,
                                                           const std::vector<size_t>& sizes);

}  // namespace mydev::cuda
