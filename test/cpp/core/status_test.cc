#include "csrc/core/status.h"

#include <gmock/gmock.h>

#include <memory>

namespace mydev {
namespace {

using testing::ContainsRegex;

absl::StatusOr<std::unique_ptr<int>> Positive(int value) {
  MYDEV_REQUIRE(value > 0, kOutOfRange, value, " is not ", std::string_view("positive"));
  return std::make_unique<int>(value);
}

absl::StatusOr<int> Doubled(int value) {
  MYDEV_ASSIGN_OR_RETURN(const auto checked, Positive(value), "doubling ", value);
  return 2 * *checked;
}

absl::Status PassedOn(int value) {
  MYDEV_RETURN_IF_ERROR(Doubled(value).status());
  return absl::OkStatus();
}

TEST(Status, ValuesPassThroughTheMacros) {
  EXPECT_EQ(Doubled(21).value(), 42);
  EXPECT_TRUE(PassedOn(1).ok());
}

TEST(Status, ContextGoesBeforeTheMessageAndKeepsTheCode) {
  const absl::Status error = PassedOn(-3);
  EXPECT_EQ(error.code(), absl::StatusCode::kOutOfRange);
  EXPECT_EQ(error.message(), "doubling -3: -3 is not positive");
}

TEST(Status, TheTraceHasALineForEachFunctionItPassed) {
  EXPECT_THAT(SourceTrace(PassedOn(0)), ContainsRegex("^([^\n]*status_test.cc:[0-9]+\n){3}$"));
  EXPECT_EQ(SourceTrace(absl::InternalError("foreign")), "");
}

TEST(Status, ContextIsNotEvaluatedOnSuccess) {
  int evaluated = 0;
  const auto run = [&]() -> absl::Status {
    MYDEV_RETURN_IF_ERROR(absl::OkStatus(), ++evaluated);
    return WithContext(absl::OkStatus(), "unused");
  };
  EXPECT_TRUE(run().ok());
  EXPECT_EQ(evaluated, 0);
}

}  // namespace
}  // namespace mydev
