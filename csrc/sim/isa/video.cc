// The video instructions: integer operations on a part of a word, or on its two halves or four bytes at once.
#include <algorithm>
#include <cstdlib>

#include "csrc/sim/isa/decoder.h"

namespace mydev::sim {
namespace {

enum class VideoOperation : uint8_t {
  kAdd,
  kSubtract,
  kAverage,
  kDistance,
  kMin,
  kMax,
  kShiftLeft,
  kShiftRight,
  kCompare,
  kMultiplyAdd,
};

// Which parts of a word an operand names. A scalar instruction's result has one part, and the others' a set of them.
struct Selector {
  uint16_t parts = 0;  // Four bits each, the last one named lowest.
  uint8_t count = 0;
  uint8_t bits : 7 = 32;
  bool is_signed : 1 = false;

  int part(int index) const { return parts >> (4 * index) & 15; }
  int64_t Extract(uint64_t words, int index) const {
    const uint64_t top = words >> (part(index) * bits) << (64 - bits);
    return is_signed ? static_cast<int64_t>(top) >> (64 - bits) : static_cast<int64_t>(top >> (64 - bits));
  }
  int64_t Saturate(int64_t value) const {
    const int64_t least = is_signed ? -(int64_t{1} << (bits - 1)) : 0;
    return std::clamp(value, least, least + (int64_t{1} << bits) - 1);
  }
  uint32_t Merge(uint32_t word, int position, int64_t value) const {
    const uint32_t mask = UINT32_MAX >> (32 - bits) << (position * bits);
    return (word & ~mask) | (static_cast<uint32_t>(value) << (position * bits) & mask);
  }
};

struct alignas(8) Video {
  enum Secondary : uint8_t { kMerge, kSum, kLeast, kMost };

  VideoOperation operation;
  uint8_t parts;
  Secondary secondary = kMerge;
  bool saturates = false;
  uint8_t variant = 0;  // The comparison, whether a shift wraps, or the bits that vmad shifts out.
  bool negates_product = false;
  bool negates_addend = false;
  bool adds_one = false;
};

int64_t Operate(const Video& video, int64_t a, int64_t b) {
  using enum VideoOperation;
  const int64_t shift = video.variant != 0 ? b & 31 : std::min<int64_t>(b, 32);
  switch (video.operation) {
    case kAdd:
      return a + b;
    case kSubtract:
      return a - b;
    case kAverage:
      return (a + b + (a + b >= 0 ? 1 : 0)) >> 1;
    case kDistance:
      return std::abs(a - b);
    case kMin:
      return std::min(a, b);
    case kMax:
      return std::max(a, b);
    case kShiftLeft:
      return a << shift << 30 >> 30;  // The intermediate result has 34 bits.
    case kShiftRight:
      return a >> shift;
    default:
      return std::array{a == b, a != b, a<b, a <= b, a> b, a >= b}[video.variant] ? 1 : 0;
  }
}

uint32_t MultiplyAndAdd(const Video& video, Selector result, int64_t a, int64_t b, uint32_t c) {
  const __int128_t product = __int128_t{a} * b;
  if (video.negates_addend) c = ~c;
  const __int128_t sum = (video.negates_product ? -product : product) + result.Extract(c, 0) +
                         (video.adds_one || video.negates_addend ? 1 : 0);
  const __int128_t scaled = sum >> video.variant;
  return video.saturates ? result.Saturate(std::clamp<__int128_t>(scaled, INT64_MIN, INT64_MAX)) : scaled;
}

// The slots are d, a, b, c, and constants with the selectors of d and of a and b.
void RunVideo(Warp& warp, const Step& step) {
  const auto video = std::bit_cast<Video>(step.immediate);
  const auto result = std::bit_cast<Selector>(*warp.At<uint32_t>(step.slots[4]));
  const auto sources = std::bit_cast<std::array<Selector, 2>>(*warp.At<uint64_t>(step.slots[5]));
  for (const int lane : LanesOf(warp.active)) {
    const auto input = [&](int slot) { return warp.At<uint32_t>(step.slots[slot])[lane]; };
    const uint64_t both = uint64_t{input(2)} << 32 | input(1);
    uint32_t word = input(3);
    for (int i = 0; i < result.count; ++i) {
      const int position = result.part(i);
      const int64_t a = sources[0].Extract(both, video.parts == 1 ? 0 : position);
      const int64_t b = video.parts == 1 ? sources[1].Extract(input(2), 0) : sources[1].Extract(both, position);
      if (video.operation == VideoOperation::kMultiplyAdd) {
        word = MultiplyAndAdd(video, result, a, b, word);
        continue;
      }
      const int64_t value = video.saturates ? result.Saturate(Operate(video, a, b)) : Operate(video, a, b);
      const int64_t c = result.is_signed ? int64_t{static_cast<int32_t>(word)} : int64_t{word};
      word = std::array<int64_t, 4>{result.Merge(word, position, value), value + c, std::min(value, c),
                                    std::max(value, c)}[video.secondary];
    }
    warp.At<uint32_t>(step.slots[0])[lane] = word;
  }
}

// Splits a name such as %r1.b20 into the register and its selector.
std::pair<Operand, Selector> SplitSelector(Decoder& d, size_t index, int parts, bool is_signed) {
  Operand operand = d.operand(index);
  const size_t dot = std::min(operand.name.find('.'), operand.name.size());
  std::string_view text = operand.name.substr(dot);
  operand.name = operand.name.substr(0, dot);
  Selector selector{.is_signed = is_signed};
  if (text.empty() && parts == 1) {
    selector.count = 1;
    return {operand, selector};
  }
  if (text.empty() && parts == 2) text = index == 2 ? ".h32" : ".h10";
  if (text.empty()) text = index == 2 ? ".b7654" : ".b3210";
  selector.bits = text.starts_with(".b") ? 8 : 16;
  const int most = (parts > 1 && index > 0 ? 64 : 32) / selector.bits;
  bool is_valid = (text.starts_with(".b") || text.starts_with(".h")) && (parts == 1 || parts * selector.bits == 32);
  for (const char digit : text.substr(std::min<size_t>(2, text.size()))) {
    // A result's parts are named once each, in descending order.
    is_valid = is_valid && selector.count < parts && digit >= '0' &&
               digit - '0' < (index == 0 && selector.count > 0 ? selector.part(0) : most);
    selector.parts = selector.parts << 4 | (digit & 15);
    ++selector.count;
  }
  if (!is_valid || selector.count < (index == 0 ? 1 : parts)) d.Reject("unknown selector '", text, "'");
  return {operand, selector};
}

bool TakeIsSigned(Decoder& d) {
  const Type type = d.TakeType();
  d.Require(type == kU32 || type == kS32);
  return type.is_signed();
}

void DecodeVideo(Decoder& d, VideoOperation operation, uint8_t parts) {
  using enum VideoOperation;
  const bool signed_result = operation != kCompare && TakeIsSigned(d);
  auto [target, result] = SplitSelector(d, 0, parts, signed_result);
  auto [a, of_a] = SplitSelector(d, 1, parts, TakeIsSigned(d));
  auto [b, of_b] = SplitSelector(d, 2, parts, TakeIsSigned(d));
  Video video{operation, parts};
  video.saturates = operation != kCompare && d.Take("sat");
  if (operation != kMultiplyAdd)
    video.secondary = static_cast<Video::Secondary>(d.TakeOneOf({"add", "min", "max"}) + 1);
  const bool merges = result.bits < 32 && parts == 1;
  d.Require(video.secondary == Video::kMerge ||
            (parts == 1 ? !merges : video.secondary == Video::kSum && !video.saturates));
  const bool has_c = parts > 1 || merges || video.secondary != Video::kMerge || operation == kMultiplyAdd;
  Operand c = has_c ? d.operand(3) : Operand{.form = Operand::kInteger};

  if (operation == kCompare) video.variant = d.RequireOneOf({"eq", "ne", "lt", "le", "gt", "ge"});
  if (operation == kShiftLeft || operation == kShiftRight) {
    video.variant = d.RequireOneOf({"clamp", "wrap"});
    d.Require(!of_b.is_signed);
  }
  if (operation == kMultiplyAdd) {
    const auto take_minus = [](Operand& operand) {
      const bool is_negative = operand.form == Operand::kNegative;
      if (is_negative) operand.form = Operand::kName;
      return is_negative;
    };
    video.negates_product = take_minus(a) != take_minus(b);
    video.negates_addend = take_minus(c);
    video.adds_one = d.Take("po");
    video.variant = std::array{0, 7, 15}[d.TakeOneOf({"shr7", "shr15"}) + 1];
    d.Require(!merges && video.negates_product + video.negates_addend + video.adds_one <= 1);
    result.is_signed = of_a.is_signed || of_b.is_signed || video.negates_product || video.negates_addend;
  }
  const Value value =
      d.Compute(RunVideo, Width::k32,
                {d.Read(a, kU32), d.Read(b, kU32), d.Read(c, kU32), d.Constant(std::bit_cast<uint32_t>(result)),
                 d.Constant(std::bit_cast<uint64_t>(std::array{of_a, of_b}), Width::k64)});
  d.last_step().immediate = std::bit_cast<uint64_t>(video);
  d.Write(target, kU32, value);
}

template <VideoOperation kOperation, uint8_t kParts>
void DecodeVideo(Decoder& d) {
  DecodeVideo(d, kOperation, kParts);
}

}  // namespace

void AddVideoOpcodes(Opcodes& opcodes) {
  using enum VideoOperation;
  opcodes.insert({
      {"vadd", DecodeVideo<kAdd, 1>},           {"vadd2", DecodeVideo<kAdd, 2>},
      {"vadd4", DecodeVideo<kAdd, 4>},          {"vsub", DecodeVideo<kSubtract, 1>},
      {"vsub2", DecodeVideo<kSubtract, 2>},     {"vsub4", DecodeVideo<kSubtract, 4>},
      {"vabsdiff", DecodeVideo<kDistance, 1>},  {"vabsdiff2", DecodeVideo<kDistance, 2>},
      {"vabsdiff4", DecodeVideo<kDistance, 4>}, {"vmin", DecodeVideo<kMin, 1>},
      {"vmin2", DecodeVideo<kMin, 2>},          {"vmin4", DecodeVideo<kMin, 4>},
      {"vmax", DecodeVideo<kMax, 1>},           {"vmax2", DecodeVideo<kMax, 2>},
      {"vmax4", DecodeVideo<kMax, 4>},          {"vset", DecodeVideo<kCompare, 1>},
      {"vset2", DecodeVideo<kCompare, 2>},      {"vset4", DecodeVideo<kCompare, 4>},
      {"vavrg2", DecodeVideo<kAverage, 2>},     {"vavrg4", DecodeVideo<kAverage, 4>},
      {"vshl", DecodeVideo<kShiftLeft, 1>},     {"vshr", DecodeVideo<kShiftRight, 1>},
      {"vmad", DecodeVideo<kMultiplyAdd, 1>},
  });
}

}  // namespace mydev::sim
