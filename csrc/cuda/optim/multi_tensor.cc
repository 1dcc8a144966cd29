#include "csrc/cuda/optim/multi_tensor.h"

#include <cstring>

#include "csrc/cuda/jit/kernel_cache.h"
#include "csrc/runtime/memory.h"

namespace mydev::cuda {

absl::Status ForEachTable(const TensorLists& lists, absl::Span<const Scalar> numbers,
                          absl::FunctionRef<absl::Status(const device::TensorTable&, const LaunchShape&)> launch) {
  const std::vector<Tensor>& first = lists.front();
  for (size_t position = 0; position < first.size();) {
    device::TensorTable table{};
    int64_t blocks = 0;
    for (; position < first.size() && table.count < device::kMaxTableRows; ++position) {
      const int64_t numel = first[position].numel();
      if (numel == 0) continue;
      device::TensorRow& row = table.rows[table.count++];
      for (size_t list = 0; list < lists.size(); ++list) row.data[list] = lists[list][position].data();
      if (!numbers.empty()) {
        const ScalarBytes number = Encode(numbers[numbers.size() == 1 ? 0 : position], first[position].dtype());
        std::memcpy(row.number, number.bytes.data(), sizeof row.number);
      }
      row.numel = numel;
      row.first_block = blocks;
      blocks += CeilDiv(numel, device::kListChunk);
    }
    if (blocks > 0) MYDEV_RETURN_IF_ERROR(launch(table, {{blocks}, {device::kListThreads}}));
  }
  return absl::OkStatus();
}

absl::Status MapLists(const DeviceFunction& function, const TensorLists& lists, const std::optional<Tensor>& shared,
                      absl::Span<const Scalar> numbers, Stream stream) {
  MYDEV_ASSIGN_OR_RETURN(const std::string includes,
                         IncludeLines({"elementwise.cuh", "multi_tensor.cuh", function.file}));
  const std::string source = Cat(includes, "namespace mydev::device { MYDEV_MAP_FUNCTION(", function.name, "); }");
  const std::string name = Instantiate("map_lists", "Function", lists[0][0].dtype(), function.vectorize ? 4 : 1,
                                       lists.size() - 1, shared.has_value(), !numbers.empty());
  MYDEV_ASSIGN_OR_RETURN(const Kernel kernel, KernelFromPrelude(source, name));
  const void* shared_data = shared ? shared->data() : nullptr;
  return ForEachTable(lists, numbers, [&](const device::TensorTable& table, const LaunchShape& shape) {
    return kernel.Launch(stream, shape, table, shared_data);
  });
}

absl::Status NormLists(const TensorLists& lists, NormOrder order, Stream stream) {
  const DType dtype = lists[0][0].dtype();
  const int power = static_cast<int>(order);
  MYDEV_ASSIGN_OR_RETURN(const Kernel by_chunk, GetKernel("multi_tensor.cuh", "norm_chunks", dtype, power));
  MYDEV_ASSIGN_OR_RETURN(const Kernel by_row, GetKernel("multi_tensor.cuh", "norm_rows", dtype, power));
  return ForEachTable(lists, {}, [&](const device::TensorTable& table, const LaunchShape& shape) -> absl::Status {
    MYDEV_ASSIGN_OR_RETURN(const Tensor partials, Empty({shape.grid.x}, ComputeType(dtype), stream));
    MYDEV_RETURN_IF_ERROR(by_chunk.Launch(stream, shape, table, partials.data()));
    return by_row.Launch(stream, {{table.count}, shape.block}, table, partials.data());
  });
}

}  // namespace mydev::cuda
