// What entry_points.cmake makes of cuda.h. That file's definitions ignore their arguments, so it cannot include cuda.h.
#pragma once

#include <span>
#include <string_view>

namespace mydev::sim {

struct EntryPoint {
  std::string_view name;  // Without a suffix.
  int since;              // The CUDA version that brought this form.
  int (*function)();
};

// The forms of one name are in order, from the oldest.
std::span<const EntryPoint> EntryPoints();

// Sets the last error, and returns CUDA_ERROR_NOT_SUPPORTED.
int NotSupported(const char* symbol);

}  // namespace mydev::sim
