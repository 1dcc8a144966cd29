// Names of devices anywhere in a job: "/job:worker/replica:0/task:1/device:MYDEV:11", or any part of that.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "csrc/core/status.h"

namespace mydev {

struct PartialDeviceName {
  std::optional<std::string> job;
  std::optional<int> replica;
  std::optional<int> task;
  std::optional<std::string> type;  // "cpu" or "mydev".
  std::optional<int> index;

  bool operator==(const PartialDeviceName&) const = default;
};

// The parts may come in any order, each at most once. A device is "device:MYDEV:11", "mydev:11" or "mydev", in any
// case.
absl::StatusOr<PartialDeviceName> ParseDeviceName(std::string_view text);

}  // namespace mydev
