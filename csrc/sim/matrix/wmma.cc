// wmma. The manual leaves the layout of its fragments open; here each is a list of mma's tiles.
#include <algorithm>
#include <cstring>

#include "csrc/sim/async/shared.h"
#include "csrc/sim/matrix/product.h"

namespace mydev::sim {
namespace {

enum Role : uint8_t { kLeft, kRight, kSum };

// The tiles of a product: `rows` by `columns` of them, each `height` blocks high and `depth` blocks deep.
struct Tiling {
  Tiling(MatrixShape shape, Element factor)
      : height(shape.m == 8 ? 1 : 2),
        rows(shape.m / 8 / height),
        columns(shape.n / 8),
        depth(shape.k / 4 / ElementsPerRegister(factor)) {}

  size_t height, rows, columns, depth;
};

void RequireShapeOfFactor(Decoder& d, MatrixShape shape, Element factor) {
  const int bits = BitsOf(factor);
  if (bits == 8 || bits == 16) {
    d.Require(factor != Element::kE4m3 && factor != Element::kE5m2 && shape.k == 16 && shape.m * shape.n == 256 &&
              shape.m >= 8 && shape.n >= 8);
  } else if (bits == 32) {
    d.Require(factor == Element::kTf32 && shape == MatrixShape{16, 16, 8});
  } else {
    d.Require(shape == MatrixShape{8, 8, 4 * ElementsPerRegister(factor)});
  }
  if (factor != Element::kF16) d.RequireTarget(bits <= 8 ? 75 : 80);
}

// A factor that goes with an accumulator of this shape and type.
Element FactorFor(MatrixShape shape, Element sum) {
  if (sum == Element::kS32 && shape.k == 128) return Element::kB1;
  if (sum == Element::kS32) return shape.k == 32 ? Element::kS4 : Element::kS8;
  if (sum == Element::kF32) return shape.k == 8 ? Element::kTf32 : Element::kF16;
  return sum;
}

// A fragment of f16 factors always has 8 registers, which repeat if the matrix is small.
size_t FactorRegisters(Element factor, size_t distinct) { return factor == Element::kF16 ? 8 : distinct; }

// Where the first element of a register lies. Lane 4 g + t has it `g` lines and `t * per_lane` elements further on.
struct alignas(8) Place {
  uint16_t line;
  uint16_t along;
  uint8_t per_lane;
  uint8_t bits;
  uint16_t lines_are_contiguous;
};

std::vector<Place> PlacesOf(Role role, const Tiling& tiling, Element element, bool lines_are_contiguous) {
  const int per_lane = role == kSum ? 2 : ElementsPerRegister(element);
  std::vector<Place> places;
  const auto add = [&](size_t line, size_t along) {
    places.push_back({static_cast<uint16_t>(line), static_cast<uint16_t>(along), static_cast<uint8_t>(per_lane),
                      static_cast<uint8_t>(BitsOf(element)), lines_are_contiguous});
  };
  const size_t height = role == kRight ? 1 : tiling.height;
  for (size_t outer = 0; outer < (role == kRight ? tiling.columns : tiling.rows); ++outer) {
    for (size_t inner = 0; inner < (role == kSum ? tiling.columns : tiling.depth); ++inner) {
      for (size_t block = 0; block < height; ++block) {
        for (int i = 0; i < (role == kSum ? RegistersPerBlock(element) : 1); ++i)
          add((outer * height + block) * 8, inner * 4 * per_lane + i);
      }
    }
  }
  return places;
}

// (start of the matrix, stride in elements) -> address
void FindElements(Warp& warp, const Step& step) {
  const auto place = std::bit_cast<Place>(step.immediate);
  const LaneReader<uint64_t> starts(warp, step.slots[1]);
  const LaneReader<int32_t> strides(warp, step.slots[2]);
  SetLanes<uint64_t>(warp, step.slots[0], [&](int lane) {
    const int64_t line = place.line + lane / 4;
    const int64_t along = place.along + lane % 4 * place.per_lane;
    const int64_t index = place.lines_are_contiguous != 0 ? line * strides[lane] + along : along * strides[lane] + line;
    return starts[lane] + index * place.bits / 8;
  });
}

// `immediate` is the offset within a lane's part of the register.
template <bool kLoads>
void MoveElements(Warp& warp, const Step& step) {
  for (int lane = 0; lane < kLanes; ++lane) {
    char* const host = warp.block->addresses[0].host[lane];
    char* const part = warp.At<char>(step.slots[0]) + lane * std::max<size_t>(step.bytes, 4) + step.immediate;
    if (warp.block->kernel->strict) {
      using enum RaceDetector::Access;
      const RaceDetector::Access store = std::memcmp(host, part, step.bytes) == 0 ? kRewrite : kWrite;
      WatchResolved(warp, step, lane, kLoads ? kRead : store);
    }
    std::memcpy(kLoads ? part : host, kLoads ? host : part, step.bytes);
  }
}

template <bool kLoads>
void DecodeFragmentCopy(Decoder& d) {
  const auto role = static_cast<Role>(d.RequireOneOf({"a", "b", kLoads ? "c" : "d"}));
  const MatrixShape shape = d.TakeParsed(ParseMatrixShape);
  const Element element = d.TakeParsed(ParseElement);
  const bool lines_are_contiguous = d.TakeParsed(ParseIsColumnMajor) == (role == kRight);
  const Element factor = role == kSum ? FactorFor(shape, element) : element;
  RequireShapeOfFactor(d, shape, factor);
  d.Require(role == kSum ? element == Element::kF16 || element >= Element::kF64
                         : kLoads && (lines_are_contiguous || BitsOf(element) >= 8));
  ConvergeWholeWarp(d);

  const int lines = role == kRight ? shape.n : shape.m;
  const int length = role == kSum ? shape.n : shape.k;
  const Value start = ReadGenericAddress(d, d.operand(kLoads ? 1 : 0), d.TakeSpace());
  const Value stride = d.operand_count() > 2 ? d.Read(2, kU32) : d.Constant(lines_are_contiguous ? length : lines);
  const std::vector<Place> places = PlacesOf(role, Tiling(shape, factor), element, lines_are_contiguous);
  const std::span<const Operand> items =
      d.List(kLoads ? 0 : 1, role == kSum ? places.size() : FactorRegisters(element, places.size()));
  const Type type = RegisterTypeOf(element);
  const int bytes = lines_are_contiguous ? type.bytes : BitsOf(element) / 8;
  const std::vector<Value> stored = kLoads ? std::vector<Value>() : ReadRegisters(d, items, element);
  std::vector<Value> loaded;
  for (size_t i = 0; i < places.size(); ++i) {
    const Value value = kLoads ? loaded.emplace_back(d.Temporary(WidthOf(type))) : stored[i];
    const std::span<const Value> one(&value, 1);
    Place place = places[i];
    for (int offset = 0; offset < type.bytes; offset += bytes, ++place.along) {
      const Value address = d.Compute(FindElements, Width::k64, {start, stride});
      d.last_step().immediate = std::bit_cast<uint64_t>(place);
      const Access access = EmitResolve(d, {address}, bytes, {.reads = kLoads, .writes = !kLoads});
      EmitAccess(d, MoveElements<kLoads>, one.first(kLoads ? 1 : 0), one.first(kLoads ? 0 : 1), bytes, access)
          .immediate = offset;
    }
  }
  // Write may take over a temporary, and some are written twice.
  for (size_t i = 0; kLoads && i < items.size(); ++i) d.Write(items[i], type, d.Copy(loaded[i % loaded.size()]));
}

void DecodeWmma(Decoder& d) {
  const MatrixShape shape = d.TakeParsed(ParseMatrixShape);
  const bool column_major_a = d.TakeParsed(ParseIsColumnMajor);
  const bool column_major_b = d.TakeParsed(ParseIsColumnMajor);
  // With f16 factors, only the types of D and C are named.
  std::array types = {d.TakeParsed(ParseElement), Element::kF16, Element::kF16, d.TakeParsed(ParseElement)};
  if (types[3] != Element::kF16 && types[3] != Element::kF32)
    types = {types[0], types[3], d.TakeParsed(ParseElement), d.TakeParsed(ParseElement)};
  const Product product = Product::Take(d, types[0], types[1], types[2], types[3]);
  RequireShapeOfFactor(d, shape, product.a);
  d.Require(product.a == product.b && (BitsOf(product.a) >= 8 || (!column_major_a && column_major_b)));
  ConvergeWholeWarp(d);

  const auto [height, rows, columns, depth] = Tiling(shape, product.a);
  // Copies, since one tile's result may be in a register that a later tile reads.
  const auto read = [&](size_t operand, size_t count, Element element) {
    std::vector<Value> values = ReadRegisters(d, d.List(operand, count), element);
    for (Value& value : values) value = d.Copy(value);
    return values;
  };
  const size_t per_c = height * RegistersPerBlock(product.c);
  const size_t per_d = height * RegistersPerBlock(product.d);
  const std::vector<Value> a = read(1, FactorRegisters(product.a, rows * height * depth), product.a);
  const std::vector<Value> b = read(2, FactorRegisters(product.b, columns * depth), product.b);
  const std::vector<Value> c = read(3, rows * columns * per_c, product.c);
  for (size_t tile = 0; tile < rows * columns; ++tile) {
    EmitProduct(d, product, d.List(0, rows * columns * per_d).subspan(tile * per_d, per_d),
                std::span(a).subspan(tile / columns * height * depth, height * depth),
                std::span(b).subspan(tile % columns * depth, depth), std::span(c).subspan(tile * per_c, per_c));
  }
}

}  // namespace

void AddWmmaOpcodes(Opcodes& opcodes) {
  opcodes.insert(
      {{"wmma.load", DecodeFragmentCopy<true>}, {"wmma.store", DecodeFragmentCopy<false>}, {"wmma.mma", DecodeWmma}});
}

}  // namespace mydev::sim
