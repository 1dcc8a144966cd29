#include "csrc/cuda/disk_cache.h"

#include <gmock/gmock.h>

#include <chrono>
#include <fstream>
#include <thread>

namespace mydev::cuda {
namespace {

namespace fs = std::filesystem;
using Fields = std::vector<std::string>;

class DiskCacheTest : public testing::Test {
 protected:
  DiskCacheTest() : root_(testing::TempDir() + "mydev_cache_XXXXXX") {
    folder_ = fs::path(mkdtemp(root_.data())) / "a/b";
  }
  ~DiskCacheTest() override { fs::remove_all(root_); }

  fs::path Entry(const std::string& key) const { return folder_ / (key + ".kernel"); }
  void Overwrite(const std::string& key, const std::string& bytes) const {
    std::ofstream(Entry(key), std::ios::binary) << bytes;
  }

  std::string root_;
  fs::path folder_;
  const Fields fields_ = {"name", "", std::string("a\0b", 3)};
};

TEST_F(DiskCacheTest, AnotherInstanceReadsWhatWasWrittenAndNobodyElseCan) {
  DiskCache(folder_, 1 << 20).Write("key", fields_);
  EXPECT_EQ(DiskCache(folder_, 1 << 20).Read("key"), fields_);
  EXPECT_EQ(DiskCache(folder_, 1 << 20).Read("other"), std::nullopt);
  EXPECT_EQ(fs::status(folder_).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(Entry("key")).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(DiskCacheTest, EveryTruncationAndEveryChangedByteIsAMiss) {
  DiskCache cache(folder_, 1 << 20);
  cache.Write("key", fields_);
  std::ifstream file(Entry("key"), std::ios::binary);
  const std::string good(std::istreambuf_iterator<char>(file), {});
  for (size_t i = 0; i < good.size(); ++i) {
    Overwrite("key", good.substr(0, i));
    EXPECT_EQ(cache.Read("key"), std::nullopt) << i;
    std::string bad = good;
    bad[i] ^= 1;
    Overwrite("key", bad);
    EXPECT_EQ(cache.Read("key"), std::nullopt) << i;
  }
  Overwrite("renamed", good);
  EXPECT_EQ(cache.Read("renamed"), std::nullopt);
  cache.Write("key", fields_);
  EXPECT_EQ(cache.Read("key"), fields_);
}

TEST_F(DiskCacheTest, AFolderThatOthersCanWriteIsNotUsed) {
  DiskCache cache(folder_, 1 << 20);
  cache.Write("key", fields_);
  fs::permissions(folder_, fs::perms::all);
  cache.Write("second", fields_);
  EXPECT_EQ(cache.Read("key"), std::nullopt);
  EXPECT_FALSE(fs::exists(Entry("second")));
}

TEST_F(DiskCacheTest, AFolderThatCannotBeMadeHoldsNothing) {
  std::ofstream(folder_.parent_path()) << "a file where a folder should be";
  DiskCache cache(folder_, 1 << 20);
  cache.Write("key", fields_);
  EXPECT_EQ(cache.Read("key"), std::nullopt);
}

TEST_F(DiskCacheTest, TheLeastRecentlyUsedEntriesMakeRoom) {
  DiskCache cache(folder_, 4000);
  const Fields kilobyte = {std::string(1000, 'x')};
  int age = 10;
  for (const char* key : {"a", "b", "c"}) {
    cache.Write(key, kilobyte);
    fs::last_write_time(Entry(key), fs::file_time_type::clock::now() - std::chrono::hours(age--));
  }
  std::ofstream(folder_ / "notes.txt") << std::string(9000, 'x');
  ASSERT_TRUE(cache.Read("a"));
  cache.Write("d", kilobyte);
  EXPECT_FALSE(cache.Read("b"));
  EXPECT_TRUE(cache.Read("a") && cache.Read("c") && cache.Read("d") && fs::exists(folder_ / "notes.txt"));
}

TEST_F(DiskCacheTest, ReadersNeverSeeAnEntryHalfWritten) {
  DiskCache cache(folder_, 1 << 30);
  const Fields large = {std::string(100000, 'x')};
  cache.Write("key", large);
  const std::jthread writer([&] {
    for (int i = 0; i < 50; ++i) cache.Write("key", large);
  });
  for (int i = 0; i < 50; ++i) EXPECT_TRUE(cache.Read("key") == large);
}

}  // namespace
}  // namespace mydev::cuda
