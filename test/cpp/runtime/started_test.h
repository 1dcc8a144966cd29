#pragma once

#include <gmock/gmock.h>

#include <string>
#include <thread>
#include <vector>

#include "csrc/runtime/device_mapper.h"
#include "csrc/startup.h"

namespace mydev {

inline constexpr int kTestDevices = 12;

#define ASSERT_OK(expression) ASSERT_EQ(expression, absl::OkStatus())

inline std::string MessageOf(const absl::Status& status) { return std::string(status.message()); }

template <class Work>
void OnFourThreads(const Work& work) {
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) threads.emplace_back(work, thread);
}

// For tests of the engine that MYDEV_ENGINE selects.
class StartedTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(Start());
    ASSERT_EQ(DeviceCount(), kTestDevices) << "Set MYDEV_DEVICE_COUNT, as ctest does.";
  }
};

}  // namespace mydev
