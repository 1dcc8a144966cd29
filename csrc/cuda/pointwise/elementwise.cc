#include "csrc/cuda/pointwise/elementwise.h"

#include <algorithm>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/container/flat_hash_map.h"
#include "csrc/cuda/jit/kernel_cache.h"
#include "csrc/cuda/pointwise/elementwise_walk.h"

namespace mydev::cuda {
namespace {

using Kind = Operand::Kind;

constexpr int kBlockThreads = 256;
// Fewer threads than this go in blocks of half the size, which reach more multiprocessors.
constexpr int64_t kManyThreads = 1 << 16;
constexpr int kSinglesPerThread = 2;
constexpr int kTypicalOperands = 6;

struct Loop {
  const DeviceFunction& function;
  DType dtype;
  bool assigns_first;
  absl::InlinedVector<const Operand*, kTypicalOperands> operands;
  const Operand* turned = nullptr;  // Through shared memory.

  DType DTypeOf(const Operand& operand) const { return operand.dtype.value_or(dtype); }
};

bool IsStrided(const Operand& operand) { return operand.tensor || operand.kind == Kind::kOffset; }

int WidthOf(const Loop& loop) {
  if (!loop.function.vectorize) return 1;
  int widest = kVectorBytes / kMaxVectorWidth;
  for (const Operand* operand : loop.operands) {
    // Accesses through pointers coalesce only if neighbouring threads hold neighbouring elements.
    if (operand->kind == Kind::kAddress) return 1;
    if (operand->tensor) widest = std::max(widest, operand->tensor->element_size());
  }
  return kVectorBytes / widest;
}

std::string OperandType(const Loop& loop, const Operand& operand) {
  const DType dtype = loop.DTypeOf(operand);
  switch (operand.kind) {
    case Kind::kRead:
      return Instantiate(&operand == loop.turned ? "Turned" : "Read", operand.tensor->dtype(), dtype);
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
    types += Cat(types.empty() ? "" : ",", OperandType(loop, *operand));
  }
  const std::string_view file = loop.turned ? "elementwise_turning.cuh" : "elementwise.cuh";
  MYDEV_ASSIGN_OR_RETURN(const std::string includes, IncludeLines({file, loop.function.file}));
  const std::string source =
      Cat(includes, "namespace mydev::device { ",
          loop.assigns_first ? "MYDEV_MAP_FUNCTION(" : "MYDEV_FOR_EACH_FUNCTION(", loop.function.name, "); }");
  return KernelFromPrelude(source, loop.turned ? Instantiate("elementwise_turning", "Function", index_type, types)
                                               : Instantiate("elementwise", "Function", index_type, width, types));
}

// Spelling out a kernel's source takes longer than launching it, so each thread remembers kernels under a shorter key.
// The result is good until the next call.
absl::StatusOr<const Kernel*> FindKernel(const Loop& loop, DType index_type, int width) {
  thread_local absl::flat_hash_map<std::string, Kernel> kernels;

  size_t length = loop.function.file.size() + loop.function.name.size() + 3;
  for (const Operand* operand : loop.operands) length += operand->type_name.size() + 4;
  absl::FixedArray<char> key(length);
  char* end = key.data();
  const auto append = [&](std::string_view text, auto... codes) {
    end = std::ranges::copy(text, end).out;
    ((*end++ = static_cast<char>(codes)), ...);
  };
  append(loop.function.file);
  append(loop.function.name, loop.assigns_first, index_type, width);
  for (const Operand* operand : loop.operands) {
    append(operand->type_name, operand->kind, operand == loop.turned, loop.DTypeOf(*operand),
           operand->tensor ? operand->tensor->dtype() : DType{});
  }
  const absl::string_view name(key.data(), length);
  if (const auto found = kernels.find(name); found != kernels.end()) return &found->second;
  MYDEV_ASSIGN_OR_RETURN(Kernel kernel, MakeKernel(loop, index_type, width));
  return &kernels.try_emplace(name, std::move(kernel)).first->second;
}

// The kernel's arguments are `plan`, then the operands.
template <class Index>
absl::Status Launch(const Loop& loop, const MergedLayout& layout, int width, const LaunchShape& shape,
                    absl::Span<const KernelArgument> plan, Stream stream) {
  absl::FixedArray<device::Strided<Index>, kTypicalOperands> strided(layout.strides.size());
  absl::FixedArray<ScalarBytes, kTypicalOperands> scalars(loop.operands.size());
  absl::FixedArray<KernelArgument> arguments(plan.size() + loop.operands.size());
  KernelArgument* argument = std::ranges::copy(plan, arguments.data()).out;
  for (size_t i = 0, next = 0; i < loop.operands.size(); ++i) {
    const Operand& operand = *loop.operands[i];
    if (IsStrided(operand)) {
      strided[next] = MakeStrided<Index>(operand.tensor ? operand.tensor->data() : nullptr, layout.strides[next]);
      *argument++ = {&strided[next++], sizeof(strided[0])};
    } else if (operand.kind == Kind::kScalar) {
      scalars[i] = Encode(operand.value, loop.DTypeOf(operand));
      *argument++ = {&scalars[i], static_cast<size_t>(ElementSize(ComputeType(loop.DTypeOf(operand))))};
    } else {
      *argument++ = {operand.bytes.data(), operand.bytes.size()};
    }
  }
  MYDEV_ASSIGN_OR_RETURN(const Kernel* kernel, FindKernel(loop, kIndexType<Index>, width));
  return kernel->LaunchWith(stream, shape, arguments);
}

template <class Index>
absl::Status LaunchWalk(const Loop& loop, const MergedLayout& layout, int width, Walk walk, Stream stream) {
  const device::Shape<Index> shape = MakeShape<Index>(layout.sizes);
  const Index vector_count = walk.by_vectors ? shape.numel / width : 0;
  const device::Repeats<Index> repeats = {static_cast<Index>(shape.numel - walk.cut), walk.repeats};
  const int64_t threads = CeilDiv(shape.numel, walk.by_vectors ? width : walk.repeats > 1 ? 1 : kSinglesPerThread);
  const int64_t block =
      threads >= kManyThreads ? kBlockThreads : std::min<int64_t>(kBlockThreads / 2, RoundUp(threads, kWarp));
  return Launch<Index>(loop, layout, width, {{CeilDiv(threads, block)}, {block}},
                       {{&shape, sizeof shape}, {&vector_count, sizeof vector_count}, {&repeats, sizeof repeats}},
                       stream);
}

template <class Index>
absl::Status LaunchTurning(Loop loop, MergedLayout layout, const Turning& turning, const Tensor* turned,
                           Stream stream) {
  loop.turned =
      *std::ranges::find_if(loop.operands, [&](auto* each) { return each->tensor && &*each->tensor == turned; });
  std::swap(layout.sizes[1], layout.sizes[turning.dim]);
  for (Dims& strides : layout.strides) std::swap(strides[1], strides[turning.dim]);
  device::TurningPlan<Index> plan = {};
  for (const size_t dim : {0, 1}) {
    plan.sizes[dim] = static_cast<Index>(layout.sizes[dim]);
    plan.sides[dim] = turning.sides[dim];
    layout.sizes[dim] = CeilDiv(layout.sizes[dim], turning.sides[dim].length);
  }
  plan.tiles = MakeShape<Index>(layout.sizes);
  return Launch<Index>(loop, layout, 1, {{plan.tiles.numel}, {device::kTurningThreads}, turning.shared_bytes},
                       {{&plan, sizeof plan}}, stream);
}

absl::Status MergeOperands(const Loop& loop, DimSpan sizes, MergedLayout& layout) {
  absl::InlinedVector<Dims, kTypicalOperands> strides;
  for (const Operand* operand : loop.operands) {
    if (IsStrided(*operand))
      strides.push_back(operand->tensor ? operand->tensor->BroadcastStrides(sizes) : operand->strides);
  }
  const absl::InlinedVector<DimSpan, kTypicalOperands> spans(strides.begin(), strides.end());
  MYDEV_ASSIGN_OR_RETURN(layout, MergeDims(sizes, spans, DimOrder::kByStrides));
  return absl::OkStatus();
}

absl::Status Run(const Loop& loop, DimSpan sizes, Stream stream) {
  const int64_t numel = Product(sizes);
  if (numel == 0) return absl::OkStatus();
  absl::InlinedVector<WalkedOperand, kTypicalOperands> walked;
  bool all_contiguous = true;
  for (const Operand* operand : loop.operands) {
    if (!IsStrided(*operand)) continue;
    const Tensor* tensor = operand->tensor ? &*operand->tensor : nullptr;
    walked.push_back({tensor, operand->kind == Kind::kRead});
    all_contiguous = all_contiguous && tensor && tensor->sizes() == sizes && tensor->IsContiguous();
  }
  MergedLayout layout;
  if (all_contiguous) {  // The usual case, in which merging would be a tenth of the host's work for an op.
    layout.sizes.push_back(numel);
    for (size_t i = 0; i < walked.size(); ++i) layout.strides.emplace_back().push_back(1);
  } else {
    MYDEV_RETURN_IF_ERROR(MergeOperands(loop, sizes, layout));
  }
  const bool fits_int32 = layout.FitsInt32();
  const int width = WidthOf(loop);
  if (const auto turning =
          width > 1 && loop.assigns_first ? PlanTurning(layout, walked, stream.device) : std::nullopt) {
    return WithIndexType(fits_int32, [&]<class Index>(Index) {
      return LaunchTurning<Index>(loop, layout, *turning, walked[turning->operand].tensor, stream);
    });
  }
  const Walk walk = PlanWalk(layout, walked, width, stream.device);
  return WithIndexType(fits_int32,
                       [&]<class Index>(Index) { return LaunchWalk<Index>(loop, layout, width, walk, stream); });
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
