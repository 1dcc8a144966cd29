// The product of one tile, of which mma, wmma and wgmma are all made.
//
// Operands come in blocks of 8 rows (of A) or columns (of B) by 4 registers of depth: lane 4 g + t holds register t of
// row or column g. It holds columns 2 t and 2 t + 1 of row g in each 8x8 block of the result.
#pragma once

#include <span>
#include <vector>

#include "csrc/sim/isa/decoder.h"
#include "csrc/sim/isa/small_float.h"

namespace mydev::sim {

enum class Element : uint8_t { kF16, kBf16, kTf32, kE4m3, kE5m2, kS8, kU8, kS4, kU4, kB1, kF64, kF32, kS32 };

std::optional<Element> ParseElement(std::string_view name);
int BitsOf(Element element);
inline Type RegisterTypeOf(Element element) { return element == Element::kF64 ? kF64 : kU32; }
inline int ElementsPerRegister(Element element) { return RegisterTypeOf(element).bits() / BitsOf(element); }

struct MatrixShape {
  int m, n, k;
  bool operator==(const MatrixShape&) const = default;
};

std::optional<MatrixShape> ParseMatrixShape(std::string_view name);
inline std::optional<bool> ParseIsColumnMajor(std::string_view name) {
  return name == "row" || name == "col" ? std::optional(name == "col") : std::nullopt;
}

struct Product {
  // Checks that the types go together and that the target has them, and takes the modifiers that they allow.
  static Product Take(Decoder& decoder, Element d, Element a, Element b, Element c);

  // The depth of a block, in elements.
  int block_depth() const { return 4 * ElementsPerRegister(a); }

  Element d, a, b, c;
  bool saturates = false;
  bool counts_differences = false;  // .xor.popc
  Rounding rounding = kNearestEven;
};

// Takes .sync.aligned, and waits for all 32 lanes.
void ConvergeWholeWarp(Decoder& d);
std::vector<Value> ReadRegisters(Decoder& d, std::span<const Operand> items, Element element);
// The registers that a lane has of each 8x8 block of C or D.
inline int RegistersPerBlock(Element accumulator) { return accumulator == Element::kF16 ? 1 : 2; }

// D = A B + C for 8 or 16 rows and 8 columns. `b` has a block for each depth, and `a` one or two: the upper rows first.
void EmitProduct(Decoder& d, const Product& product, std::span<const Operand> results, std::span<const Value> a,
                 std::span<const Value> b, std::span<const Value> c);

}  // namespace mydev::sim
