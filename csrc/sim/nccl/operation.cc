#include "csrc/sim/nccl/operation.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "csrc/sim/error.h"
#include "csrc/sim/isa/small_float.h"

namespace mydev::sim::nccl {
namespace {

// In the order of ncclRedOp_t.
enum Reduction : int { kSum, kProduct, kMax, kMin, kAverage };

// Integers wrap around, as on a GPU.
template <class T>
T Fold(int reduction, T a, T b) {
  if (reduction == kMax) return std::max(a, b);
  if (reduction == kMin) return std::min(a, b);
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  return static_cast<T>(reduction == kProduct ? static_cast<Wide>(a) * static_cast<Wide>(b)
                                              : static_cast<Wide>(a) + static_cast<Wide>(b));
}

template <class T>
T Unchanged(T value) {
  return value;
}

template <class Stored, auto kWiden = Unchanged<Stored>, auto kNarrow = Unchanged<Stored>>
void CombineAs(const Signature& signature, const std::vector<std::string>& parts, void* output) {
  for (size_t i = 0; i < signature.count; ++i) {
    const auto element = [&](const std::string& part) {
      Stored stored;
      std::memcpy(&stored, part.data() + i * sizeof(Stored), sizeof(Stored));
      return kWiden(stored);
    };
    auto total = element(parts[0]);
    for (size_t rank = 1; rank < parts.size(); ++rank) total = Fold(signature.reduction, total, element(parts[rank]));
    if (signature.reduction == kAverage) total /= static_cast<decltype(total)>(parts.size());
    static_cast<Stored*>(output)[i] = static_cast<Stored>(kNarrow(total));
  }
}

struct Type {
  size_t bytes;
  decltype(&Combine) combine;
};

// In the order of ncclDataType_t, without the 8-bit floats, which need a newer GPU.
constexpr std::array<Type, 10> kTypes = {{{1, CombineAs<int8_t>},
                                          {1, CombineAs<uint8_t>},
                                          {4, CombineAs<int32_t>},
                                          {4, CombineAs<uint32_t>},
                                          {8, CombineAs<int64_t>},
                                          {8, CombineAs<uint64_t>},
                                          {2, CombineAs<uint16_t, HalfToFloat, FloatToHalf>},
                                          {4, CombineAs<float>},
                                          {8, CombineAs<double>},
                                          {2, CombineAs<uint16_t, BfloatToFloat, FloatToBfloat>}}};

template <class... Pieces>
void Demand(bool condition, const Pieces&... otherwise) {
  if (!condition) throw Failure(kInvalidArgument, Concat(otherwise...));
}

void CheckBuffer(const char* name, const void* buffer, size_t bytes, size_t alignment, int device) {
  if (bytes == 0) return;
  const auto address = reinterpret_cast<CUdeviceptr>(buffer);
  CUdeviceptr base = 0;
  size_t size = 0;
  unsigned memory_type = 0;
  int owner = -1;
  cuPointerGetAttribute(&base, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address);
  cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, address);
  cuPointerGetAttribute(&memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
  cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
  Demand(memory_type == CU_MEMORYTYPE_DEVICE && owner == device, name, " is not memory of device ", device);
  Demand(bytes <= base + size - address, name, " ends before its ", bytes, " bytes do");
  Demand(address % alignment == 0, name, " is not aligned to its type");
}

}  // namespace

std::string Signature::Text() const {
  constexpr std::array kNames = {"Broadcast", "Reduce", "AllReduce", "ReduceScatter", "AllGather", "Send", "Recv"};
  return Concat("nccl", kNames[static_cast<int>(function)], "(count ", count, ", datatype ", type, ", op ", reduction,
                ", root ", root, ")");
}

size_t Operation::PartBytes() const { return signature.count * kTypes[signature.type].bytes; }

size_t Operation::InputBytes(int rank, int size) const {
  const Function function = signature.function;
  if (function == Function::kRecv || (function == Function::kBroadcast && rank != signature.root)) return 0;
  return PartBytes() * (function == Function::kReduceScatter ? size : 1);
}

size_t Operation::OutputBytes(int rank, int size) const {
  const Function function = signature.function;
  if (function == Function::kSend || (function == Function::kReduce && rank != signature.root)) return 0;
  return PartBytes() * (function == Function::kAllGather ? size : 1);
}

void CheckArguments(const Operation& operation, int rank, int size, int device) {
  const Signature& signature = operation.signature;
  Demand(static_cast<size_t>(signature.type) < kTypes.size(), "invalid datatype ", signature.type);
  Demand(signature.reduction >= kSum && signature.reduction <= kAverage, "invalid op ", signature.reduction);
  Demand(signature.root >= 0 && signature.root < size, "invalid root ", signature.root);
  Demand(operation.peer >= 0 && operation.peer < size, "invalid peer ", operation.peer);
  const size_t input_bytes = operation.InputBytes(rank, size);
  const size_t output_bytes = operation.OutputBytes(rank, size);
  CheckBuffer("sendbuff", operation.input, input_bytes, kTypes[signature.type].bytes, device);
  CheckBuffer("recvbuff", operation.output, output_bytes, kTypes[signature.type].bytes, device);

  const auto input = reinterpret_cast<uintptr_t>(operation.input);
  const auto output = reinterpret_cast<uintptr_t>(operation.output);
  const size_t own_part = rank * operation.PartBytes();
  const bool in_place = input + (signature.function == Function::kReduceScatter ? own_part : 0) ==
                        output + (signature.function == Function::kAllGather ? own_part : 0);
  Demand(in_place || std::max(input, output) >= std::min(input + input_bytes, output + output_bytes),
         "sendbuff and recvbuff overlap, but not as an in-place operation's do");
}

void Combine(const Signature& signature, const std::vector<std::string>& parts, void* output) {
  kTypes[signature.type].combine(signature, parts, output);
}

}  // namespace mydev::sim::nccl
