#include "csrc/cuda/driver/shared_library.h"

#include <dlfcn.h>
#include <link.h>

namespace mydev::cuda {
namespace {

std::filesystem::path Absolute(const char* path) {
  std::error_code ignored;
  return std::filesystem::absolute(path, ignored).lexically_normal();
}

std::filesystem::path PathOf(void* handle) {
  link_map* map = nullptr;
  return dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? Absolute(map->l_name) : "";
}

}  // namespace

absl::StatusOr<SharedLibrary> SharedLibrary::Open(const std::string& name) {
  void* handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
  MYDEV_REQUIRE(handle != nullptr, kNotFound, dlerror());
  return SharedLibrary(handle);
}

std::filesystem::path SharedLibrary::path() const { return PathOf(handle_); }

void* SharedLibrary::Address(const char* symbol) const { return dlsym(handle_, symbol); }

std::filesystem::path OwnFolder() {
  Dl_info info{};
  return dladdr(reinterpret_cast<void*>(&Absolute), &info) != 0 ? Absolute(info.dli_fname).parent_path() : "";
}

std::filesystem::path FolderOfLoadedLibrary(const char* name) {
  void* handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  return handle != nullptr ? PathOf(handle).parent_path() : "";
}

}  // namespace mydev::cuda
