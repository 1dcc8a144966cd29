#include "csrc/runtime/caching_allocator.h"

#include <ctime>
#include <random>

#include "test/cpp/runtime/fake_engine.h"
#include "test/cpp/runtime/started_test.h"

namespace mydev {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr size_t kMiB = 1 << 20;
constexpr Stream kMain;
constexpr Stream kSide{.id = 1};

struct Rig {
  explicit Rig(size_t capacity = 1024 * kMiB, EngineTraits traits = {}, std::optional<size_t> limit = std::nullopt)
      : engine(capacity, traits), allocator(engine, 0, limit) {}

  BufferPtr Get(size_t bytes, Stream stream = kMain) { return allocator.Allocate(bytes, stream).value(); }

  FakeEngine engine;
  CachingAllocator allocator;
};

TEST(CachingAllocator, AFreedBlockIsReusedOnItsOwnStreamOnly) {
  Rig rig;
  void* const first = rig.Get(1000)->data();
  EXPECT_NE(rig.Get(1000, kSide)->data(), first);
  EXPECT_EQ(rig.Get(1000)->data(), first);
  EXPECT_EQ(rig.allocator.Stats().num_device_alloc, 2);
}

TEST(CachingAllocator, FreeNeighboursMergeAndTheBestFitWins) {
  Rig rig;
  std::vector<BufferPtr> row;
  for (int count = 0; count < 6; ++count) row.push_back(rig.Get(1024));
  void* const wide = row[0]->data();
  void* const narrow = row[4]->data();
  for (const int index : {0, 2, 1, 4}) row[index].reset();
  EXPECT_EQ(rig.Get(1024)->data(), narrow);
  EXPECT_EQ(rig.Get(3072)->data(), wide);
}

TEST(CachingAllocator, ABlockInUseOnAnotherStreamWaitsForIt) {
  Rig rig;
  BufferPtr buffer = rig.Get(512);
  void* const address = buffer->data();
  CachingAllocator::RecordStream(*buffer, kSide);
  buffer.reset();
  EXPECT_NE(rig.Get(512)->data(), address);
  EXPECT_EQ(rig.allocator.Stats().active_bytes.all.current, 512);
  rig.engine.FinishAllWork();
  EXPECT_EQ(rig.Get(512)->data(), address);
}

TEST(CachingAllocator, ABlockStaysOutOfUseWhileNoEventCanBeRecordedForIt) {
  Rig rig;
  BufferPtr buffer = rig.Get(512);
  void* const address = buffer->data();
  CachingAllocator::RecordStream(*buffer, kSide);
  rig.engine.refuses_events = true;
  buffer.reset();
  EXPECT_NE(rig.Get(512)->data(), address);
  rig.engine.refuses_events = false;
  EXPECT_NE(rig.Get(512)->data(), address);
  rig.engine.FinishAllWork();
  EXPECT_EQ(rig.Get(512)->data(), address);
}

TEST(CachingAllocator, AHundredTimesTheHolesCostFarLessThanAHundredTimesTheTime) {
  const auto processor_time = [](int holes) {
    Rig rig;
    std::vector<BufferPtr> live;
    for (int i = 0; i < 2 * holes; ++i) live.push_back(rig.Get(512 * (1 + i % 7)));
    for (int i = 0; i < 2 * holes; i += 2) live[i].reset();
    const std::clock_t start = std::clock();
    for (int i = 0; i < 20000; ++i) rig.Get(512 * (1 + i % 9));
    return static_cast<double>(std::clock() - start);
  };
  const double growth = processor_time(50000) / processor_time(500);
  RecordProperty("growth", Cat(growth));
  EXPECT_LT(growth, 10);
}

TEST(CachingAllocator, RunningOutEmptiesTheCacheAndRetries) {
  Rig rig(64 * kMiB);
  CachingAllocator::RecordStream(*rig.Get(40 * kMiB, kSide), kMain);
  const BufferPtr large = rig.Get(50 * kMiB);
  EXPECT_EQ(rig.allocator.Stats().num_alloc_retries, 1);

  const absl::Status error = rig.allocator.Allocate(30 * kMiB, kMain).status();
  EXPECT_TRUE(absl::IsResourceExhausted(error));
  EXPECT_THAT(MessageOf(error), AllOf(HasSubstr(" out of memory."), HasSubstr("allocate 30.00 MiB"),
                                      HasSubstr("capacity of 64.00 MiB"), HasSubstr("14.00 MiB is free")));
  EXPECT_EQ(rig.allocator.Stats().num_ooms, 1);
  EXPECT_EQ(rig.Get(14 * kMiB)->size(), 14 * kMiB);
}

TEST(CachingAllocator, TheLimitAndTheFractionCanBeUsedToTheLastByte) {
  Rig rig(1024 * kMiB, {}, kMiB);
  EXPECT_EQ(rig.Get(kMiB)->size(), kMiB);
  EXPECT_THAT(MessageOf(rig.allocator.Allocate(kMiB + 1, kMain).status()), HasSubstr("MYDEV_MEMORY_LIMIT"));
  ASSERT_OK(rig.allocator.SetFraction(0.5));
  EXPECT_EQ(rig.Get(kMiB / 2)->size(), kMiB / 2);
  EXPECT_THAT(MessageOf(rig.allocator.Allocate(kMiB / 2 + 1, kMain).status()), HasSubstr("allows 512.00 KiB"));
  EXPECT_FALSE(rig.allocator.SetFraction(1.5).ok());
}

TEST(CachingAllocator, WithoutSharingEachBufferIsAnAllocationOfItsExactSize) {
  Rig rig(1024 * kMiB, {.share_blocks = false});
  BufferPtr buffer = rig.Get(100);
  EXPECT_EQ(rig.engine.used, 100u);
  buffer.reset();
  EXPECT_EQ(rig.engine.used, 0u);
}

TEST(CachingAllocator, APrivatePoolIsKeptApartUntilItIsReleased) {
  Rig rig;
  const PoolId pool = NewPoolId();
  rig.allocator.RetainPool(pool);
  const CapturePtr capture = BeginCapture(kSide, pool).value();
  void* const captured = rig.Get(512, kSide)->data();
  EXPECT_EQ(rig.Get(512, kSide)->data(), captured);
  EndCapture(capture);

  EXPECT_NE(rig.Get(512, kSide)->data(), captured);
  ASSERT_OK(rig.allocator.EmptyCache());
  EXPECT_TRUE(rig.allocator.Owns(captured));
  rig.allocator.ReleasePool(pool);
  ASSERT_OK(rig.allocator.EmptyCache());
  EXPECT_EQ(rig.engine.used, 0u);
}

TEST(CachingAllocator, EverGrowingTensorsDoNotFillTheHostsMemory) {
  Rig rig(size_t{1} << 40, {.host_memory = true});
  for (size_t size = 10; size < 300; ++size) rig.Get(size * kMiB);
  EXPECT_LT(rig.allocator.Stats().reserved_bytes.all.peak, 1024 * kMiB);
}

TEST(CachingAllocator, TheHostGetsBackWhatIsFreeAroundATensor) {
  Rig rig(1024 * kMiB, {.host_memory = true});
  rig.Get(500 * kMiB);
  BufferPtr before = rig.Get(100 * kMiB + 512);
  const BufferPtr kept = rig.Get(3 * kMiB);
  before.reset();
  ASSERT_OK(rig.allocator.EmptyCache());
  EXPECT_LE(rig.engine.used, 6 * kMiB);
  EXPECT_EQ(rig.allocator.Stats().reserved_bytes.all.current, rig.engine.used);
  EXPECT_TRUE(rig.allocator.Owns(static_cast<char*>(kept->data()) + kept->size() - 1));
}

void ExpectConsistent(const Rig& rig, const std::map<char*, BufferPtr>& live) {
  size_t requested = 0;
  char* end_of_previous = nullptr;
  for (const auto& [start, buffer] : live) {
    ASSERT_GE(start, end_of_previous);
    ASSERT_EQ(reinterpret_cast<uintptr_t>(start) % 64, 0u);
    end_of_previous = start + buffer->size();
    const auto& [segment, segment_size] = *std::prev(rig.engine.allocations.upper_bound(start));
    ASSERT_LE(end_of_previous, static_cast<char*>(segment) + segment_size);
    requested += buffer->size();
  }
  const MemoryStats stats = rig.allocator.Stats();
  ASSERT_EQ(stats.requested_bytes.all.current, requested);
  ASSERT_EQ(stats.allocation.all.current, live.size());
  ASSERT_EQ(stats.segment.all.current, rig.engine.allocations.size());
  ASSERT_LE(stats.active_bytes.all.current + stats.inactive_split_bytes.all.current, stats.reserved_bytes.all.current);
}

TEST(CachingAllocator, RandomUseNeverOverlapsOrLeaks) {
  for (int seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Rig rig(128 * kMiB, {.host_memory = seed % 4 == 1, .share_blocks = seed % 4 != 2});
    std::map<char*, BufferPtr> live;
    for (int step = 0; step < 1500; ++step) {
      const int action = random() % 100;
      const Stream stream{.id = static_cast<int64_t>(random() % 3)};
      if (action < 50 || live.empty()) {
        const auto buffer = rig.allocator.Allocate(1 + random() % (size_t{64} << random() % 20), stream);
        ASSERT_TRUE(buffer.ok() ? live.emplace(static_cast<char*>((*buffer)->data()), *buffer).second
                                : absl::IsResourceExhausted(buffer.status()));
      } else if (const auto chosen = std::next(live.begin(), random() % live.size()); action < 92) {
        live.erase(chosen);
      } else if (action < 97) {
        CachingAllocator::RecordStream(*chosen->second, stream);
      } else if (action < 99) {
        rig.engine.FinishAllWork();
      } else {
        ASSERT_OK(rig.allocator.EmptyCache());
        const MemoryStats stats = rig.allocator.Stats();
        ASSERT_EQ(stats.allocated_bytes.all.current + stats.inactive_split_bytes.all.current,
                  stats.reserved_bytes.all.current);
      }
      ASSERT_NO_FATAL_FAILURE(ExpectConsistent(rig, live));
    }
    live.clear();
    ASSERT_OK(rig.allocator.EmptyCache());
    EXPECT_EQ(rig.engine.used, 0u);
    EXPECT_EQ(rig.allocator.Stats().inactive_split.all.current, 0);
  }
}

}  // namespace
}  // namespace mydev
