// The stand-in's one kernel: a thread for each result, summing in double precision.
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "csrc/sim/blas/objects.h"

namespace mydev::sim::blas {
namespace {

constexpr unsigned kThreads = 128;

// Steps count bytes.
struct Walk {
  uint64_t address;
  int64_t row_step;
  int64_t column_step;
  int64_t batch_step;
};

struct Parameters {
  Walk a, b, c, d, bias;  // At offsets 0, 32, 64, 96 and 128.
  double alpha;           // 160
  double beta;
  uint64_t rows;  // 176
  uint64_t columns;
  uint64_t depth;
  uint64_t results;  // 200
};

Walk WalkOf(uint64_t address, const Layout& layout, bool transposed) {
  const int64_t bytes = BytesOf(layout.type);
  const int64_t leading = layout.leading * bytes;
  return {address, transposed ? leading : bytes, transposed ? bytes : leading, layout.batch_stride * bytes};
}

std::string Parameter(const std::string& target, int offset) {
  return "ld.param.u64 " + target + ", [p+" + std::to_string(offset) + "];\n";
}

// Points `at` to an element of the Walk at `offset`.
std::string Locate(int offset, const std::string& row, const std::string& column) {
  std::string text = Parameter("at", offset);
  for (const std::string& coordinate : {row, column, std::string("batch")}) {
    text += Parameter("step", offset += 8) + "mad.lo.s64 at, step, " + coordinate + ", at;\n";
  }
  return text;
}

std::string Load(Type type, const std::string& target, bool as_tf32 = false) {
  if (type == kF64) return "ld.global.f64 " + target + ", [at];\n";
  std::string text = type == kF32   ? "ld.global.b32 word, [at];\n"
                     : type == kF16 ? "ld.global.b16 half, [at];\ncvt.f32.f16 word, half;\n"
                                    : "ld.global.u16 word, [at];\nshl.b32 word, word, 16;\n";
  if (as_tf32) text += "cvt.rna.tf32.f32 word, word;\n";
  return text + "cvt.f64.f32 " + target + ", word;\n";
}

std::string Store(Type type) {
  if (type == kF64) return "st.global.f64 [at], sum;\n";
  const std::string single = "cvt.rn.f32.f64 word, sum;\n";
  if (type == kF32) return single + "st.global.b32 [at], word;\n";
  return single + (type == kF16 ? "cvt.rn.f16.f32" : "cvt.rn.bf16.f32") + " half, word;\nst.global.b16 [at], half;\n";
}

std::string PtxOf(const Product& product) {
  const Description& description = product.description;
  const Type in = product.layouts[0]->type;
  const Type out = product.layouts[3]->type;
  const bool tf32 = description.compute == kComputeTf32;
  std::string text = std::string(".version 8.0\n.target ") + (tf32 || in == kBf16 ? "sm_80" : "sm_75") + R"(
.address_size 64
.visible .entry stand_in_matmul(.param .align 8 .b8 p[208]) {
.reg .pred done;
.reg .b16 half;
.reg .b32 word, block, thread;
.reg .b64 at, step, limit, row, column, batch, k;
.reg .f64 sum, x, y;
mov.u32 block, %ctaid.x;
mov.u32 word, %ntid.x;
mov.u32 thread, %tid.x;
mad.lo.u32 word, block, word, thread;
cvt.u64.u32 batch, word;
)";
  text += Parameter("limit", 200) + "setp.ge.u64 done, batch, limit;\n@done ret;\n";
  text += Parameter("limit", 176) + "rem.u64 row, batch, limit;\ndiv.u64 batch, batch, limit;\n";
  text += Parameter("limit", 184) + "rem.u64 column, batch, limit;\ndiv.u64 batch, batch, limit;\n";
  text += Parameter("limit", 192) + "mov.f64 sum, 0d0000000000000000;\nmov.u64 k, 0;\nnext:\n";
  text += Locate(0, "row", "k") + Load(in, "x", tf32) + Locate(32, "k", "column") + Load(in, "y", tf32);
  text += "fma.rn.f64 sum, x, y, sum;\nadd.u64 k, k, 1;\nsetp.ge.u64 done, k, limit;\n@!done bra next;\n";
  text += "ld.param.f64 x, [p+160];\nmul.f64 sum, sum, x;\n";
  if (product.beta != 0) {
    text += Locate(64, "row", "column") + Load(out, "x") + "ld.param.f64 y, [p+168];\nfma.rn.f64 sum, x, y, sum;\n";
  }
  if (description.epilogue == kBiasEpilogue)
    text += Locate(128, "row", "column") + Load(out, "x") + "add.f64 sum, sum, x;\n";
  return text + Locate(96, "row", "column") + Store(out) + "ret;\n}\n";
}

CUresult FindFunction(const std::string& ptx, CUfunction& function) {
  static auto& mutex = *new std::mutex;
  static auto& functions = *new std::map<std::pair<CUcontext, std::string>, CUfunction>;
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  const std::lock_guard lock(mutex);
  CUfunction& known = functions[{context, ptx}];
  CUresult result = CUDA_SUCCESS;
  if (known == nullptr) {
    CUmodule module = nullptr;
    result = cuModuleLoadData(&module, ptx.c_str());
    if (result == CUDA_SUCCESS) result = cuModuleGetFunction(&known, module, "stand_in_matmul");
  }
  function = known;
  return result;
}

}  // namespace

CUresult Launch(const Product& product, CUstream stream) {
  const Description& description = product.description;
  const auto [a, b, c, d] = product.layouts;
  Parameters parameters = {WalkOf(product.addresses[0], *a, description.transposes_a != 0),
                           WalkOf(product.addresses[1], *b, description.transposes_b != 0),
                           WalkOf(product.addresses[2], *c, false),
                           WalkOf(product.addresses[3], *d, false),
                           {description.bias, BytesOf(d->type), 0, 0},
                           product.alpha,
                           product.beta,
                           d->rows,
                           d->columns,
                           description.transposes_a != 0 ? a->rows : a->columns,
                           d->rows * d->columns * d->batches};
  CUfunction function = nullptr;
  if (const CUresult result = FindFunction(PtxOf(product), function); result != CUDA_SUCCESS) return result;
  void* pointer = &parameters;
  const auto blocks = static_cast<unsigned>((parameters.results + kThreads - 1) / kThreads);
  return cuLaunchKernel(function, blocks, 1, 1, kThreads, 1, 1, 0, stream, &pointer, nullptr);
}

}  // namespace mydev::sim::blas
