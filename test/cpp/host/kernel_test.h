// A fixture that runs for each element type, on each instruction set that this processor has.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "csrc/host/arch/instruction_sets.h"
#include "csrc/host/float16.h"
#include "csrc/host/processor.h"
#include "test/cpp/host/round_to_float16.h"

namespace mydev::host {

extern const InstructionSet kGeneric;

inline std::vector<std::string> InstructionSetNames() {
  std::vector<std::string> names = {"Generic"};
  for (const char* name : {"AVX2", "AVX512"}) {
    if (FindInstructionSet(name) != nullptr) names.emplace_back(name);
  }
  return names;
}

// Starts as NaNs. It has no spare elements, so that a sanitizer sees a read past the end.
class Array {
 public:
  Array(DType dtype, int64_t size) : dtype_(dtype), bytes_(size * ElementSize(dtype), 0xff) {}

  void* data() { return bytes_.data(); }
  float* floats() { return static_cast<float*>(data()); }
  TypedPointer pointer() const { return {bytes_.data(), dtype_}; }

  double operator[](int64_t i) const {
    if (dtype_ == DType::kFloat16) return static_cast<float>(reinterpret_cast<const Float16*>(bytes_.data())[i]);
    float value = 0;
    std::memcpy(HighBytes(value), &bytes_[i * width()], width());
    return value;
  }
  // Truncates to bfloat16.
  void Set(int64_t i, float value) {
    const uint16_t half = RoundToFloat16(value);
    std::memcpy(&bytes_[i * width()], dtype_ == DType::kFloat16 ? static_cast<const void*>(&half) : HighBytes(value),
                width());
  }

 private:
  int width() const { return ElementSize(dtype_); }
  char* HighBytes(float& value) const { return reinterpret_cast<char*>(&value + 1) - width(); }

  DType dtype_;
  std::vector<uint8_t> bytes_;
};

class KernelTest : public testing::TestWithParam<std::tuple<std::string, DType>> {
 protected:
  const Kernels& kernels() const { return isa_->For(dtype_); }

  Array Random(int64_t size) { return Random(size, dtype_); }
  Array Random(int64_t size, DType dtype) {
    Array array(dtype, size);
    for (int64_t i = 0; i < size; ++i) array.Set(i, std::uniform_real_distribution<float>(-1, 1)(generator_));
    return array;
  }

  // The most that storing `value` may change it.
  double Rounding(double value) const {
    if (dtype_ == DType::kFloat16) return std::max(std::abs(value), 0x1p-14) * 0x1p-11;
    return std::abs(value) * (dtype_ == DType::kFloat32 ? 0x1p-24 : 0x1p-8);
  }

  const std::string name_ = std::get<0>(GetParam());
  const DType dtype_ = std::get<1>(GetParam());
  const InstructionSet* const isa_ = name_ == "Generic" ? &kGeneric : FindInstructionSet(name_);
  const Processor processor_ = {isa_, 3, [](int parts, absl::FunctionRef<void(int)> work) {
                                  for (int part = 0; part < parts; ++part) work(part);
                                }};
  std::mt19937 generator_{1};  // NOLINT(cert-msc51-cpp)
};

}  // namespace mydev::host
