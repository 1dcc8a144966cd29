#include "csrc/sim/matrix/product.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "csrc/sim/isa/float.h"

namespace mydev::sim {
namespace {

constexpr int kMaxBlocksDeep = 2;
// The slots of a product: 4 of D, 4 of C, and then for each depth two of A and one of B.
constexpr int kAddends = 4;
constexpr int kFactors = 8;

struct alignas(8) Factors {
  Element a;
  Element b;
  uint8_t blocks_deep;
  uint8_t bits_are_signs;
  uint32_t unused = 0;
};

void RequireWholeWarp(Warp& warp, const Step& step) {
  if (warp.active != kAllLanes) {
    Fault(warp, step, *LanesOf(warp.active), CUDA_ERROR_LAUNCH_FAILED,
          Concat("a matrix instruction needs all 32 lanes of the warp, but has ", Hex(warp.active)));
  }
}

template <int kBits, class Convert>
void Unpack(const uint32_t* __restrict words, PerLane<float>* __restrict out, Convert convert) {
#pragma GCC unroll 2
  for (int element = 0; element < 32 / kBits; ++element) {
    for (int lane = 0; lane < kLanes; ++lane) out[element][lane] = convert(words[lane] >> (kBits * element));
  }
}

// Gives each element of a register its own row of floats, which hold every format exactly.
void UnpackBlock(Element format, bool bits_are_signs, const uint32_t* words, PerLane<float>* out) {
  const auto number = [](uint32_t bits) { return static_cast<float>(static_cast<int32_t>(bits)); };
  switch (format) {
    case Element::kF16:
      return Unpack<16>(words, out, [](uint32_t x) { return HalfToFloat(x); });
    case Element::kBf16:
      return Unpack<16>(words, out, [](uint32_t x) { return BfloatToFloat(x); });
    case Element::kTf32:
      return Unpack<32>(words, out, [](uint32_t x) { return std::bit_cast<float>(x & 0xffffe000); });
    case Element::kE4m3:
      return Unpack<8>(words, out, [](uint32_t x) { return E4m3ToFloat(x); });
    case Element::kE5m2:
      return Unpack<8>(words, out, [](uint32_t x) { return HalfToFloat(x << 8); });
    case Element::kS8:
    case Element::kU8:
      return Unpack<8>(words, out, [=, sign = format == Element::kS8 ? 0x80U : 0U](uint32_t x) {
        return number(((x & 0xff) ^ sign) - sign);
      });
    case Element::kS4:
    case Element::kU4:
      return Unpack<4>(words, out, [=, sign = format == Element::kS4 ? 8U : 0U](uint32_t x) {
        return number(((x & 15) ^ sign) - sign);
      });
    default:
      return Unpack<1>(words, out, [=](uint32_t x) { return number(bits_are_signs ? 1 - (x & 1) * 2 : x & 1); });
  }
}

// The 8 lanes of two rows.
using Rows = float __attribute__((vector_size(32), aligned(32)));
using Indices = int32_t __attribute__((vector_size(32)));

void Permute(Rows& out, const Rows& in, const Indices& indices) {
#if __has_builtin(__builtin_shuffle)
  out = __builtin_shuffle(in, indices);
#else
  for (int i = 0; i < 8; ++i) out[i] = in[indices[i]];
#endif
}

// Adds to the even and the odd columns of one 8x8 block. B has its 4 even and 4 odd columns together for each register.
void Accumulate(const PerLane<float>* a, const PerLane<float>* b, int slices, std::array<PerLane<float>, 2>& block) {
  auto* const sums = reinterpret_cast<Rows*>(block.data());
  Rows even[4] = {sums[0], sums[1], sums[2], sums[3]};
  Rows odd[4] = {sums[4], sums[5], sums[6], sums[7]};
  for (int slice = 0; slice < slices; ++slice) {
#pragma GCC unroll 4
    for (int t = 0; t < 4; ++t) {
      const Rows& columns = reinterpret_cast<const Rows*>(&b[slice])[t];
      Rows even_columns;
      Rows odd_columns;
      Permute(even_columns, columns, Indices{0, 1, 2, 3, 0, 1, 2, 3});
      Permute(odd_columns, columns, Indices{4, 5, 6, 7, 4, 5, 6, 7});
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        Rows factors;
        Permute(factors, reinterpret_cast<const Rows*>(&a[slice])[i], Indices{0, 0, 0, 0, 4, 4, 4, 4} + t);
        even[i] += factors * even_columns;
        odd[i] += factors * odd_columns;
      }
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    sums[i] = even[i];
    sums[4 + i] = odd[i];
  }
}

void MultiplyFloats(Warp& warp, const Step& step) {
  const auto factors = std::bit_cast<Factors>(step.immediate);
  const int per_register = ElementsPerRegister(factors.a);
  alignas(64) std::array<std::array<PerLane<float>, kMaxBlocksDeep * 32>, 3> wide;
  for (int depth = 0; depth < factors.blocks_deep; ++depth) {
    const auto words = [&](int index) { return warp.At<uint32_t>(step.slot(kFactors + 3 * depth + index)); };
    const uint32_t* const b = words(2);
    alignas(64) PerLane<uint32_t> by_register;
    for (int pair = 0; pair < 4; ++pair) {
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) by_register[i % 4 * 8 + i / 4 * 4 + pair] = b[pair * 8 + i];
    }
#pragma GCC unroll 1
    for (int index = 0; index < 3; ++index) {
      UnpackBlock(index < 2 ? factors.a : factors.b, factors.bits_are_signs != 0,
                  index < 2 ? words(index) : by_register.data(), &wide[index][depth * per_register]);
    }
  }
  alignas(64) std::array<std::array<PerLane<float>, 2>, 2> sums;
  for (int i = 0; i < 4; ++i) sums[i / 2][i % 2] = *warp.At<PerLane<float>>(step.slot(kAddends + i));
  for (int half = 0; half < 2; ++half)
    Accumulate(wide[half].data(), wide[2].data(), factors.blocks_deep * per_register, sums[half]);
  for (int i = 0; i < 4; ++i) *warp.At<PerLane<float>>(step.slot(i)) = sums[i / 2][i % 2];
  ++warp.block->counters[kMmaInstructions];
}

void MultiplyDoubles(Warp& warp, const Step& step) {
  std::array<PerLane<double>, 4> sums;
  for (int i = 0; i < 4; ++i) {
    sums[i] = *warp.At<PerLane<double>>(step.slot(kAddends + i));
    for (int depth = 0; depth < std::bit_cast<Factors>(step.immediate).blocks_deep; ++depth) {
      const double* const a = warp.At<double>(step.slot(kFactors + 3 * depth + i / 2));
      const double* const b = warp.At<double>(step.slot(kFactors + 3 * depth + 2));
      for (int t = 0; t < 4; ++t) {
        for (int lane = 0; lane < kLanes; ++lane)
          sums[i][lane] = std::fma(a[lane / 4 * 4 + t], b[(lane % 4 * 2 + i % 2) * 4 + t], sums[i][lane]);
      }
    }
  }
  for (int i = 0; i < 4; ++i) *warp.At<PerLane<double>>(step.slot(i)) = sums[i];
  ++warp.block->counters[kMmaInstructions];
}

// A float holds the products of a tile of integers exactly, but not their running total.
Value AddInteger(Decoder& d, const Product& product, int depth, Value sum, Value addend) {
  // With bits as signs, equal ones add 1 and different ones take 1 away.
  if (product.counts_differences)
    sum = d.Map([](float x, int32_t k) { return (static_cast<float>(k) - x) / 2; }, sum, d.Constant(depth));
  return d.Fast(
      [](float x, int32_t y, uint32_t clamps) {
        const int64_t total = int64_t{static_cast<int32_t>(x)} + y;
        return static_cast<int32_t>(clamps != 0 ? std::clamp<int64_t>(total, INT32_MIN, INT32_MAX) : total);
      },
      sum, addend, d.Constant(product.saturates ? 1 : 0));
}

}  // namespace

std::optional<Element> ParseElement(std::string_view name) {
  constexpr std::array<std::string_view, 13> kNames = {"f16", "bf16", "tf32", "e4m3", "e5m2", "s8", "u8",
                                                       "s4",  "u4",   "b1",   "f64",  "f32",  "s32"};
  const auto* const found = std::ranges::find(kNames, name);
  return found == kNames.end() ? std::nullopt : std::optional(static_cast<Element>(found - kNames.begin()));
}

int BitsOf(Element element) {
  static constexpr std::array kBits = {16, 16, 32, 8, 8, 8, 8, 4, 4, 1, 64, 32, 32};
  return kBits[static_cast<int>(element)];
}

std::optional<MatrixShape> ParseMatrixShape(std::string_view name) {
  std::array<uint16_t, 3> extents{};
  const char* at = name.data();
  const char* const end = at + name.size();
  for (int i = 0; i < 3; ++i) {
    if (at == end || *at != "mnk"[i]) return std::nullopt;
    at = std::from_chars(at + 1, end, extents[i]).ptr;
    if (extents[i] == 0) return std::nullopt;
  }
  return at == end ? std::optional(MatrixShape{extents[0], extents[1], extents[2]}) : std::nullopt;
}

Product Product::Take(Decoder& decoder, Element d, Element a, Element b, Element c) {
  using enum Element;
  Product product{d, a, b, c};
  const auto both = [](Element x, Element y, Element first, Element last) {
    return std::min(x, y) >= first && std::max(x, y) <= last;
  };
  const auto is_float_sum = [](Element x) { return x == kF16 || x == kF32; };
  if (both(a, b, kF16, kF16) || both(a, b, kE4m3, kE5m2)) {
    decoder.Require(is_float_sum(c) && is_float_sum(d));
    if (a != kF16) decoder.RequireTarget(89);
  } else if (both(a, b, kS8, kU8) || both(a, b, kS4, kU4)) {
    decoder.Require(both(c, d, kS32, kS32));
    product.saturates = decoder.Take("satfinite");
  } else if (both(a, b, kB1, kB1)) {
    decoder.Require(both(c, d, kS32, kS32) && decoder.Take("popc"));
    product.counts_differences = decoder.RequireOneOf({"and", "xor"}) == 1;
    if (!product.counts_differences) decoder.RequireTarget(80);
  } else {
    decoder.Require(a == b && c == d && (a == kF64 ? d == kF64 : (a == kBf16 || a == kTf32) && d == kF32));
    decoder.RequireTarget(80);
    if (a == kF64) product.rounding = static_cast<Rounding>(std::max(decoder.TakeOneOf({"rn", "rz", "rm", "rp"}), 0));
  }
  return product;
}

void ConvergeWholeWarp(Decoder& d) {
  d.Require(d.Take("sync") && d.Take("aligned"));
  d.BranchOnGuard();
  d.Converge(d.Constant(kAllLanes), d.Constant(0));
  d.Emit(RequireWholeWarp, {}, {});
}

std::vector<Value> ReadRegisters(Decoder& d, std::span<const Operand> items, Element element) {
  std::vector<Value> values;
  for (const Operand& item : items)
    values.push_back(d.Read(item, element == Element::kF32 ? kF32 : RegisterTypeOf(element)));
  return values;
}

void EmitProduct(Decoder& d, const Product& product, std::span<const Operand> results, std::span<const Value> a,
                 std::span<const Value> b, std::span<const Value> c) {
  constexpr Type kHalves{Type::kHalf, 4, true};
  const Type type = RegisterTypeOf(product.d);
  const Value zero = d.Constant(0, WidthOf(type));
  const size_t blocks = a.size() / b.size();
  const bool is_direct = product.d == Element::kF32 || product.d == Element::kF64;

  std::array<Value, 4> sums;
  std::vector<Value> inputs(4, zero);
  for (size_t i = 0; i < 4; ++i) {
    sums[i] = is_direct && i < 2 * blocks ? d.Destination(results[i], type) : d.Temporary(zero.width);
    if (i >= 2 * blocks || product.c == Element::kS32) continue;
    inputs[i] = product.c == Element::kF16 ? Widen(d, c[i / 2], kHalves, static_cast<int>(i % 2), false) : c[i];
  }
  for (size_t depth = 0; depth < b.size(); ++depth)
    inputs.insert(inputs.end(), {a[depth * blocks], blocks == 2 ? a[depth * 2 + 1] : zero, b[depth]});
  if (product.rounding != kNearestEven) SetRounding(d, product.rounding);
  d.Emit(type == kF64 ? Vectorized<MultiplyDoubles>() : Vectorized<MultiplyFloats>(), sums, inputs).immediate =
      std::bit_cast<uint64_t>(
          Factors{product.a, product.b, static_cast<uint8_t>(b.size()), product.counts_differences});
  if (product.rounding != kNearestEven) SetRounding(d, kNearestEven);

  const auto narrow = [&](size_t i) { return Narrow(d, sums[i], {Type::kHalf, 2}, kNearestEven, false); };
  for (size_t i = 0; i < results.size(); ++i) {
    if (product.d == Element::kS32)
      sums[i] = AddInteger(d, product, static_cast<int>(b.size()) * product.block_depth(), sums[i], c[i]);
    if (product.d == Element::kF16) sums[i] = PackPair(d, narrow(2 * i), narrow(2 * i + 1), 16);
  }
  for (size_t i = 0; i < results.size(); ++i) d.Write(results[i], type, sums[i]);
}

}  // namespace mydev::sim
