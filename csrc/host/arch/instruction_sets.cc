#include "csrc/host/arch/instruction_sets.h"

namespace mydev::host {

extern const InstructionSet kAvx2, kAvx512;

// In order of preference.
const InstructionSet* FindInstructionSet([[maybe_unused]] std::string_view capability) {
#ifdef __x86_64__
  if (capability == "AVX512" && __builtin_cpu_supports("avx512bw")) return &kAvx512;
  if (capability == "AVX2" && __builtin_cpu_supports("avx2")) return &kAvx2;
#endif
  return nullptr;
}

}  // namespace mydev::host
