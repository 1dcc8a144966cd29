#include <barrier>

#include "csrc/runtime/runtime.h"
#include "test/cpp/runtime/started_test.h"

namespace mydev {
namespace {

using testing::HasSubstr;
using DeviceMapper = StartedTest;

TEST_F(DeviceMapper, NamesAndOrdinalsMapBothWaysPastNine) {
  EXPECT_EQ(DeviceName(11), "mydev:11");
  for (int device = 0; device < kTestDevices; ++device) EXPECT_EQ(DeviceOrdinal(DeviceName(device)).value(), device);
  const DeviceGuard guard(10);
  EXPECT_EQ(DeviceOrdinal("mydev").value(), 10);
}

TEST_F(DeviceMapper, MalformedNamesAreRefused) {
  for (const char* name : {"", "0", "cuda:0", "mydev:", "mydev:01", "mydev:1x", "mydev: 1", "mydev:99999999999"}) {
    EXPECT_THAT(MessageOf(DeviceOrdinal(name).status()), HasSubstr("is not the name of a device")) << name;
  }
}

TEST_F(DeviceMapper, AnAbsentOrdinalIsRefusedAndChangesNothing) {
  const DeviceGuard guard(3);
  for (const int ordinal : {-1, 12, 64, 1000}) {
    EXPECT_THAT(MessageOf(SetCurrentDevice(ordinal).status()), HasSubstr("mydev:0 to mydev:11"));
    EXPECT_FALSE(SetDefaultDevice(ordinal).ok());
    EXPECT_FALSE(DeviceOrdinal(DeviceName(ordinal)).ok());
  }
  EXPECT_EQ(CurrentDevice(), 3);
}

TEST_F(DeviceMapper, ThreadsStartOnTheDefaultDevice) {
  const DeviceGuard guard(2);
  EXPECT_EQ(SetDefaultDevice(11).value(), 0);
  OnFourThreads([](int) { EXPECT_EQ(CurrentDevice(), 11); });
  EXPECT_EQ(CurrentDevice(), 2);
  EXPECT_EQ(SetDefaultDevice(0).value(), 11);
}

TEST_F(DeviceMapper, EachThreadHasItsOwnCurrentDevice) {
  std::barrier all_have_set(4);
  OnFourThreads([&](int thread) {
    int previous = 0;
    for (int step = 0; step < kTestDevices; ++step) {
      const int device = (3 * thread + step) % kTestDevices;
      EXPECT_EQ(SetCurrentDevice(device).value(), previous);
      {
        const DeviceGuard guard(kTestDevices - 1 - device);
        all_have_set.arrive_and_wait();
        EXPECT_EQ(CurrentDevice(), kTestDevices - 1 - device);
      }
      EXPECT_EQ(CurrentDevice(), device);
      previous = device;
    }
  });
}

TEST(OpName, TheOutermostScopeWins) {
  {
    const OpNameScope outer("linear");
    {
      const OpNameScope inner("addmm");
    }
    EXPECT_EQ(CurrentOpName(), "linear");
  }
  EXPECT_EQ(CurrentOpName(), "");
}

}  // namespace
}  // namespace mydev
