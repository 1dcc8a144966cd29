// Device memory between processes. A handle names a file of its owner's, which the other opens through /proc.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <map>

#include "csrc/sim/driver/driver.h"

namespace mydev::sim {
namespace {

struct SharedFile {
  int64_t process;
  int64_t descriptor;
  uint64_t inode;  // Descriptors are reused.
  uint64_t size;
  uint64_t unused[4] = {};
};

struct OpenedFile {
  uint64_t address = 0;
  int count = 0;
};

// By device and inode.
std::map<std::pair<int, uint64_t>, OpenedFile>& OpenedFiles() {
  static auto* const files = new std::map<std::pair<int, uint64_t>, OpenedFile>;
  return *files;
}

uint64_t InodeOf(int file) {
  struct stat facts{};
  return fstat(file, &facts) == 0 ? facts.st_ino : 0;
}

uint64_t ImportFile(const SharedFile& shared, int device) {
  const int file = open(Concat("/proc/", shared.process, "/fd/", shared.descriptor).c_str(), O_RDWR | O_CLOEXEC);
  if (file >= 0 && InodeOf(file) == shared.inode) return TheDriver().memory.Import(file, shared.size, device).base;
  if (file >= 0) close(file);
  Fail(CUDA_ERROR_INVALID_HANDLE, "process ", shared.process, " has ended, or has freed the memory");
}

}  // namespace

extern "C" {
#pragma GCC visibility push(default)

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return Api([&] {
    CurrentContext();
    const Allocation* const found = TheDriver().memory.Find(address);
    Expect(found != nullptr && found->kind == Allocation::kDevice,
           "only memory from this process's cuMemAlloc can be shared");
    const Allocation& allocation = TheDriver().memory.Export(found->base);
    Out(handle) =
        std::bit_cast<CUipcMemHandle>(SharedFile{getpid(), allocation.file, InodeOf(allocation.file), allocation.size});
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return Api([&] {
    CUdeviceptr& out = Out(address);
    const int device = CurrentContext().device;
    const auto shared = std::bit_cast<SharedFile>(handle);
    Expect(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, "the flags must be CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS");
    if (shared.process == getpid()) Fail(CUDA_ERROR_INVALID_CONTEXT, "a process cannot open a handle of its own");
    OpenedFile& opened = OpenedFiles()[{device, shared.inode}];
    if (opened.count == 0) opened.address = ImportFile(shared, device);
    ++opened.count;
    out = opened.address;
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return Api([&] {
    CurrentContext();
    const Allocation* const found = TheDriver().memory.Find(address);
    Expect(found != nullptr && found->kind == Allocation::kImported && found->base == address,
           "the address did not come from cuIpcOpenMemHandle");
    const auto opened = OpenedFiles().find({found->device, InodeOf(found->file)});
    if (--opened->second.count > 0) return;
    OpenedFiles().erase(opened);
    TheDriver().memory.Free(address);
  });
}

#pragma GCC visibility pop
}  // extern "C"
}  // namespace mydev::sim
