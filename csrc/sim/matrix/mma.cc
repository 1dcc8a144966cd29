// mma.sync, by the fragment layouts of the PTX manual.
#include "csrc/sim/isa/float.h"
#include "csrc/sim/matrix/product.h"

namespace mydev::sim {
namespace {

enum QuadFlag : uint8_t { kColumnMajorA = 1, kRowMajorB = 2, kHalfC = 4, kHalfD = 8 };

// m8n8k4 in f16 is four products, each by lanes 4 q to 4 q + 3 and the four that are 16 higher. The slots are 8 floats
// of D, 8 of C, and two registers each of A and B.
void MultiplyQuads(Warp& warp, const Step& step) {
  const auto has = [&](QuadFlag flag) { return (step.immediate & flag) != 0; };
  // Where element i of a lane lies in C or D.
  const auto place = [](int lane, int i, bool halves) {
    const int upper = lane / 16 * 4;
    return halves ? std::pair(upper + lane % 4, i) : std::pair(upper + lane % 2 + (i & 2), (i & 5) + (lane & 2));
  };
  // `line` is the row of A or the column of B.
  const auto factor = [&](int first_slot, int quad, int line, int k, bool lane_holds_depth) {
    const int lane = line / 4 * 16 + quad * 4 + (lane_holds_depth ? k : line % 4);
    const int i = lane_holds_depth ? line % 4 : k;
    return HalfToFloat(warp.At<uint32_t>(step.slot(first_slot + i / 2))[lane] >> (i % 2 * 16));
  };
  float sums[4][8][8];
  for (int at = 0; at < kLanes * 8; ++at) {
    const int lane = at / 8;
    const int quad = lane % 16 / 4;
    const auto [row, column] = place(lane, at % 8, has(kHalfC));
    float sum = warp.At<float>(step.slot(8 + at % 8))[lane];
    for (int k = 0; k < 4; ++k)
      sum += factor(16, quad, row, k, has(kColumnMajorA)) * factor(18, quad, column, k, has(kRowMajorB));
    sums[quad][row][column] = sum;
  }
  for (int i = 0; i < 8; ++i) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto [row, column] = place(lane, i, has(kHalfD));
      warp.At<float>(step.slot(i))[lane] = sums[lane % 16 / 4][row][column];
    }
  }
  ++warp.block->counters[kMmaInstructions];
}

void EmitQuads(Decoder& d, const Product& product, int flags) {
  const bool half_c = product.c == Element::kF16;
  const bool half_d = product.d == Element::kF16;
  d.Require(half_c || !half_d);
  const std::vector<Value> c = ReadRegisters(d, d.List(3, half_c ? 4 : 8), product.c);
  std::vector<Value> sums;
  std::vector<Value> inputs;
  for (int i = 0; i < 8; ++i) {
    sums.push_back(d.Temporary(Width::k32));
    inputs.push_back(half_c ? Widen(d, c[i / 2], {Type::kHalf, 4, true}, i % 2, false) : c[i]);
  }
  for (const size_t operand : {1, 2}) {
    for (const Operand& item : d.List(operand, 2)) inputs.push_back(d.Read(item, kU32));
  }
  d.Emit(MultiplyQuads, sums, inputs).immediate = flags | (half_c ? kHalfC : 0) | (half_d ? kHalfD : 0);
  const auto narrow = [&](size_t i) { return Narrow(d, sums[i], {Type::kHalf, 2}, kNearestEven, false); };
  const std::span<const Operand> results = d.List(0, half_d ? 4 : 8);
  for (size_t i = 0; i < results.size(); ++i)
    d.Write(results[i], kU32, half_d ? PackPair(d, narrow(2 * i), narrow(2 * i + 1), 16) : sums[i]);
}

void DecodeMma(Decoder& d) {
  d.Require(d.TakeOneOf({"sp", "sp::ordered_metadata"}) < 0);
  const MatrixShape shape = d.TakeParsed(ParseMatrixShape);
  const bool column_major_a = d.TakeParsed(ParseIsColumnMajor);
  const bool column_major_b = d.TakeParsed(ParseIsColumnMajor);
  std::array<Element, 4> types{};
  for (Element& type : types) type = d.TakeParsed(ParseElement);
  const Product product = Product::Take(d, types[0], types[1], types[2], types[3]);
  ConvergeWholeWarp(d);
  if (product.a == Element::kF16 && shape == MatrixShape{8, 8, 4})
    return EmitQuads(d, product, (column_major_a ? kColumnMajorA : 0) | (column_major_b ? 0 : kRowMajorB));

  const bool is_double = product.a == Element::kF64;
  const size_t depth = shape.k / product.block_depth();
  d.Require(!column_major_a && column_major_b && product.c == product.d && shape.n == 8 &&
            shape.k % product.block_depth() == 0);
  if (shape.m == 8) {
    d.Require(depth == 1 && (is_double || product.d == Element::kS32));
    d.RequireTarget(75);
  } else {
    d.Require(shape.m == 16 && (depth == 1 || depth == 2 || (is_double && depth == 4)));
    if (is_double) d.RequireTarget(90);
    d.RequireTarget(product.a == Element::kF16 && depth == 1 ? 75 : 80);
  }
  const size_t blocks = shape.m / 8;
  const size_t sums = blocks * RegistersPerBlock(product.d);
  EmitProduct(d, product, d.List(0, sums), ReadRegisters(d, d.List(1, blocks * depth), product.a),
              ReadRegisters(d, d.List(2, depth), product.b), ReadRegisters(d, d.List(3, sums), product.c));
}

}  // namespace

void AddMmaOpcodes(Opcodes& opcodes) { opcodes.emplace("mma", DecodeMma); }

}  // namespace mydev::sim
