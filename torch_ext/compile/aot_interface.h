// What an AOTInductor package and the plugin that loads it know of each other. A package links to nothing of ours.
#pragma once

#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace torch_mydev::aot {

// Raise it with any change to this file, or to the device headers' contract with generated kernels.
inline constexpr int kInterfaceVersion = 1;

// One C argument, as AOTInductor writes them for its shims: a list, for example, is a pointer and then a length.
struct Word {
  // NOLINTBEGIN(google-explicit-constructor)
  template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0>
  Word(T value) : integer(static_cast<int64_t>(value)), real(static_cast<double>(value)) {}
  Word(double value) : real(value), is_real(true) {}
  Word(const void* value) : pointer(const_cast<void*>(value)) {}
  template <class Owner, class = decltype(static_cast<AtenTensorHandle>(std::declval<const Owner&>())),
            std::enable_if_t<std::is_class_v<Owner>, int> = 0>
  Word(const Owner& tensor) : pointer(static_cast<AtenTensorHandle>(tensor)) {}
  // NOLINTEND(google-explicit-constructor)

  void* pointer = nullptr;
  int64_t integer = 0;
  double real = 0;
  bool is_real = false;
};

// These throw on errors.
struct Services {
  void (*call_op)(const char* name, const char* overload, const Word* words, size_t count);
  // As GeneratedKernel's constructor, where null is an absent message.
  void* (*new_kernel)(const char* name, const char* signature, const char* const* messages, size_t count,
                      const char* source);
  void (*delete_kernel)(void* kernel);
  void (*launch)(const void* kernel, int device, int64_t blocks, const Word* operands);
  // Each of these two changes what the handle holds. A constant is a CPU tensor until then.
  void (*place_constant)(AtenTensorHandle constant, int device);
  void (*restride)(AtenTensorHandle tensor, const int64_t* strides);
  // To the CPU's memory, from there or from a device's.
  void (*copy_bytes)(void* target, const void* source, size_t bytes);
};

// A package exports one, under kPackageSymbol.
struct Package {
  int version;
  bool is_for_host_engine;
  const Services* services;  // Set by the loader.
};

inline constexpr char kPackageSymbol[] = "torch_mydev_package";

}  // namespace torch_mydev::aot
