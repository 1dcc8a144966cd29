#include "csrc/runtime/device_name.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

namespace mydev {
namespace {

TEST(DeviceName, ParsesWholeAndPartialNames) {
  EXPECT_EQ(*ParseDeviceName("/job:worker/replica:2/task:1/device:MYDEV:11"),
            (PartialDeviceName{"worker", 2, 1, "mydev", 11}));
  EXPECT_EQ(*ParseDeviceName(" mydev:10 "), (PartialDeviceName{{}, {}, {}, "mydev", 10}));
  EXPECT_EQ(*ParseDeviceName("/CPU:*/task:3"), (PartialDeviceName{{}, {}, 3, "cpu", {}}));
  EXPECT_EQ(*ParseDeviceName(""), PartialDeviceName{});
}

TEST(DeviceName, QuotesAMalformedName) {
  for (const char* text : {"gpu:0", "mydev:-1", "mydev:", "mydev:1:2", "/task:x", "/task:1/task:1", "/job:", "/device",
                           "/cpu:0/mydev:0", "/task:99999999999", "/replica"}) {
    EXPECT_THAT(std::string(ParseDeviceName(text).status().message()), ::testing::StartsWith(Cat("'", text, "'")));
  }
}

TEST(DeviceName, WhateverItAcceptsSurvivesBeingWrittenOut) {
  const std::vector<std::string> pieces = {"/",       "/",      ":",   ":",     "job", "task",
                                           "replica", "device", "CPU", "mydev", "7",   "*"};
  std::mt19937 random(0);
  int accepted = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string text;
    for (size_t count = random() % 8; count > 0; --count) text += pieces[random() % pieces.size()];
    const absl::StatusOr<PartialDeviceName> name = ParseDeviceName(text);
    if (!name.ok()) continue;
    ++accepted;
    const auto part = [](const char* prefix, const auto& value) { return value ? Cat(prefix, *value) : ""; };
    EXPECT_EQ(*ParseDeviceName(Cat(part("/job:", name->job), part("/replica:", name->replica),
                                   part("/task:", name->task), part("/device:", name->type), part(":", name->index))),
              *name);
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace mydev
