// One kernel's code, for each architecture and device that it has run on.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>

#include "csrc/cuda/driver/driver.h"
#include "csrc/cuda/jit/compiler.h"
#include "csrc/cuda/kernel.h"

namespace mydev::cuda {

struct LoadedKernel {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  const Binary* binary = nullptr;
  int max_threads = 0;
  int registers = 0;  // Of each thread.
  int max_dynamic_shared_bytes = 0;
};

class Kernel::State {
 public:
  explicit State(Program program) : program_(std::move(program)) {}
  // For code that is compiled already, and so runs on no other architecture.
  State(int architecture, Binary binary) : program_{.name = binary.symbol} {
    binaries_[architecture] = std::move(binary);
  }
  // Makes no driver call: its modules are unloaded during a later load.
  ~State();

  const std::string& name() const { return program_.name; }

  absl::StatusOr<const Binary*> CompileFor(int device);

  // Ready to be launched on `stream`.
  absl::StatusOr<const LoadedKernel*> LoadFor(Stream stream);

 private:
  absl::StatusOr<const LoadedKernel*> Load(int device);

  const Program program_;
  std::mutex mutex_;
  std::map<int, Binary> binaries_;  // By architecture.
  std::array<std::atomic<const LoadedKernel*>, kMaxDevices> loaded_{};
  std::atomic<bool> captured_ = false;  // A graph may replay it at any time, so it is never unloaded.
};

struct LaunchAttributes {
  int cluster_blocks = 1;          // Along x.
  bool is_cooperative = false;     // All of its blocks run at once.
  bool overlaps_previous = false;  // Programmatic dependent launch.

  bool operator==(const LaunchAttributes&) const = default;
};

// Kernel::LaunchWith, with attributes.
absl::Status LaunchState(Kernel::State& state, Stream stream, const LaunchShape& shape,
                         const LaunchAttributes& attributes, absl::Span<const KernelArgument> arguments);

}  // namespace mydev::cuda
