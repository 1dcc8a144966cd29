// Choosing a kernel. A family of ops lists its ways to compute a problem in a table, in order of preference.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "csrc/core/status.h"
#include "csrc/runtime/engine.h"
#include "csrc/runtime/stream.h"

namespace mydev::cuda {

template <class Problem, class Tiling>
struct Candidate {
  std::string_view name;
  // Nothing if the problem is not for this row. It neither allocates nor launches.
  std::optional<Tiling> (*plan)(const Problem&, const DeviceProperties&);
  // Never returns kUnimplemented: every limit is the plan's to check.
  absl::Status (*run)(const Problem&, const Tiling&, Stream);
};

template <class Problem, class Tiling>
struct Plan {
  const Candidate<Problem, Tiling>* candidate;
  const Problem* problem;  // Not owned.
  Tiling tiling;

  absl::Status Run(Stream stream) const { return candidate->run(*problem, tiling, stream); }
};

template <class Problem, class Tiling>
using Plans = absl::InlinedVector<Plan<Problem, Tiling>, 3>;

template <class Problem, class Tiling, size_t kRows>
Plans<Problem, Tiling> PlansFrom(const Candidate<Problem, Tiling> (&table)[kRows], const Problem& problem,
                                 const DeviceProperties& card) {
  Plans<Problem, Tiling> plans;
  for (const auto& row : table) {
    if (const std::optional<Tiling> tiling = row.plan(problem, card)) plans.push_back({&row, &problem, *tiling});
  }
  return plans;
}

}  // namespace mydev::cuda
