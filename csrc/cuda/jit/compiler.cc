#include "csrc/cuda/jit/compiler.h"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "absl/cleanup/cleanup.h"
#include "csrc/cuda/driver/loader.h"
#include "csrc/cuda/jit/digest.h"
#include "csrc/cuda/jit/disk_cache.h"
#include "csrc/cuda/jit/kernel_parameters.h"
#include "csrc/cuda/jit/source_text.h"
#include "csrc/cuda/jit/user_headers.h"
#include "csrc/runtime/runtime.h"

namespace mydev::cuda {
namespace {

constexpr uintmax_t kDiskCacheBytes = uintmax_t{1} << 30;
constexpr char kEntryFormat[] = "symbol, probe, image, log, parameter sizes";

std::atomic<int64_t> compiles = 0;
std::atomic<int64_t> disk_hits = 0;
std::atomic<double> compile_seconds = 0;

// Everything that decides the result.
struct Job {
  const Program& program;
  std::vector<EmbeddedFile> headers;
  std::vector<std::string> options;
  bool want_ptx;
  std::optional<std::string> disk_stamp = "";  // Without one, the result is not kept.
};

DiskCache& GetDiskCache() {
  const std::string& root = GetSettings().cache_dir;
  static auto* cache = new DiskCache(root.empty() ? "" : root + "/kernels", kDiskCacheBytes);
  return *cache;
}

// A card newer than NVRTC runs a CUBIN for the first of its generation; failing that, the driver translates the PTX.
// A closer one could be for a Tegra chip (sm_87, sm_101), whose code runs on no other.
absl::StatusOr<int> TargetFor(int architecture) {
  const Nvrtc& nvrtc = GetLibraries().nvrtc;
  int target = 0;
  for (const int known : nvrtc.architectures) {
    if (known == architecture || (known < architecture && known % 10 == 0)) target = known;
  }
  MYDEV_REQUIRE(target != 0, kInvalidArgument, "NVRTC ", nvrtc.major, ".", nvrtc.minor, " cannot compile for sm_",
                architecture);
  return target;
}

void AddUserOptions(Job& job, int target) {
  for (const std::string& option : job.program.options) {
    const bool is_target = option.starts_with("-arch") || option.starts_with("--gpu-architecture");
    const bool is_standard = option.starts_with("-std") || option.starts_with("--std");
    std::erase_if(job.options, [&](const std::string& ours) {
      return (is_target && ours.starts_with("-arch")) || (is_standard && ours.starts_with("-std"));
    });
    // A CUBIN for another generation would not load, and a virtual architecture gives none.
    job.want_ptx |= is_target && option.find(Cat("sm_", target)) == std::string::npos;
  }
  job.options.insert(job.options.end(), job.program.options.begin(), job.program.options.end());
}

// A file on the disk may include any of those in memory.
void AddUserHeaders(Job& job) {
  job.disk_stamp = StampOfHeaders(job.program.source, job.program.options);
  job.headers = HeadersInMemory(job.program.source, job.program.options);
  for (const std::filesystem::path& folder : ToolkitHeaderFolders()) job.options.push_back("-I" + folder.string());
}

absl::StatusOr<Job> PlanJob(const Program& program, int architecture) {
  const Nvrtc& nvrtc = GetLibraries().nvrtc;
  MYDEV_REQUIRE(program.source.find('\0') == std::string::npos && program.name.find('\0') == std::string::npos,
                kInvalidArgument,
                "The kernel's source or name holds a NUL character. If it comes from a UTF-16 file, "
                "read that with encoding=\"utf-16\".");
  MYDEV_ASSIGN_OR_RETURN(const int target, TargetFor(architecture));
  Job job = {program,
             IncludedFiles(program.source, EmbeddedKernelFiles()),
             {Cat("-arch=sm_", target), "-std=c++20", "-default-device", "--ptxas-options=-v"},
             GetLibraries().driver_wants_ptx || target / 10 != architecture / 10};
  // In our own kernels, line numbers would add a tenth to the compile time and double the PTX.
  if (program.is_foreign || ReadText("MYDEV_LINE_INFO") == "1") job.options.emplace_back("-lineinfo");
  // Leaves out textures and the runtime's types, which our files do not use: a tenth of a small kernel's compile time.
  if (!program.is_foreign && (nvrtc.major > 12 || nvrtc.minor >= 4)) job.options.emplace_back("-minimal");
  // NVRTC's own cache opens the driver and hides ptxas's log.
  if (std::pair(nvrtc.major, nvrtc.minor) >= std::pair(12, 9)) job.options.emplace_back("--no-cache");
  AddUserOptions(job, target);
  if (program.is_foreign && !IsSelfContained(program.source, program.options)) AddUserHeaders(job);
  return job;
}

std::string CacheKey(const Job& job) {
  const Nvrtc& nvrtc = GetLibraries().nvrtc;
  Digest digest;
  digest.Add(kEntryFormat).Add(Cat(nvrtc.major, ".", nvrtc.minor, " ", nvrtc.file_size));
  digest.Add(job.want_ptx ? "ptx" : "cubin").Add(job.program.source).Add(job.program.expression);
  digest.Add(job.disk_stamp.value_or("never written"));
  for (const std::string& option : job.options) digest.Add(option);
  for (const EmbeddedFile& header : job.headers) digest.Add(header.path).Add(header.text);
  return digest.Hex();
}

std::vector<std::string> ToFields(const Binary& binary) {
  const auto* sizes = reinterpret_cast<const char*>(binary.parameter_sizes.data());
  return {binary.symbol,
          binary.probe_symbol,
          binary.image,
          binary.log,
          {sizes, sizes + binary.parameter_sizes.size() * sizeof(size_t)}};
}

Binary FromFields(std::vector<std::string> fields) {
  std::vector<size_t> sizes(fields[4].size() / sizeof(size_t));
  std::copy_n(fields[4].data(), sizes.size() * sizeof(size_t), reinterpret_cast<char*>(sizes.data()));
  return {std::move(fields[0]), std::move(fields[1]), std::move(fields[2]), std::move(fields[3]), std::move(sizes)};
}

absl::StatusOr<std::string> ReadOutput(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t*),
                                       nvrtcResult (*get)(nvrtcProgram, char*)) {
  size_t size = 0;
  nvrtcResult result = get_size(program, &size);
  std::string output(size, '\0');
  if (result == NVRTC_SUCCESS && size > 0) result = get(program, output.data());
  MYDEV_REQUIRE(result == NVRTC_SUCCESS, kInternal, "NVRTC's output cannot be read (",
                GetLibraries().nvrtc.GetErrorString(result), ").");
  return output;
}

// NVRTC ends its texts with a NUL, and in the log it puts another before ptxas's errors.
std::string WithoutNuls(std::string text) {
  std::erase(text, '\0');
  return text;
}

absl::StatusOr<Binary> RunNvrtc(const Job& job) {
  const Nvrtc& nvrtc = GetLibraries().nvrtc;
  std::vector<const char*> paths, texts, options;
  for (const EmbeddedFile& header : job.headers) {
    // NOLINTBEGIN(bugprone-suspicious-stringview-data-usage): both end in a NUL.
    paths.push_back(header.path.data());
    texts.push_back(header.text.data());
    // NOLINTEND(bugprone-suspicious-stringview-data-usage)
  }
  options.reserve(job.options.size());
  for (const std::string& option : job.options) options.push_back(option.c_str());

  nvrtcProgram program = nullptr;
  const absl::Cleanup destroy = [&] { nvrtc.DestroyProgram(&program); };
  const char* expression = job.program.expression.c_str();
  const std::string probe = SignatureExpression(expression);
  const bool probed = job.program.is_foreign;
  const char* symbol = nullptr;
  const char* probe_symbol = "";
  nvrtcResult result =
      nvrtc.CreateProgram(&program, job.program.source.c_str(), "kernel.cu", paths.size(), texts.data(), paths.data());
  if (result == NVRTC_SUCCESS) result = nvrtc.AddNameExpression(program, expression);
  if (result == NVRTC_SUCCESS && probed) result = nvrtc.AddNameExpression(program, probe.c_str());
  if (result == NVRTC_SUCCESS) result = nvrtc.CompileProgram(program, options.size(), options.data());
  if (result == NVRTC_SUCCESS) result = nvrtc.GetLoweredName(program, expression, &symbol);
  if (result == NVRTC_SUCCESS && probed) result = nvrtc.GetLoweredName(program, probe.c_str(), &probe_symbol);
  const absl::StatusOr<std::string> log = ReadOutput(program, nvrtc.GetProgramLogSize, nvrtc.GetProgramLog);
  MYDEV_REQUIRE(result == NVRTC_SUCCESS, kInvalidArgument, "The kernel '", job.program.name, "' did not compile (",
                nvrtc.GetErrorString(result), "):\n", WithoutNuls(log.value_or("")),
                CureForMissingHeader(log.value_or("")));
  MYDEV_RETURN_IF_ERROR(log.status());

  MYDEV_ASSIGN_OR_RETURN(std::string image, ReadOutput(program, nvrtc.GetPTXSize, nvrtc.GetPTX));
  image = WithoutNuls(std::move(image));
  MYDEV_REQUIRE(!image.empty(), kInvalidArgument, "NVRTC made no PTX of the kernel '", job.program.name,
                "'. Leave options such as -dlto out of nvcc_options.");
  MYDEV_ASSIGN_OR_RETURN(std::vector<size_t> sizes, PtxParameterSizes(image, symbol));
  if (!job.want_ptx) {
    MYDEV_ASSIGN_OR_RETURN(image, ReadOutput(program, nvrtc.GetCUBINSize, nvrtc.GetCUBIN));
  }
  return Binary{symbol, probe_symbol, std::move(image), WithoutNuls(*log), std::move(sizes)};
}

}  // namespace

Program ProgramFromSource(std::string_view source, std::string_view name) {
  // The blank line ends a last one that has a backslash.
  return {Cat(NormalizeSource(source), "\n", kSignatureProbe), std::string(name), std::string(name),
          /*is_foreign=*/true};
}

Program ProgramFromPrelude(std::string_view prelude, std::string_view instantiation) {
  // NVRTC looks its expression up in the global namespace, where CUDA has an exp and a max of its own.
  return {
      Cat(prelude, "\nnamespace mydev::device {\nconsteval auto chosen_kernel() { return &", instantiation, "; }\n}\n"),
      "mydev::device::chosen_kernel()", std::string(instantiation)};
}

absl::StatusOr<Binary> Compile(const Program& program, int architecture) {
  MYDEV_ASSIGN_OR_RETURN(const Job job, PlanJob(program, architecture));
  const std::string key = CacheKey(job);
  if (std::optional<std::vector<std::string>> fields = GetDiskCache().Read(key); fields && fields->size() == 5) {
    ++disk_hits;
    return FromFields(*std::move(fields));
  }
  const auto start = std::chrono::steady_clock::now();
  MYDEV_ASSIGN_OR_RETURN(Binary binary, RunNvrtc(job));
  ++compiles;
  compile_seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (job.disk_stamp) GetDiskCache().Write(key, ToFields(binary));
  return binary;
}

CompilerCounters GetCompilerCounters() { return {compiles, disk_hits, compile_seconds}; }

}  // namespace mydev::cuda
