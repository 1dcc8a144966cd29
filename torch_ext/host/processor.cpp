// The only file built with OpenMP, which at::parallel_for needs in its caller.
#include "torch_ext/host/processor.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/cpu/Utils.h>
#include <torch/library.h>

#include "csrc/host/arch/instruction_sets.h"
#include "csrc/host/pointwise/kernels.h"
#include "torch_ext/device/host_capture.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev::host {
namespace {

// Lets a test tell our kernels from ATen's. It is the calling thread's own, so counting costs no contention.
thread_local int64_t processor_uses = 0;

const mydev::host::InstructionSet* ChosenInstructionSet() {
#if defined(_OPENMP) || !AT_PARALLEL_OPENMP
  static const mydev::host::InstructionSet* const isa = mydev::host::FindInstructionSet(at::get_cpu_capability());
  return isa;
#else
  return nullptr;
#endif
}

void RunParts(int parts, absl::FunctionRef<void(int)> work) {
  if (parts == 1) return work(0);
  at::parallel_for(0, parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) work(static_cast<int>(part));
  });
}

// ATEN_CPU_CAPABILITY can rule a feature out.
bool HasAvx512Feature(const char* name) {
  const auto features = at::cpu::get_cpu_capabilities();
  const auto found = features.find(name);
  return at::get_cpu_capability() == "AVX512" && found != features.end() && found->second.toBool();
}

}  // namespace

bool HasOwnKernels() { return ChosenInstructionSet() != nullptr; }

mydev::host::Processor GetProcessor() {
  DeclineDuringCapture();
  ++processor_uses;
  return {ChosenInstructionSet(), at::get_num_threads(), &RunParts};
}

at::Tensor Converted(const at::Tensor& tensor, at::ScalarType type) {
  if (tensor.scalar_type() == type) return tensor;
  if (!IsAddressable(tensor) || !tensor.is_non_overlapping_and_dense()) return tensor.to(type);
  at::Tensor out = NewTensor(tensor.sizes(), tensor.strides(), type);
  const mydev::host::Processor processor = GetProcessor();
  const mydev::host::TypedPointer from = Elements(tensor);
  const mydev::host::MutablePointer to = MutableElements(out);
  const mydev::host::PointwiseKernels& kernels =
      *processor.isa->For(type == at::kFloat ? from.dtype : to.dtype).pointwise;
  processor.ForEachShare(tensor.numel(), 1, [&](mydev::host::Range share) {
    const void* row = (from + share.begin).data;
    void* result = (to + share.begin).data;
    type == at::kFloat ? kernels.widen(row, static_cast<float*>(result), share.size())
                       : kernels.narrow(static_cast<const float*>(row), result, share.size());
  });
  return out;
}

bool HasNativeProducts(at::ScalarType type) {
  static const bool bfloat16 = HasAvx512Feature("amx_bf16") || HasAvx512Feature("avx512_bf16");
  static const bool float16 = HasAvx512Feature("amx_fp16");
  return (type == at::kBFloat16 ? bfloat16 : type == at::kHalf && float16) && at::hasMKLDNN() &&
         at::globalContext().userEnabledMkldnn();
}

TORCH_LIBRARY_FRAGMENT(mydev, library) {
  library.def("_host_kernel_calls", [] { return processor_uses; });
}

}  // namespace torch_mydev::host
