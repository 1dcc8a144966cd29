#pragma once

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace mydev {
namespace internal {

// Some builds of Abseil have a string_view of their own, which StrCat alone accepts.
inline absl::string_view Piece(std::string_view text) { return {text.data(), text.size()}; }

template <class T>
  requires(!std::is_same_v<T, std::string_view>)
const T& Piece(const T& value) {
  return value;
}

}  // namespace internal

template <class... Pieces>
std::string Cat(const Pieces&... pieces) {
  return absl::StrCat(internal::Piece(pieces)...);
}

}  // namespace mydev
