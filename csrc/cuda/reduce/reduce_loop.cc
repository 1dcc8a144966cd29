#include "csrc/cuda/reduce/reduce_loop.h"

#include <algorithm>
#include <limits>

#include "csrc/cuda/pointwise/layout.h"
#include "csrc/runtime/memory.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

using device::kReduceThreads;
using device::ReducePlan;

constexpr int kStepsPerThread = 4;
// A second launch pays only when a thread would have more than this many steps.
constexpr int kStepsPerSplit = 16;

struct Job {
  const DeviceOp& op;
  absl::Span<const Tensor> inputs;
  absl::Span<const ReduceOutput> outputs;
  MergedLayout kept;
  MergedLayout reduced;
  bool is_empty;
};

bool Has(DimSet dims, size_t dim) { return (dims >> dim & 1U) != 0; }

Dims OutputStrides(const Tensor* output, size_t rank, DimSet dims) {
  Dims strides(rank, 0);
  if (!output) return strides;
  const bool keeps_dims = output->sizes().size() == rank;
  for (size_t dim = 0, own = 0; dim < rank; ++dim) {
    if (!Has(dims, dim)) strides[dim] = output->stride(static_cast<int>(keeps_dims ? dim : own++));
  }
  return strides;
}

// How far apart in the first input the innermost elements of the layout are.
int64_t InnerStride(const MergedLayout& layout) {
  const int64_t stride = layout.strides[0][0];
  return stride == 0 ? std::numeric_limits<int64_t>::max() - layout.sizes[0] : stride;
}

bool FitsInt32(const Job& job) {
  MergedLayout whole = job.kept;
  whole.sizes.insert(whole.sizes.end(), job.reduced.sizes.begin(), job.reduced.sizes.end());
  for (size_t i = 0; i < whole.strides.size(); ++i) {
    whole.strides[i].insert(whole.strides[i].end(), job.reduced.strides[i].begin(), job.reduced.strides[i].end());
  }
  // The last items of a group may lie a little past the end.
  return whole.FitsInt32() && whole.numel() <= std::numeric_limits<int32_t>::max() - kMaxVectorWidth;
}

bool MovesByVectors(const Tensor& input, DimSpan inner, DimSpan outer, int width) {
  const auto aligned = [&](int64_t stride) { return stride % width == 0; };
  return inner[0] == 0 || (inner[0] == 1 && input.IsAligned(std::min(kVectorBytes, width * input.element_size())) &&
                           std::ranges::all_of(inner.subspan(1), aligned) && std::ranges::all_of(outer, aligned));
}

template <class Index>
ReducePlan<Index> MakePlan(const Job& job, int width) {
  ReducePlan<Index> plan{MakeShape<Index>(job.kept.sizes), MakeShape<Index>(job.reduced.sizes)};
  for (size_t i = 0; i < job.kept.strides.size(); ++i) {
    const Tensor* tensor = i < job.inputs.size() ? &job.inputs[i] : job.outputs[i - job.inputs.size()].tensor;
    plan.operands[i].data = tensor ? tensor->data() : nullptr;
    std::ranges::copy(job.reduced.strides[i], std::ranges::copy(job.kept.strides[i], plan.operands[i].strides).out);
  }
  plan.inner_is_kept = InnerStride(job.kept) < InnerStride(job.reduced);
  const MergedLayout& inner = plan.inner_is_kept ? job.kept : job.reduced;
  const MergedLayout& outer = plan.inner_is_kept ? job.reduced : job.kept;
  plan.inner_size = inner.sizes[0];
  plan.by_vectors = plan.inner_size % width == 0 && inner.strides[0][0] != 0;
  for (size_t i = 0; i < job.inputs.size(); ++i) {
    plan.by_vectors = plan.by_vectors && MovesByVectors(job.inputs[i], inner.strides[i], outer.strides[i], width);
  }
  const int64_t groups = CeilDiv(plan.inner_size, width);
  plan.groups = MakeDivider<Index>(groups);
  plan.group_step = plan.by_vectors ? width : 1;
  plan.item_step = plan.by_vectors ? 1 : groups;
  const int64_t all_groups = inner.numel() / plan.inner_size * groups;
  plan.columns = plan.inner_is_kept ? all_groups : outer.numel();
  plan.steps = job.is_empty ? 0 : plan.inner_is_kept ? outer.numel() : all_groups;
  return plan;
}

// Sets the plan's depth, and returns a launch with one block for each column.
template <class Index>
LaunchShape ShareOut(ReducePlan<Index>& plan, int64_t group_state_bytes) {
  const int64_t columns = PowerOfTwoAtLeast(plan.columns);
  // A warp's worth of neighbours along the innermost dimension keeps loads coalesced.
  const int64_t least = plan.inner_is_kept ? 1 : std::min<int64_t>(kWarp, PowerOfTwoAtLeast(plan.steps));
  // Across kept elements, eight vectors are a whole cache line, and narrow blocks need fewer splits to fill a device.
  const int64_t abreast = plan.by_vectors ? 8 : kWarp;
  const int64_t most = kReduceThreads / (plan.inner_is_kept ? std::min(abreast, columns) : 1);
  plan.depth = std::clamp(PowerOfTwoAtLeast(CeilDiv(plan.steps, kStepsPerThread)), least, most);
  const int64_t threads =
      std::max<int64_t>(kWarp, std::min<int64_t>(columns, kReduceThreads / plan.depth) * plan.depth);
  return {{CeilDiv(plan.columns, threads / plan.depth)},
          {threads},
          plan.inner_is_kept ? (threads + kWarp) * group_state_bytes : 0};
}

// How many blocks share each column, of which a thread would otherwise take `steps`.
absl::StatusOr<int64_t> CountSplits(const Job& job, const Kernel& kernel, int64_t steps, const LaunchShape& shape,
                                    Stream stream) {
  if (steps <= kStepsPerSplit) return 1;
  MYDEV_ASSIGN_OR_RETURN(const int64_t resident, kernel.ResidentBlocks(stream, shape.block.x));
  const int64_t splits = std::min(resident / shape.grid.x, steps / kStepsPerSplit);
  // Shorter shares are worth it to reach every multiprocessor, while partial results add a tenth of the bytes.
  const int64_t affordable = job.reduced.numel() * job.inputs[0].element_size() / (int64_t{20} * job.op.state_bytes);
  const int64_t filling = CeilDiv(GetEngine().properties(stream.device).multiprocessors, shape.grid.x);
  return std::max(splits, std::min({filling, steps / kStepsPerThread, affordable}));
}

absl::StatusOr<Kernel> FindKernel(const Job& job, DType index_type, int width) {
  std::string slots[2];
  int slot = 0;
  const auto append = [&](std::string& list, DType dtype) {
    list += Cat(list.empty() ? "Slot<" : ",Slot<", slot++, ",", KernelType(dtype), ">");
  };
  for (const Tensor& input : job.inputs) append(slots[0], input.dtype());
  for (const ReduceOutput& output : job.outputs) append(slots[1], output.dtype);
  return KernelFromFile(job.op.file, Cat("reduce<", job.op.type, ",", KernelType(index_type), ",", width, ",",
                                         job.op.state_bytes, ",SlotList<", slots[0], ">,SlotList<", slots[1], ">>"));
}

template <class Index>
absl::Status Launch(const Job& job, Stream stream) {
  const int width = std::min(kMaxVectorWidth, kVectorBytes / job.inputs[0].element_size());
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, FindKernel(job, kIndexType<Index>, width));
  ReducePlan<Index> plan = MakePlan<Index>(job, width);
  LaunchShape shape = ShareOut(plan, width * job.op.state_bytes);
  MYDEV_ASSIGN_OR_RETURN(const int64_t splits, CountSplits(job, kernel, plan.steps / plan.depth, shape, stream));
  if (splits <= 1) return kernel.LaunchWith(stream, shape, {ParamsOf(plan), job.op.params});

  MYDEV_ASSIGN_OR_RETURN(const BufferPtr partials,
                         AllocateBuffer(plan.kept.numel * splits * job.op.state_bytes, stream));
  plan.partials = partials->data();
  shape.grid.y = splits;
  MYDEV_RETURN_IF_ERROR(kernel.LaunchWith(stream, shape, {ParamsOf(plan), job.op.params}));
  plan.merging = true;
  plan.inner_is_kept = false;
  plan.columns = plan.kept.numel;
  plan.steps = splits;
  shape = ShareOut(plan, 0);
  return kernel.LaunchWith(stream, shape, {ParamsOf(plan), job.op.params});
}

}  // namespace

int64_t ReducedCount(DimSpan sizes, DimSet dims) { return Product(ReducedSizes(sizes, ~dims)); }

Dims ReducedSizes(DimSpan sizes, DimSet dims) {
  Dims result(sizes.begin(), sizes.end());
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (Has(dims, dim)) result[dim] = 1;
  }
  return result;
}

int64_t ResidentBlocks(int device, int64_t block_threads) {
  const DeviceProperties& properties = GetEngine().properties(device);
  return properties.multiprocessors * (properties.max_threads_per_multiprocessor / block_threads);
}

absl::Status Reduce(const DeviceOp& op, absl::Span<const Tensor> inputs, DimSet dims,
                    absl::Span<const ReduceOutput> outputs, Stream stream, Positions positions) {
  const DimSpan sizes = inputs[0].sizes();
  const Dims kept_sizes = ReducedSizes(sizes, dims);
  const Dims reduced_sizes = ReducedSizes(sizes, ~dims);
  if (Product(kept_sizes) == 0) return absl::OkStatus();
  MYDEV_REQUIRE(inputs.size() + outputs.size() <= device::kMaxReduceOperands, kInternal, "too many operands for ",
                op.type);

  absl::InlinedVector<Dims, 4> strides;
  for (const Tensor& input : inputs) strides.push_back(input.BroadcastStrides(sizes));
  for (const ReduceOutput& output : outputs) strides.push_back(OutputStrides(output.tensor, sizes.size(), dims));
  const absl::InlinedVector<DimSpan, 4> spans(strides.begin(), strides.end());

  Job job{op, inputs, outputs, {}, {}, Product(reduced_sizes) == 0};
  MYDEV_ASSIGN_OR_RETURN(job.kept, MergeDims(kept_sizes, spans, DimOrder::kByStrides));
  MYDEV_ASSIGN_OR_RETURN(job.reduced,
                         MergeDims(job.is_empty ? DimSpan() : DimSpan(reduced_sizes), spans,
                                   positions == Positions::kUnused ? DimOrder::kByStrides : DimOrder::kKeep));
  MYDEV_REQUIRE(job.kept.sizes.size() + job.reduced.sizes.size() <= device::kMaxRank, kUnimplemented, "more than ",
                device::kMaxRank, " dimensions cannot be merged. Make the input contiguous, or reshape it.");
  return WithIndexType(FitsInt32(job), [&]<class Index>(Index) { return Launch<Index>(job, stream); });
}

}  // namespace mydev::cuda
