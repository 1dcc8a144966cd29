#include "csrc/runtime/device_name.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "csrc/runtime/device_mapper.h"

namespace mydev {
namespace {

using Fields = std::vector<std::string>;

absl::StatusOr<int> ParseNumber(const std::string& text) {
  int number = 0;
  MYDEV_REQUIRE(std::ranges::all_of(text, absl::ascii_isdigit) && absl::SimpleAtoi(text, &number), kInvalidArgument,
                "'", text, "' is not a whole number");
  return number;
}

bool IsJobName(const std::string& text) {
  return !text.empty() && absl::ascii_isalpha(text.front()) &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; });
}

absl::Status ParseDevice(absl::Span<const std::string> fields, PartialDeviceName& name) {
  MYDEV_REQUIRE(!name.type, kInvalidArgument, "it names two devices");
  name.type = fields.empty() ? "" : absl::AsciiStrToLower(fields[0]);
  MYDEV_REQUIRE(name.type == "cpu" || name.type == kDeviceType, kInvalidArgument, "'", *name.type,
                "' is none of job, replica, task, cpu and mydev");
  MYDEV_REQUIRE(fields.size() <= 2, kInvalidArgument, "a device has only one index");
  if (fields.size() == 2 && fields[1] != "*") {
    MYDEV_ASSIGN_OR_RETURN(name.index, ParseNumber(fields[1]));
  }
  return absl::OkStatus();
}

absl::Status ParsePart(const Fields& fields, PartialDeviceName& name) {
  const std::string key = absl::AsciiStrToLower(fields[0]);
  if (key != "job" && key != "replica" && key != "task") {
    return ParseDevice(absl::MakeSpan(fields).subspan(key == "device" ? 1 : 0), name);
  }
  MYDEV_REQUIRE(fields.size() == 2, kInvalidArgument, "'", key, "' takes one value");
  if (key == "job") {
    MYDEV_REQUIRE(!name.job, kInvalidArgument, "it names two jobs");
    MYDEV_REQUIRE(IsJobName(fields[1]), kInvalidArgument, "'", fields[1], "' is not a job's name");
    name.job = fields[1];
    return absl::OkStatus();
  }
  std::optional<int>& number = key == "task" ? name.task : name.replica;
  MYDEV_REQUIRE(!number, kInvalidArgument, "it names two ", key, "s");
  MYDEV_ASSIGN_OR_RETURN(number, ParseNumber(fields[1]));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PartialDeviceName> ParseDeviceName(std::string_view text) {
  PartialDeviceName name;
  for (const absl::string_view part :
       absl::StrSplit(absl::StripAsciiWhitespace(internal::Piece(text)), '/', absl::SkipEmpty())) {
    const absl::Status status = ParsePart(absl::StrSplit(part, ':'), name);
    MYDEV_REQUIRE(status.ok(), kInvalidArgument, "'", text, "' is not a device name: ", status.message(),
                  ". Write it like 'mydev:1' or '/job:worker/replica:0/task:1/device:MYDEV:11'.");
  }
  return name;
}

}  // namespace mydev
