// Runs one of our kernels so that a Trace can repeat it, with no trip through the dispatcher.
#pragma once

#include <cstring>
#include <type_traits>
#include <vector>

#include "torch_ext/bridge/errors.h"
#include "torch_ext/host/compiled/tracer.h"
#include "torch_ext/host/processor.h"

namespace torch_mydev::host {

// For a kernel that fills `results`, given a problem that follows from sizes, strides and numbers alone. `addresses`
// must be all the members of `problem` that may point into a tensor.
template <class Problem, absl::Status (*kKernel)(const mydev::host::Processor&, const Problem&), class... Pointees>
void Launch(const Problem& problem, at::TensorList results, Pointees* const&... addresses) {
  static_assert(std::is_trivially_copyable_v<Problem> && sizeof(Problem) % sizeof(Word) == 0);
  Check(kKernel(GetProcessor(), problem));
  if (!Tracer::IsWatching()) return;

  const auto entry = [](const Word* words) {
    Problem copy;
    std::memcpy(static_cast<void*>(&copy), words, sizeof(copy));
    Check(kKernel(GetProcessor(), copy));
  };
  std::vector<Word> words(sizeof(problem) / sizeof(Word));
  std::memcpy(words.data(), &problem, sizeof(problem));
  const auto position = [&](const void* member) {
    return static_cast<size_t>(static_cast<const Word*>(member) - reinterpret_cast<const Word*>(&problem));
  };
  Tracer::NoteLaunch(entry, std::move(words),
                     {{position(static_cast<const void*>(&addresses)), !std::is_const_v<Pointees>}...}, results);
}

}  // namespace torch_mydev::host
