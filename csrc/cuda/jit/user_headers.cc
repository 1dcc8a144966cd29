#include "csrc/cuda/jit/user_headers.h"

#include <algorithm>
#include <deque>
#include <filesystem>

#include "csrc/cuda/driver/loader.h"
#include "csrc/cuda/driver/toolkit.h"
#include "csrc/cuda/jit/digest.h"
#include "csrc/cuda/jit/source_text.h"

namespace mydev::cuda {
namespace {

constexpr char kMathConstants[] = "#include \"csrc/cuda/jit/libc_math.cuh\"\n";

std::string FromLibcudacxx(std::string_view name) {
  return Cat("#include <cuda/std/", name,
             ">\nnamespace cuda::std {}\nnamespace std { using namespace ::cuda::std; }\n");
}

std::vector<EmbeddedFile> StandIns() {
  static auto* const texts = new std::deque<std::string>;
  std::vector<EmbeddedFile> files;
  const auto add = [&](const std::string& name, const std::string& text) {
    files.push_back({texts->emplace_back(name), texts->emplace_back(text)});
  };
  for (const char* name : {"stdint", "stddef", "limits"}) {
    for (const std::string& spelling : {Cat(name, ".h"), Cat("c", name)}) add(spelling, FromLibcudacxx(Cat("c", name)));
  }
  // NVRTC has built in what a kernel can use of these.
  for (const char* name : {"assert", "stdbool", "stdio", "stdlib", "string"}) {
    for (const std::string& spelling : {Cat(name, ".h"), Cat("c", name)}) add(spelling, "\n");
  }
  for (const char* name : {"array", "bit", "limits", "tuple", "type_traits", "utility"})
    add(name, FromLibcudacxx(name));
  for (const char* name : {"float.h", "cfloat"}) add(name, "#include \"csrc/cuda/jit/libc_float.cuh\"\n");
  add("math.h", kMathConstants);
  add("cmath", FromLibcudacxx("cmath") + kMathConstants);
  return files;
}

bool IsFile(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

// Without the host's own, as /usr/include, whose C library would not compile.
std::vector<std::filesystem::path> UserFolders(const std::vector<std::string>& options) {
  std::vector<std::filesystem::path> folders;
  for (size_t i = 0; i < options.size(); ++i) {
    for (const std::string_view name : {"-I", "--include-path"}) {
      if (!options[i].starts_with(name)) continue;
      std::string folder = options[i].substr(name.size());
      if (folder.starts_with('=')) folder.erase(0, 1);
      folders.emplace_back(folder.empty() && i + 1 < options.size() ? options[i + 1] : folder);
    }
  }
  std::erase_if(folders, [](const std::filesystem::path& folder) { return IsFile(folder / "stdio.h"); });
  return folders;
}

bool IsToolkitHeader(const std::filesystem::path& name) {
  std::error_code ignored;
  // A name in quotes is looked for in the working folder first.
  if (std::filesystem::exists(name, ignored) || name.string().find("..") != std::string::npos) return false;
  return std::ranges::any_of(ToolkitHeaderFolders(), [&](const std::filesystem::path& folder) {
    return std::filesystem::exists(folder / name, ignored);
  });
}

bool NamesFiles(const std::string& option) {
  return option.find("-I") != std::string::npos || option.find("include") != std::string::npos ||
         option.find("pch") != std::string::npos;
}

bool MayReadAnyFile(std::string_view source, const std::vector<std::string>& options) {
  const auto has = [&](std::string_view text) { return source.find(text) != std::string_view::npos; };
  // "%:" is another spelling of "#".
  return std::ranges::any_of(options, NamesFiles) || has("__has_include") || has("%:");
}

}  // namespace

bool IsSelfContained(std::string_view source, const std::vector<std::string>& options) {
  return !MayReadAnyFile(source, options) && OtherIncludes(source, EmbeddedKernelFiles()).empty();
}

std::vector<EmbeddedFile> HeadersInMemory(std::string_view source, const std::vector<std::string>& options) {
  static const auto* const stand_ins = new std::vector(StandIns());
  const std::vector<std::filesystem::path> folders = UserFolders(options);
  std::vector<EmbeddedFile> files(EmbeddedKernelFiles().begin(), EmbeddedKernelFiles().end());
  for (const EmbeddedFile& file : *stand_ins) {
    const auto holds_it = [&](const std::filesystem::path& folder) { return IsFile(folder / file.path); };
    const bool is_quoted = source.find(Cat("\"", file.path, "\"")) != std::string_view::npos;
    if (!(is_quoted && holds_it(".")) && std::ranges::none_of(folders, holds_it)) files.push_back(file);
  }
  return files;
}

std::vector<std::filesystem::path> ToolkitHeaderFolders() {
  return FindToolkitHeaders(GetLibraries().nvrtc.path, GetLibraries().nvrtc.major);
}

std::optional<std::string> StampOfHeaders(std::string_view source, const std::vector<std::string>& options) {
  namespace fs = std::filesystem;
  if (MayReadAnyFile(source, options) ||
      !std::ranges::all_of(OtherIncludes(source, HeadersInMemory(source, options)), IsToolkitHeader)) {
    return std::nullopt;
  }
  Digest digest;
  for (const fs::path& folder : ToolkitHeaderFolders()) {
    std::error_code error, ignored;
    for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
      digest.Add(entry->path().string());
      digest.Add(Cat(entry->file_size(ignored), " ", entry->last_write_time(ignored).time_since_epoch().count()));
    }
    if (error) return std::nullopt;
  }
  return digest.Hex();
}

std::string CureForMissingHeader(std::string_view log) {
  constexpr std::string_view kComplaint = "open source file \"";
  const size_t start = log.find(kComplaint);
  if (start == std::string_view::npos) return "";
  std::string_view name = log.substr(start + kComplaint.size());
  name = name.substr(0, name.find('"'));
  if (name.find_first_of("./") == std::string_view::npos) {
    return Cat("A kernel has no <", name,
               ">. What it can use of the standard library is in libcu++, under <cuda/std/>.");
  }
  const Nvrtc& nvrtc = GetLibraries().nvrtc;
  return Cat("If ", name,
             " is your own, put its folder in cuda_include_dirs. If it is the CUDA toolkit's, run `pip install ",
             HeaderPackages(nvrtc.major, nvrtc.minor), "`, or set CUDA_HOME to a toolkit for CUDA ", nvrtc.major, ".");
}

}  // namespace mydev::cuda
