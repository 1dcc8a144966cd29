#include "csrc/cuda/index/embedding.h"

#include "csrc/cuda/driver/device_errors.h"
#include "csrc/cuda/kernel.h"
#include "csrc/cuda/pointwise/elementwise.h"

namespace mydev::cuda {

absl::Status EmbeddingBag(const EmbeddingBagArguments& arguments, Stream stream) {
  const Tensor& table = arguments.table;
  device::Bags bags{};
  bags.indices = arguments.indices.data();
  bags.offsets = arguments.offsets.data();
  bags.scales = arguments.scales ? arguments.scales->data() : nullptr;
  bags.sizes = arguments.sizes.data();
  bags.argmax = arguments.argmax.data();
  bags.index_count = arguments.indices.numel();
  bags.offset_count = arguments.offsets.numel();
  bags.rows = table.size(0);
  bags.columns = table.size(1);
  bags.row_stride = table.stride(0);
  bags.padding_row = arguments.padding_row;
  bags.mode = arguments.mode;
  MYDEV_ASSIGN_OR_RETURN(bags.bad_index, GetIndexErrorSink(stream));
  MYDEV_ASSIGN_OR_RETURN(
      bags.bad_offset, GetErrorSink(stream, absl::StatusCode::kInvalidArgument,
                                    "'offsets' must rise from 0 to at most $1, the number of indices, but holds $0."));
  return Map({"embedding.cuh", Instantiate("reduce_bag", arguments.indices.dtype())}, table.dtype(), arguments.out,
             {Operand::Address(table.Select(0, 0)), Operand::Offset({1, 0}), Operand::Offset({0, 1}),
              Operand::Struct("Bags", bags)},
             stream);
}

absl::Status FindBags(const Tensor& out, const Tensor& offsets, Stream stream) {
  return Map({"embedding.cuh", "find_bag"}, DType::kInt64, out,
             {Operand::Offset({1}), Operand::Address(offsets.Select(0, 0)), offsets.numel()}, stream);
}

}  // namespace mydev::cuda
