// GGUF's formats of quantised weights that both engines decode, with the size of a block of each.
#pragma once

#include <array>
#include <string_view>

namespace mydev {

struct BlockFormat {
  std::string_view name;
  int elements;
  int bytes;
};

inline constexpr std::array<BlockFormat, 8> kBlockFormats = {{
    {"Q8_0", 32, 34},
    {"Q4_0", 32, 18},
    {"Q4_1", 32, 20},
    {"Q5_0", 32, 22},
    {"Q5_1", 32, 24},
    {"Q4_K", 256, 144},
    {"Q5_K", 256, 176},
    {"Q6_K", 256, 210},
}};

}  // namespace mydev
