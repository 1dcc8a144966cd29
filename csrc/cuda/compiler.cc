#include "csrc/cuda/compiler.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "csrc/cuda/digest.h"
#include "csrc/cuda/disk_cache.h"
#include "csrc/cuda/kernel_parameters.h"
#include "csrc/cuda/loader.h"
#include "csrc/cuda/source_text.h"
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
};

DiskCache& GetDiskCache() {
  const std::string& root = GetSettings().cache_dir;
  static auto* cache = new DiskCache(root.empty() ? "" : root + "/kernels", kDiskCacheBytes);
  return *cache;
}

absl::StatusOr<Job> PlanJob(const Program& program, int architecture) {
  const Nvrtc& nvrtc = GetLibraries().nvrtc;
  const auto newer = std::ranges::upper_bound(nvrtc.architectures, architecture);
  MYDEV_REQUIRE(newer != nvrtc.architectures.begin(), kInvalidArgument, "NVRTC ", nvrtc.major, ".", nvrtc.minor,
                " cannot compile for sm_", architecture);
  // A card newer than NVRTC runs a CUBIN of its own generation; failing that, the driver translates the PTX.
  const int target = *std::prev(newer);
  Job job = {program,
             IncludedFiles(program.source, EmbeddedKernelFiles()),
             {Cat("-arch=sm_", target), "-std=c++20", "-default-device", "--ptxas-options=-v"},
             GetLibraries().driver_wants_ptx || target / 10 != architecture / 10};
  if (program.is_foreign) job.options.emplace_back("-lineinfo");
  // NVRTC's own cache opens the driver and hides ptxas's log.
  if (nvrtc.major >= 13) job.options.emplace_back("--no-cache");
  return job;
}

std::string CacheKey(const Job& job) {
  const Nvrtc& nvrtc = GetLibraries().nvrtc;
  Digest digest;
  digest.Add(kEntryFormat).Add(Cat(nvrtc.major, ".", nvrtc.minor, " ", nvrtc.file_size));
  digest.Add(job.want_ptx ? "ptx" : "cubin").Add(job.program.source).Add(job.program.expression);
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

std::string ReadOutput(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t*),
                       nvrtcResult (*get)(nvrtcProgram, char*)) {
  size_t size = 0;
  get_size(program, &size);
  std::string output(size, '\0');
  if (size > 0) get(program, output.data());
  return output;
}

std::string UpToNul(std::string text) {
  text.resize(std::strlen(text.c_str()));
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
  std::string log = UpToNul(ReadOutput(program, nvrtc.GetProgramLogSize, nvrtc.GetProgramLog));
  MYDEV_REQUIRE(result == NVRTC_SUCCESS, kInvalidArgument, "The kernel '", job.program.name, "' did not compile (",
                nvrtc.GetErrorString(result), "):\n", log);

  std::string ptx = UpToNul(ReadOutput(program, nvrtc.GetPTXSize, nvrtc.GetPTX));
  MYDEV_ASSIGN_OR_RETURN(std::vector<size_t> sizes, PtxParameterSizes(ptx, symbol));
  return Binary{symbol, probe_symbol,
                job.want_ptx ? std::move(ptx) : ReadOutput(program, nvrtc.GetCUBINSize, nvrtc.GetCUBIN), std::move(log),
                std::move(sizes)};
}

}  // namespace

Program ProgramFromSource(std::string_view source, std::string_view name) {
  return {Cat(source, kSignatureProbe), std::string(name), std::string(name), /*is_foreign=*/true};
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
  GetDiskCache().Write(key, ToFields(binary));
  return binary;
}

CompilerCounters GetCompilerCounters() { return {compiles, disk_hits, compile_seconds}; }

}  // namespace mydev::cuda
