#include "csrc/runtime/memory.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "csrc/runtime/allocators.h"
#include "csrc/runtime/runtime.h"
#include "csrc/runtime/synchronize.h"
#include "test/cpp/runtime/started_test.h"

namespace mydev {
namespace {

using Memory = StartedTest;

Location At(const BufferPtr& buffer) { return {buffer->data(), buffer->device()}; }

std::string Download(const BufferPtr& buffer) {
  std::string text(buffer->size(), ' ');
  EXPECT_EQ(CopyBytes({text.data()}, At(buffer), text.size()), absl::OkStatus());
  return text;
}

TEST_F(Memory, BytesSurviveATourOfAllDevicesOnFourThreads) {
  OnFourThreads([](int thread) {
    for (int device = 0; device < kTestDevices; ++device) SetCurrentStream(StreamFromPool(device).value());
    std::string text(1000 + thread, static_cast<char>('a' + thread));
    BufferPtr here = AllocateBuffer(text.size(), CurrentStream(thread)).value();
    ASSERT_OK(CopyBytes(At(here), {text.data()}, text.size()));
    for (int device = 0; device < kTestDevices; ++device) {
      const BufferPtr next = AllocateBuffer(text.size(), CurrentStream(device)).value();
      ASSERT_OK(CopyBytes(At(next), At(here), text.size()));
      here = next;
    }
    EXPECT_EQ(Download(here), text);
  });
}

TEST_F(Memory, TheSourceOfANonBlockingUploadMayGoAtOnce) {
  const BufferPtr first = AllocateBuffer(4, DefaultStream(0)).value();
  const BufferPtr second = AllocateBuffer(4, DefaultStream(0)).value();
  std::string pageable = "page";
  ASSERT_OK(CopyBytes(At(first), {pageable.data()}, 4, /*non_blocking=*/true));
  pageable.assign("gone");
  BufferPtr pinned = AllocatePinned(4).value();
  std::memcpy(pinned->data(), "pins", 4);
  ASSERT_OK(CopyBytes(At(second), At(pinned), 4, /*non_blocking=*/true));
  pinned.reset();
  std::memcpy(AllocatePinned(4).value()->data(), "gone", 4);
  EXPECT_EQ(Download(first) + Download(second), "pagepins");
}

TEST_F(Memory, PointersKnowTheirOwner) {
  const BufferPtr buffer = AllocateBuffer(100, DefaultStream(11)).value();
  EXPECT_EQ(DeviceOfPointer(static_cast<char*>(buffer->data()) + 99), 11);
  EXPECT_EQ(DeviceOfPointer(&buffer), std::nullopt);

  BufferPtr pinned = AllocatePinned(100).value();
  const char* const start = static_cast<char*>(pinned->data());
  EXPECT_EQ(FindPinned(start + 99), pinned);
  EXPECT_EQ(FindPinned(start + 100), nullptr);
  pinned.reset();
  EXPECT_EQ(FindPinned(start), nullptr);
}

TEST_F(Memory, EmptyRefusesSizesThatOverflow) {
  EXPECT_EQ(Empty({3, 0}, DType::kFloat32, DefaultStream(0)).value().data(), nullptr);
  EXPECT_EQ(Empty({3, 5}, DType::kFloat16, DefaultStream(0)).value().buffer()->size(), 30u);
  EXPECT_TRUE(absl::IsInvalidArgument(Empty({int64_t{1} << 62, 4}, DType::kInt32, DefaultStream(0)).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(Empty({-1}, DType::kInt32, DefaultStream(0)).status()));
  EXPECT_TRUE(absl::IsResourceExhausted(AllocateBuffer(~size_t{0}, DefaultStream(0)).status()));
}

TEST_F(Memory, AForkedChildInheritsNoHeldLockAndNoDriver) {
  const BufferPtr keeps_the_segment = AllocateBuffer(64, DefaultStream(0)).value();
  const std::jthread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested()) AllocatorOf(0).Stats();
  });
  for (int trial = 0; trial < 20; ++trial) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(AllocateBuffer(64, DefaultStream(0)).ok() == GetEngine().traits().host_memory ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace mydev
