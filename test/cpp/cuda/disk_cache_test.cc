#include "csrc/cuda/jit/disk_cache.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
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

  ptrdiff_t FileCount() const { return std::distance(fs::directory_iterator(folder_), {}); }

  // The child's exit status is 0 if `work` returns true.
  template <class Work>
  static pid_t InChild(const Work& work) {
    const pid_t child = fork();
    if (child == 0) _exit(work() ? 0 : 1);
    return child;
  }
  static int StatusOf(pid_t child) {
    int status = -1;
    waitpid(child, &status, 0);
    return status;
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

TEST_F(DiskCacheTest, AFullDiskKeepsTheOldEntryAndLeavesNothingBehind) {
  DiskCache cache(folder_, 1 << 20);
  cache.Write("key", fields_);
  for (const rlim_t room : {0, 500}) {
    const pid_t child = InChild([&] {
      const rlimit limit{room, room};
      if (std::signal(SIGXFSZ, SIG_IGN) == SIG_ERR || setrlimit(RLIMIT_FSIZE, &limit) != 0) return false;
      for (const char* key : {"key", "new"}) cache.Write(key, {std::string(1000, 'x')});
      return !cache.Read("new");
    });
    EXPECT_EQ(StatusOf(child), 0);
    EXPECT_EQ(cache.Read("key"), fields_);
    EXPECT_EQ(FileCount(), 1);
  }
}

TEST_F(DiskCacheTest, AReadOnlyFolderIsStillRead) {
  // Root may write anywhere, so it plays another user.
  constexpr uid_t kNobody = 65534;
  fs::permissions(root_, fs::perms::all);
  const pid_t child = InChild([&] {
    if (geteuid() == 0 && seteuid(kNobody) != 0) return false;
    DiskCache cache(folder_, 1 << 20);
    cache.Write("key", fields_);
    fs::permissions(folder_, fs::perms::owner_write, fs::perm_options::remove);
    cache.Write("new", fields_);
    return cache.Read("key") == fields_ && !cache.Read("new");
  });
  EXPECT_EQ(StatusOf(child), 0);
  fs::permissions(folder_, fs::perms::owner_all);
}

TEST_F(DiskCacheTest, ManyProcessesWriteAndTrimAtOnce) {
  std::vector<pid_t> children;
  for (int writer = 0; writer < 8; ++writer) {
    children.push_back(InChild([&] {
      DiskCache cache(folder_, 10000);
      for (int round = 0; round < 100; ++round) {
        const std::string key(1, static_cast<char>('a' + (writer + round) % 20));
        const Fields fields = {std::string(1000, key[0])};
        cache.Write(key, fields);
        if (cache.Read(key).value_or(fields) != fields) return false;
      }
      return true;
    }));
  }
  for (const pid_t child : children) EXPECT_EQ(StatusOf(child), 0);
  EXPECT_THAT(FileCount(), testing::AllOf(testing::Ge(1), testing::Le(10)));
}

TEST_F(DiskCacheTest, AKilledWriterDamagesNothingAndItsLeftoversAreTrimmed) {
  const Fields large = {std::string(100000, 'x')};
  DiskCache(folder_, 1 << 30).Write("key", large);
  for (int round = 0; round < 20; ++round) {
    const pid_t child = InChild([&]() -> bool {
      for (DiskCache cache(folder_, 1 << 30);;) cache.Write("key", large);
    });
    std::this_thread::sleep_for(std::chrono::microseconds(500 + 170 * round));
    kill(child, SIGKILL);
    EXPECT_EQ(StatusOf(child), SIGKILL);
    EXPECT_TRUE(DiskCache(folder_, 1 << 30).Read("key") == large);
  }
  std::ofstream(Entry("key").string() + ".Ab12Cd") << large[0];
  DiskCache(folder_, 50000).Write("small", fields_);
  for (const auto& file : fs::directory_iterator(folder_)) EXPECT_LT(file.file_size(), 50000);
}

}  // namespace
}  // namespace mydev::cuda
