#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_format.h"

namespace mydev::cuda {

// 128-bit FNV-1a. Unlike absl::Hash, it is the same in every process. It guards against accidents, not attacks.
class Digest {
 public:
  // The length goes in too, so that ("ab", "c") differs from ("a", "bc").
  Digest& Add(std::string_view field) {
    for (int byte = 0; byte < 8; ++byte) Mix(static_cast<uint8_t>(uint64_t{field.size()} >> (8 * byte)));
    for (const char byte : field) Mix(static_cast<uint8_t>(byte));
    return *this;
  }

  static constexpr size_t kHexLength = 32;
  std::string Hex() const {
    return absl::StrFormat("%016x%016x", static_cast<uint64_t>(state_ >> 64), static_cast<uint64_t>(state_));
  }

 private:
  void Mix(uint8_t byte) { state_ = (state_ ^ byte) * ((__uint128_t{1} << 88) + 0x13b); }

  __uint128_t state_ = (__uint128_t{0x6c62272e07bb0142} << 64) | 0x62b821756295c58d;
};

}  // namespace mydev::cuda
