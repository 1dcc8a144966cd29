// The simulator's one exception. Every API entry point turns it into a CUresult.
#pragma once

#include <cuda.h>

#include <array>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace mydev::sim {

class Error : public std::runtime_error {
 public:
  Error(CUresult code, const std::string& details) : std::runtime_error(details), code_(code) {}
  CUresult code() const { return code_; }

 private:
  CUresult code_;
};

inline std::string Hex(uint64_t value) {
  std::array<char, 16> digits{};
  return "0x" + std::string(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value, 16).ptr);
}

inline void AppendPiece(std::string& text, std::string_view piece) { text += piece; }
void AppendPiece(std::string& text, std::integral auto piece) { text += std::to_string(piece); }

template <class... Pieces>
[[gnu::noinline, gnu::cold]] std::string Concat(const Pieces&... pieces) {
  std::string text;
  (AppendPiece(text, pieces), ...);
  return text;
}

template <class... Pieces>
[[noreturn]] void Fail(CUresult code, const Pieces&... pieces) {
  throw Error(code, Concat(pieces...));
}

constexpr uint64_t RoundUp(uint64_t value, uint64_t multiple) { return (value + multiple - 1) / multiple * multiple; }

}  // namespace mydev::sim
