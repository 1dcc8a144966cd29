#include "csrc/cuda/ops/elementwise.h"

#include <algorithm>
#include <mutex>
#include <shared_mutex>

#include "absl/container/flat_hash_map.h"
#include "csrc/cuda/kernel_cache.h"
#include "csrc/cuda/ops/layout.h"

namespace mydev::cuda {
namespace {

using Kind = Operand::Kind;

constexpr int kBlockThreads = 256;
constexpr int kSinglesPerThread = 2;
constexpr int kTypicalOperands = 6;

struct Loop {
  const DeviceFunction& function;
  DType dtype;
  bool assigns_first;
  absl::InlinedVector<const Operand*, kTypicalOperands> operands;

  DType DTypeOf(const Operand& operand) const { return operand.dtype.value_or(dtype); }
};

bool IsStrided(const Operand& operand) { return operand.tensor || operand.kind == Kind::kOffset; }

int WidthOf(const Loop& loop) {
  int width = loop.function.vectorize ? kMaxVectorWidth : 1;
  for (const Operand* operand : loop.operands) {
    // Accesses through pointers coalesce only if neighbouring threads hold neighbouring elements.
    if (operand->kind == Kind::kAddress) return 1;
    if (operand->tensor) width = std::min(width, kVectorBytes / operand->tensor->element_size());
  }
  return width;
}

bool MovesByVectors(const Operand& operand, DimSpan strides, int width) {
  if (!operand.tensor || (operand.kind == Kind::kRead && strides[0] == 0)) return true;
  return strides[0] == 1 && operand.tensor->IsAligned(width * operand.tensor->element_size()) &&
         std::all_of(strides.begin() + 1, strides.end(), [&](int64_t stride) { return stride % width == 0; });
}

std::string OperandType(const Operand& operand, DType dtype) {
  switch (operand.kind) {
    case Kind::kRead:
      return Instantiate("Read", operand.tensor->dtype(), dtype);
    case Kind::kWrite:
      return Instantiate("Write", operand.tensor->dtype());
    case Kind::kAddress:
      return Instantiate("AddressOf", operand.tensor->dtype());
    case Kind::kOffset:
      return "OffsetOf";
    case Kind::kScalar:
      return Instantiate("Constant", ComputeType(dtype));
    case Kind::kStruct:
      break;
  }
  return Instantiate("Constant", operand.type_name);
}

absl::StatusOr<Kernel> MakeKernel(const Loop& loop, DType index_type, int width) {
  std::string types;
  for (const Operand* operand : loop.operands) {
    types += Cat(types.empty() ? "" : ",", OperandType(*operand, loop.DTypeOf(*operand)));
  }
  const std::string source =
      Cat("#include \"csrc/cuda/kernels/elementwise.cuh\"\n#include \"csrc/cuda/kernels/", loop.function.file,
          "\"\nnamespace mydev::device { ", loop.assigns_first ? "MYDEV_MAP_FUNCTION(" : "MYDEV_FOR_EACH_FUNCTION(",
          loop.function.name, "); }");
  return KernelFromPrelude(source, Instantiate("elementwise", "Function", index_type, width, types));
}

// Spelling out a kernel's source takes longer than launching it, so kernels are remembered under a shorter key.
absl::StatusOr<Kernel> FindKernel(const Loop& loop, DType index_type, int width) {
  static auto& mutex = *new std::shared_mutex;
  static auto& kernels = *new absl::flat_hash_map<std::string, Kernel>;

  thread_local std::string key;
  key.assign(loop.function.file).append(loop.function.name);
  key += {'\0', static_cast<char>(loop.assigns_first), static_cast<char>(index_type), static_cast<char>(width)};
  for (const Operand* operand : loop.operands) {
    key += {static_cast<char>(operand->kind), static_cast<char>(loop.DTypeOf(*operand)),
            static_cast<char>(operand->tensor ? operand->tensor->dtype() : DType{})};
    key += operand->type_name;
  }
  {
    const std::shared_lock lock(mutex);
    if (const auto found = kernels.find(key); found != kernels.end()) return found->second;
  }
  MYDEV_ASSIGN_OR_RETURN(Kernel kernel, MakeKernel(loop, index_type, width));
  const std::unique_lock lock(mutex);
  return kernels.try_emplace(key, std::move(kernel)).first->second;
}

template <class Index>
absl::Status Launch(const Loop& loop, const MergedLayout& layout, Stream stream) {
  const int width = WidthOf(loop);
  bool by_vectors = width > 1 && (layout.sizes.size() == 1 || layout.sizes[0] % width == 0);
  const device::Shape<Index> shape = MakeShape<Index>(layout.sizes);
  Index vector_count = 0;

  absl::InlinedVector<device::Strided<Index>, kTypicalOperands> strided(layout.strides.size());
  absl::InlinedVector<ScalarBytes, kTypicalOperands> scalars(loop.operands.size());
  absl::InlinedVector<KernelArgument, kTypicalOperands + 2> arguments{{&shape, sizeof shape},
                                                                      {&vector_count, sizeof vector_count}};
  for (size_t i = 0, next = 0; i < loop.operands.size(); ++i) {
    const Operand& operand = *loop.operands[i];
    if (IsStrided(operand)) {
      by_vectors = by_vectors && MovesByVectors(operand, layout.strides[next], width);
      strided[next] = MakeStrided<Index>(operand.tensor ? operand.tensor->data() : nullptr, layout.strides[next]);
      arguments.push_back({&strided[next++], sizeof(strided[0])});
    } else if (operand.kind == Kind::kScalar) {
      scalars[i] = Encode(operand.value, loop.DTypeOf(operand));
      arguments.push_back({&scalars[i], static_cast<size_t>(ElementSize(ComputeType(loop.DTypeOf(operand))))});
    } else {
      arguments.push_back({operand.bytes.data(), operand.bytes.size()});
    }
  }
  if (by_vectors) vector_count = shape.numel / width;

  const int64_t threads = CeilDiv(shape.numel, by_vectors ? width : kSinglesPerThread);
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, FindKernel(loop, kIndexType<Index>, width));
  const int64_t block = std::min<int64_t>(kBlockThreads, RoundUp(threads, 32));
  return kernel.LaunchWith(stream, {{CeilDiv(threads, block)}, {block}}, arguments);
}

absl::Status Run(const Loop& loop, DimSpan sizes, Stream stream) {
  if (Product(sizes) == 0) return absl::OkStatus();
  absl::InlinedVector<Dims, kTypicalOperands> strides;
  for (const Operand* operand : loop.operands) {
    if (IsStrided(*operand))
      strides.push_back(operand->tensor ? operand->tensor->BroadcastStrides(sizes) : operand->strides);
  }
  const absl::InlinedVector<DimSpan, kTypicalOperands> spans(strides.begin(), strides.end());
  MYDEV_ASSIGN_OR_RETURN(const MergedLayout layout, MergeDims(sizes, spans, DimOrder::kByStrides));
  return WithIndexType(layout.FitsInt32(), [&]<class Index>(Index) { return Launch<Index>(loop, layout, stream); });
}

Operand WithKind(Kind kind, Tensor tensor) {
  Operand operand = Operand::Exact(std::move(tensor));
  operand.kind = kind;
  return operand;
}

}  // namespace

Operand::Operand(Tensor tensor) : kind(Kind::kRead), tensor(std::move(tensor)) {}
Operand::Operand(Scalar value) : kind(Kind::kScalar), value(value) {}

Operand Operand::Exact(Tensor tensor) {
  Operand operand(std::move(tensor));
  operand.dtype = operand.tensor->dtype();
  return operand;
}

Operand Operand::Exact(Scalar value, DType dtype) {
  Operand operand(value);
  operand.dtype = dtype;
  return operand;
}

Operand Operand::Result(Tensor tensor) { return WithKind(Kind::kWrite, std::move(tensor)); }
Operand Operand::Address(Tensor tensor) { return WithKind(Kind::kAddress, std::move(tensor)); }

Operand Operand::Offset(DimSpan strides) {
  Operand operand(Kind::kOffset);
  operand.strides.assign(strides.begin(), strides.end());
  return operand;
}

absl::Status Map(const DeviceFunction& function, DType dtype, const Tensor& out, absl::Span<const Operand> operands,
                 Stream stream) {
  const Operand result = Operand::Result(out);
  Loop loop{function, dtype, true, {&result}};
  for (const Operand& operand : operands) loop.operands.push_back(&operand);
  return Run(loop, out.sizes(), stream);
}

absl::Status ForEach(const DeviceFunction& function, DType dtype, DimSpan sizes, absl::Span<const Operand> operands,
                     Stream stream) {
  Loop loop{function, dtype, false, {}};
  for (const Operand& operand : operands) loop.operands.push_back(&operand);
  return Run(loop, sizes, stream);
}

}  // namespace mydev::cuda
