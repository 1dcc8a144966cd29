// From CUDA source to code for a GPU, through NVRTC and the disk cache. Usable once the CUDA engine has started.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "csrc/core/status.h"

namespace mydev::cuda {

struct Program {
  std::string source;
  std::string expression;            // Names the kernel to NVRTC.
  std::string name;                  // Names it to people.
  bool is_foreign = false;           // Not one of our files: it gets line numbers, and a probe for its signature.
  std::vector<std::string> options;  // The user's, for NVRTC. They take the place of ours of the same name.
};

// As in KernelFromSource and KernelFromPrelude.
Program ProgramFromSource(std::string_view source, std::string_view name);
Program ProgramFromPrelude(std::string_view prelude, std::string_view instantiation);

struct Binary {
  std::string symbol;
  std::string probe_symbol;  // See kernel_parameters.h.
  std::string image;         // A CUBIN or PTX, whichever the driver takes.
  std::string log;           // Warnings, and ptxas's account of registers and spills.
  std::vector<size_t> parameter_sizes;
};

// `architecture` is such as 80 for sm_80; no such card need be present. A compile error carries NVRTC's log.
absl::StatusOr<Binary> Compile(const Program& program, int architecture);

// Totals for this process.
struct CompilerCounters {
  int64_t compiles = 0;
  int64_t disk_hits = 0;
  double compile_seconds = 0;
};

CompilerCounters GetCompilerCounters();

}  // namespace mydev::cuda
