#include "torch_ext/mydev.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

namespace torch_mydev {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

auto Refuses(const char* words) { return ::testing::ThrowsMessage<c10::Error>(::testing::HasSubstr(words)); }

at::Tensor BytesOnCurrentDevice(int64_t count) {
  return at::empty(count, at::device(at::kPrivateUse1).dtype(at::kByte));
}

TEST(Api, CountsDevices) { EXPECT_EQ(device_count(), 12); }

TEST(Api, TheCurrentDeviceGetsNewTensorsAndBelongsToItsThread) {
  std::thread([] {
    set_device(11);
    EXPECT_EQ(current_device(), 11);
    EXPECT_EQ(BytesOnCurrentDevice(1).device().str(), "mydev:11");
  }).join();
  EXPECT_EQ(current_device(), 0);
}

TEST(Api, AGuardRestoresTheDevice) {
  {
    const MydevGuard outer(3);
    {
      const MydevGuard inner(c10::Device("mydev:5"));
      EXPECT_EQ(current_device(), 5);
    }
    EXPECT_EQ(current_device(), 3);
  }
  EXPECT_EQ(current_device(), 0);
}

TEST(Api, RefusesADeviceThatDoesNotExist) {
  EXPECT_THAT([] { set_device(12); }, Refuses("there is no mydev:12"));
  // As a c10::DeviceIndex, this would be 0.
  EXPECT_THAT([] { MydevGuard guard(256); }, Refuses("there is no mydev:256"));
  EXPECT_THAT([] { device_synchronize(12); }, Refuses("there is no mydev:12"));
  EXPECT_THAT([] { getStreamFromPool(false, 12); }, Refuses("there is no mydev:12"));
  EXPECT_THAT([] { getDeviceStats(12); }, Refuses("there is no mydev:12"));
}

TEST(Api, RefusesTheDevicesAndStreamsOfOthers) {
  const c10::Device cpu(c10::kCPU);
  EXPECT_THAT([&] { MydevGuard guard(cpu); }, Refuses("expected a mydev device, but got cpu"));
  EXPECT_THAT([&] { setCurrentStream(c10::Stream(c10::Stream::DEFAULT, cpu)); }, Refuses("expected a mydev stream"));
}

TEST(Api, SettingAStreamLeavesTheDevice) {
  const MydevStream stream = getStreamFromPool(/*high_priority=*/true, 2);
  EXPECT_NE(stream, getDefaultStream(2));
  setCurrentStream(stream);
  EXPECT_EQ(getCurrentStream(2), stream);
  EXPECT_EQ(getCurrentStream(), getDefaultStream(0));
  setCurrentStream(getDefaultStream(2));
}

TEST(Api, AStreamGuardRestoresTheStreamAndTheDevice) {
  const MydevStream stream = getStreamFromPool(false, 4);
  {
    const MydevStreamGuard guard(stream);
    EXPECT_EQ(current_device(), 4);
    EXPECT_EQ(getCurrentStream(), stream);
  }
  EXPECT_EQ(current_device(), 0);
  EXPECT_EQ(getCurrentStream(4), getDefaultStream(4));
}

TEST(Api, AnEventOrdersTwoStreams) {
  MydevEvent written;
  EXPECT_TRUE(written.query());
  at::Tensor ones;
  {
    const MydevStreamGuard guard(getStreamFromPool());
    ones = at::ones(1000, at::kPrivateUse1);
    written.record();
  }
  written.block();
  EXPECT_EQ(ones.sum().item<float>(), 1000);
  EXPECT_TRUE(written.query());
}

TEST(Api, SynchronizingFinishesEveryStream) {
  const MydevStream stream = getStreamFromPool();
  const MydevStreamGuard guard(stream);
  const at::Tensor ones = at::ones(1000, at::kPrivateUse1);
  device_synchronize();
  EXPECT_TRUE(stream.query());
}

TEST(Api, EventsTimeTheWorkBetweenThem) {
  MydevEvent start(/*enable_timing=*/true), end(/*enable_timing=*/true), untimed;
  EXPECT_THAT([&] { start.elapsed_time(end); }, Refuses("must be recorded"));
  start.record();
  const at::Tensor ones = at::ones(1000, at::kPrivateUse1);
  untimed.record();
  end.record();
  end.synchronize();
  EXPECT_GT(start.elapsed_time(end), 0);
  EXPECT_THAT([&] { start.elapsed_time(untimed); }, Refuses("enable_timing"));
}

TEST(Api, MemoryFiguresFollowATensor) {
  const MydevGuard guard(9);
  const int64_t before = getDeviceStats().allocated_bytes[0].current;
  at::Tensor tensor = BytesOnCurrentDevice(32 * kMebibyte);
  EXPECT_EQ(getDeviceStats(9).allocated_bytes[0].current, before + 32 * kMebibyte);
  const auto [free, total] = getMemoryInfo();
  EXPECT_GT(free, 0);
  EXPECT_LT(free, total);

  tensor.reset();
  EXPECT_GE(getDeviceStats().allocated_bytes[0].peak, 32 * kMebibyte);
  resetPeakStats();
  EXPECT_EQ(getDeviceStats().allocated_bytes[0].peak, before);
  resetAccumulatedStats();
  EXPECT_EQ(getDeviceStats().allocated_bytes[0].freed, 0);

  const int64_t reserved = getDeviceStats().reserved_bytes[0].current;
  emptyCache();
  EXPECT_LE(getDeviceStats().reserved_bytes[0].current, reserved - 32 * kMebibyte);
}

}  // namespace
}  // namespace torch_mydev
