#pragma once

#include "csrc/cuda/kernels/error_params.h"
#include "csrc/cuda/kernels/philox_params.h"

namespace mydev::device {

constexpr int kRaceThreads = 256;
constexpr int kTruncateThreads = 1024;

// Each weight of a matrix is divided by an exponential variate. A row's largest quotients are its sample.
struct Race {
  const void* weights;
  int64_t weight_strides[2];
  int64_t draw_strides[2];  // Give the place of an element's variate in the random stream.
  int64_t rows;
  int64_t columns;
  int64_t heats;  // Parts of a row, each with a group of `lanes` threads.
  int32_t lanes;
  PhiloxState random;
  ErrorSink bad_weight;
  ErrorSink zero_sum;

  void* quotients;  // Optional, and contiguous.
  void* leaders;    // Of each heat, if a row has several.
  int64_t* winners;
};

// Temperature, then top-k, then top-p.
struct Truncation {
  float temperature;
  int32_t top_k;         // The row's length, to keep all.
  double dropped_share;  // Of the probability, from the least likely up. Negative to keep all.
};

}  // namespace mydev::device
