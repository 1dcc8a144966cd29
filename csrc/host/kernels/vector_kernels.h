// The inner loops of the host engine, compiled once for each instruction set. All work on float32.
#pragma once

#include <cstdint>

namespace mydev::host {

inline constexpr int kTileRows = 6;
inline constexpr int kMaxPanelWidth = 64;
// How many rows a streamed product keeps in registers at once.
inline constexpr int kStreamedRows = 4;
inline constexpr int64_t kFloatsPerLine = 16;

// Walks rows of cache lines that are needed soon, so that fetching them overlaps with arithmetic.
struct Prefetcher {
  const float* row = nullptr;
  int64_t row_stride = 0;
  int64_t rows = 0;
  int64_t lines_per_row = 0;
  int64_t line = 0;
};

// c[rows, columns] = a[rows, depth] * panel[depth, columns] + (c, or the biases that are present).
struct Tile {
  const float* a;
  int64_t a_stride;
  const float* next_a;  // Only prefetched.
  const float* panel;
  int64_t depth;
  float* c;
  int64_t c_stride;
  int rows;
  int columns;
  bool accumulate;
  const float* row_bias;
  const float* column_bias;
  int lines_per_step;  // How many lines to prefetch for each kPrefetchStep of depth.
};
inline constexpr int kPrefetchStep = kFloatsPerLine;

// Up to one vector of a row of convolution patches. Lanes [first, last) come from the image; the others are zero.
struct PatchRun {
  int64_t source;  // Where lane 0 would be.
  int16_t destination;
  int16_t first;
  int16_t last;
};

// A few rows of x times a block of weights that is read once, straight from memory.
struct StreamedProduct {
  const float* x;
  int64_t x_stride;
  int rows;
  const float* weights;
  int64_t weight_stride;
  int64_t depth;
  int64_t columns;
  float* out;
  int64_t out_stride;
  bool accumulate = false;  // Adds to `out`. Not for sum_scaled_rows.
};

// Tap t of output i reads input i * stride - padding + t * dilation. Padding and dilation may be negative.
struct Window {
  int64_t size;
  int64_t stride;
  int64_t padding;
  int64_t dilation;
};

// A window sliding over one plane of an image.
struct Sweep {
  int64_t height;
  int64_t width;
  int64_t out_height;
  int64_t out_width;
  Window vertical;
  Window horizontal;
};

enum class Arithmetic : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kAtLeast,  // a, but no less than b.
  kGate,     // a, but zero where b is not above zero. A NaN passes both.
};

struct Moments {
  float mean;
  float variance;
};

// (x - mean) * scale * weights[i] + biases[i]. Without weights they are one, and without biases they are all `bias`.
struct Normalization {
  float mean;
  float scale;
  float bias = 0;
  const float* weights = nullptr;
  const float* biases = nullptr;
};

// A softmax that sees its row a piece at a time: the largest score so far, and the sum of exp(score - max).
struct RunningSoftmax {
  float max;
  float sum;
};

struct VectorKernels {
  int lanes;
  int panel_width;

  void (*multiply_tile)(const Tile& tile, Prefetcher& prefetcher);
  // Cuts source[depth, columns] into consecutive panels.
  void (*copy_to_panels)(const float* source, int64_t stride, int64_t depth, int64_t columns, float* panels);
  // out[j, i] = source[i, j]. With `pad`, rows of `out` are filled with zeros up to a whole vector.
  void (*transpose)(const float* source, int64_t stride, int64_t rows, int64_t columns, float* out, int64_t out_stride,
                    bool pad);
  // Writes one row, of whole vectors, for each of `planes` planes; `step` is the distance between lanes in the image.
  void (*copy_patches)(const float* image, int64_t plane_size, int64_t planes, const PatchRun* runs, int64_t run_count,
                       int64_t step, float* out, int64_t out_stride);

  // out = x * weights[columns, depth]^T.
  void (*dot_rows)(const StreamedProduct& product);
  // out = x * weights[depth, columns], for at most kStreamedRows rows.
  void (*sum_scaled_rows)(const StreamedProduct& product);

  // Needs a horizontal stride of 1 or 2, and a plane of under 2^31 elements.
  void (*max_pool)(const float* plane, const Sweep& sweep, float* out, int64_t* indices);

  // `b_step` is 1, or 0 to repeat b[0]. `out` may be either operand.
  void (*arithmetic)(Arithmetic op, const float* a, const float* b, int64_t b_step, float* out, int64_t size);
  bool (*all_finite)(const float* row, int64_t size);
  Moments (*moments)(const float* row, int64_t size);
  void (*normalize)(const float* row, int64_t size, const Normalization& by, float* out);
  // Replaces each score by exp(score * scale + mask - max), and returns the factor that brings earlier pieces to the
  // new maximum. `mask` may be null.
  float (*exponentiate)(float* scores, int64_t size, float scale, const float* mask, RunningSoftmax& softmax);
  // total = total * factor + addend.
  void (*blend)(float* total, float factor, const float* addend, int64_t size);
  // gradient = weights * (gradient - mean) * scale, where `mean` is the gradient's under the softmax's whole row.
  void (*softmax_gradient)(const float* weights, float mean, float scale, float* gradient, int64_t size);
};

// Null in a build for another kind of processor. The caller checks that this one has the instructions.
const VectorKernels* Avx2Kernels();
const VectorKernels* Avx512Kernels();

}  // namespace mydev::host
