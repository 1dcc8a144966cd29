// Kernels: compiled on first use, cached in memory and on disk, launched on a stream.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/types/span.h"
#include "csrc/core/dtype.h"
#include "csrc/core/status.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

struct Dim3 {
  int64_t x = 1;
  int64_t y = 1;
  int64_t z = 1;
};

struct LaunchShape {
  Dim3 grid;
  Dim3 block;
  int64_t shared_bytes = 0;  // Dynamic shared memory; more than 48 KiB is opted into as needed.
};

struct KernelParameter;  // jit/kernel_parameters.h

// The bytes of one argument. For a pointer, `data` is the pointer's own address.
struct KernelArgument {
  const void* data;
  size_t size;
};

// A cheap handle, good on every device: code is compiled for a device's architecture when first launched there.
class Kernel {
 public:
  class State;
  explicit Kernel(std::shared_ptr<State> state) : state_(std::move(state)) {}

  // Queues the kernel on the stream. The number and sizes of the arguments are checked against the kernel's own. An
  // empty grid does nothing.
  absl::Status LaunchWith(Stream stream, const LaunchShape& shape, absl::Span<const KernelArgument> arguments) const;

  // The same from values, which are not converted: each must have its parameter's type.
  template <class... Arguments>
    requires(std::is_trivially_copyable_v<Arguments> && ...)
  absl::Status Launch(Stream stream, const LaunchShape& shape, const Arguments&... arguments) const {
    return LaunchWith(stream, shape, {KernelArgument{static_cast<const void*>(&arguments), sizeof(Arguments)}...});
  }

  // How many blocks of this size the stream's device runs at once, as far as threads and registers allow.
  absl::StatusOr<int64_t> ResidentBlocks(Stream stream, int64_t block_threads) const;

  // The bytes of each parameter. Compiles for the device if that has not happened yet.
  absl::StatusOr<std::vector<size_t>> ParameterSizes(int device) const;
  // The same, with types. Only for KernelFromSource, and inside the plugin: their header is not installed.
  absl::StatusOr<std::vector<KernelParameter>> Parameters(int device) const;

 private:
  std::shared_ptr<State> state_;
};

// The kernel called `name` in `source`, which may include any file of csrc/cuda/kernels by its path from the root.
// `name` is a C++ expression, so it may have namespaces and template arguments.
absl::StatusOr<Kernel> KernelFromSource(std::string_view source, std::string_view name);

// The kernel `instantiation`, such as "softmax<Half,4>", of the device file of that name. Names in it are looked up in
// namespace mydev::device.
absl::StatusOr<Kernel> KernelFromFile(std::string_view file, std::string_view instantiation);

namespace internal {

inline std::string_view TemplateArgument(DType dtype) { return KernelType(dtype); }
inline std::string_view TemplateArgument(std::string_view name) { return name; }

template <std::integral T>
auto TemplateArgument(T value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else {
    return value;
  }
}

}  // namespace internal

// "name<first,rest...>" from dtypes, integers, bools and type names.
template <class First, class... Rest>
std::string Instantiate(std::string_view name, const First& first, const Rest&... rest) {
  std::string text = Cat(name, "<", internal::TemplateArgument(first));
  ((text += Cat(",", internal::TemplateArgument(rest))), ...);
  return text += '>';
}

// KernelFromFile() of Instantiate(name, arguments...).
// Template arguments come from a small fixed set: a size must never be one, or new shapes would compile new kernels.
template <class... TemplateArguments>
absl::StatusOr<Kernel> GetKernel(std::string_view file, std::string_view name, const TemplateArguments&... arguments) {
  if constexpr (sizeof...(arguments) == 0) {
    return KernelFromFile(file, name);
  } else {
    return KernelFromFile(file, Instantiate(name, arguments...));
  }
}

}  // namespace mydev::cuda
