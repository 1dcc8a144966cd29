// The only file built with OpenMP, which at::parallel_for needs in its caller.
#include "torch_ext/host/processor.h"

#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <torch/library.h>

#include "csrc/host/arch/instruction_sets.h"
#include "torch_ext/device/host_capture.h"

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

}  // namespace

bool HasOwnKernels() { return ChosenInstructionSet() != nullptr; }

mydev::host::Processor GetProcessor() {
  DeclineDuringCapture();
  ++processor_uses;
  return {ChosenInstructionSet(), at::get_num_threads(), &RunParts};
}

TORCH_LIBRARY_FRAGMENT(mydev, library) {
  library.def("_host_kernel_calls", [] { return processor_uses; });
}

}  // namespace torch_mydev::host
