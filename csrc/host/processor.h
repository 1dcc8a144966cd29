// What a host kernel runs on: an instruction set, some threads and scratch memory.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "csrc/core/status.h"
#include "csrc/host/instruction_set.h"

namespace mydev::host {

struct Range {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
};

struct Processor {
  const InstructionSet* isa;
  int threads;
  // Calls `work` once with each number below `parts`, side by side where it can.
  void (*run)(int parts, absl::FunctionRef<void(int)> work);

  // How many threads `work` is worth, if a thread should get at least `grain` of it.
  int PartsFor(int64_t work, int64_t grain) const;

  // Shares [0, count) between threads, for memory-bound work on items of `item_size` elements.
  void ForEachShare(int64_t count, int64_t item_size, absl::FunctionRef<void(Range)> work) const;
};

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDiv(a, multiple) * multiple; }

// One of `parts` nearly equal shares of [0, size), cut at multiples of `unit`.
Range Share(int64_t size, int64_t part, int64_t parts, int64_t unit = 1);

// Memory that the calling thread keeps; good until its next call.
absl::StatusOr<float*> Scratch(int64_t count);

}  // namespace mydev::host
