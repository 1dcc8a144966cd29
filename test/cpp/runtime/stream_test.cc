#include <set>

#include "csrc/runtime/event.h"
#include "csrc/runtime/runtime.h"
#include "csrc/runtime/stream_pool.h"
#include "csrc/runtime/synchronize.h"
#include "test/cpp/runtime/started_test.h"

namespace mydev {
namespace {

using testing::HasSubstr;
using Streams = StartedTest;
using Events = StartedTest;

TEST_F(Streams, ThePoolIsBoundedAndItsIdsMapBack) {
  std::set<int64_t> ids;
  for (int count = 0; count < 100; ++count) {
    const Stream stream = StreamFromPool(11, -(count % 2)).value();
    EXPECT_EQ(StreamFromId(11, stream.id).value(), stream);
    EXPECT_EQ(StreamPriority(stream), -(count % 2));
    ids.insert(stream.id);
  }
  EXPECT_EQ(ids.size(), 64u);
  EXPECT_FALSE(ids.contains(0));
  EXPECT_THAT(MessageOf(StreamFromId(11, 1000).status()), HasSubstr("mydev:11 has no stream"));
  EXPECT_FALSE(StreamFromPool(12).ok());
}

TEST_F(Streams, EachThreadHasACurrentStreamOnEachDevice) {
  OnFourThreads([](int) {
    std::vector<Stream> chosen;
    for (int device = 0; device < kTestDevices; ++device) {
      chosen.push_back(StreamFromPool(device).value());
      EXPECT_EQ(SetCurrentStream(chosen.back()), DefaultStream(device));
    }
    for (const Stream stream : chosen) EXPECT_EQ(CurrentStream(stream.device), stream);
  });
  EXPECT_EQ(CurrentStream(11), DefaultStream(11));
}

TEST_F(Streams, TheObserverCanRefuseAWait) {
  SetSynchronizeObserver([] { return absl::AbortedError("refused"); });
  EXPECT_EQ(MessageOf(Synchronize(DefaultStream(0))), "refused");
  SetSynchronizeObserver(nullptr);
  ASSERT_OK(Synchronize(DefaultStream(0)));
}

TEST_F(Events, AnEventIsDoneBeforeItIsRecordedAndAfterAWait) {
  Event event(GetEngine());
  EXPECT_TRUE(event.IsDone().value());
  ASSERT_OK(event.Record(StreamFromPool(10).value()));
  ASSERT_OK(event.Block(DefaultStream(11)));
  ASSERT_OK(Synchronize(DefaultStream(11)));
  EXPECT_TRUE(event.IsDone().value());
  EXPECT_THAT(MessageOf(event.Record(DefaultStream(1))), HasSubstr("an event of mydev:10"));
}

TEST_F(Events, OnlyRecordedTimingEventsCanBeTimed) {
  Event start(GetEngine(), /*timing=*/true), end(GetEngine(), /*timing=*/true), plain(GetEngine());
  EXPECT_THAT(MessageOf(start.MillisecondsUntil(end).status()), HasSubstr("must be recorded"));
  for (Event* event : {&start, &end, &plain}) ASSERT_OK(event->Record(DefaultStream(0)));
  ASSERT_OK(SynchronizeDevice(0));
  EXPECT_GE(start.MillisecondsUntil(end).value(), 0);
  EXPECT_THAT(MessageOf(start.MillisecondsUntil(plain).status()), HasSubstr("enable_timing"));
}

}  // namespace
}  // namespace mydev
