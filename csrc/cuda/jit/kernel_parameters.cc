#include "csrc/cuda/jit/kernel_parameters.h"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"

namespace mydev::cuda {
namespace {

std::optional<DType> DTypeNamed(absl::string_view type) {
  using enum DType;
  static constexpr std::pair<const char*, DType> kTypes[] = {{"bool", kBool},
                                                             {"char", kInt8},
                                                             {"signed char", kInt8},
                                                             {"unsigned char", kUInt8},
                                                             {"short", kInt16},
                                                             {"unsigned short", kUInt16},
                                                             {"int", kInt32},
                                                             {"unsigned int", kUInt32},
                                                             {"long", kInt64},
                                                             {"unsigned long", kUInt64},
                                                             {"long long", kInt64},
                                                             {"unsigned long long", kUInt64},
                                                             {"float", kFloat32},
                                                             {"double", kFloat64},
                                                             {"__half", kFloat16},
                                                             {"__nv_bfloat16", kBFloat16},
                                                             {"mydev::device::Half", kFloat16},
                                                             {"mydev::device::BFloat16", kBFloat16},
                                                             {"mydev::device::Complex<float>", kComplex64},
                                                             {"mydev::device::Complex<double>", kComplex128}};
  for (const auto& [name, dtype] : kTypes) {
    if (type == name) return dtype;
  }
  return std::nullopt;
}

KernelParameter Describe(absl::string_view type) {
  type = absl::StripAsciiWhitespace(type);
  KernelParameter parameter = {std::string(type)};
  parameter.is_pointer = absl::ConsumeSuffix(&type, "*");
  if (const size_t star = type.rfind(" (*) ["); star != absl::string_view::npos && type.back() == ']') {
    parameter.is_pointer = true;
    type = type.substr(0, star);
  }
  absl::ConsumeSuffix(&type, " volatile");
  absl::ConsumeSuffix(&type, " const");
  parameter.dtype = DTypeNamed(type);
  return parameter;
}

}  // namespace

std::string SignatureExpression(std::string_view kernel_name) {
  return Cat("mydev_signature<decltype(", kernel_name, ")>");
}

absl::StatusOr<std::vector<KernelParameter>> ReadSignature(const std::string& probe_symbol,
                                                           const std::vector<size_t>& sizes) {
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      abi::__cxa_demangle(probe_symbol.c_str(), nullptr, nullptr, nullptr), &std::free);
  absl::string_view list = demangled != nullptr ? demangled.get() : "";
  MYDEV_REQUIRE(absl::ConsumePrefix(&list, "void mydev_signature<void (") && absl::ConsumeSuffix(&list, ")>()"),
                kInvalidArgument, "Cannot read the kernel's parameters from '", probe_symbol,
                "'. Give the kernel's plain name.");
  std::vector<KernelParameter> parameters;
  for (size_t i = 0, start = 0, nesting = 0; !list.empty() && i <= list.size(); ++i) {
    const char letter = i < list.size() ? list[i] : ',';
    if (letter == '<' || letter == '(') ++nesting;
    if (letter == '>' || letter == ')') --nesting;
    if (letter != ',' || nesting > 0) continue;
    parameters.push_back(Describe(list.substr(start, i - start)));
    start = i + 1;
  }
  MYDEV_REQUIRE(parameters.size() == sizes.size(), kInternal, "The PTX has ", sizes.size(), " parameters for (", list,
                ")");
  for (size_t i = 0; i < sizes.size(); ++i) parameters[i].size = sizes[i];
  return parameters;
}

}  // namespace mydev::cuda
