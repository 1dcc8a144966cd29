// A stable radix sort from the lowest digit up. Each digit is counted, scanned and scattered in three launches, so no
// block waits for another. Elements move as they are, which keeps the signs of zeros and the payloads of NaNs.
#pragma once

#include "csrc/cuda/kernels/collectives.cuh"
#include "csrc/cuda/sort/sort_key.cuh"

namespace mydev::device {

template <class Bits>
MYDEV_INLINE unsigned digit_of(const RadixPass& pass, Bits element) {
  return sort_key<SortKey<Bits>>(pass.order, element) >> pass.shift & (kDigitValues - 1);
}

// A block's part of a row. Each thread also looks after the digit that is its own number.
struct RadixSpan {
  int64_t row, begin, end;
  uint32_t* count;
  const uint32_t* row_count;

  MYDEV_INLINE explicit RadixSpan(const RadixPass& pass) : row(blockIdx.x / pass.spans) {
    const unsigned number = blockIdx.x % pass.spans;
    begin = number * pass.span;
    end = ::min(begin + pass.span, pass.row_length);
    count = pass.counts + (row * kDigitValues + threadIdx.x) * (pass.spans + 1) + number;
    row_count = count - number + pass.spans;
  }
};

template <class Bits>
__global__ void __launch_bounds__(kDigitValues) count_digits(const __grid_constant__ RadixPass pass) {
  constexpr int kInFlight = 8;
  __shared__ uint32_t counts[kDigitValues];
  const RadixSpan span(pass);
  const Bits* const source = static_cast<const Bits*>(pass.source) + span.row * pass.row_length;
  counts[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll 1
  for (int64_t first = span.begin + threadIdx.x; first < span.end; first += kInFlight * kDigitValues) {
    const int left = ::min(span.end - first, int64_t{kInFlight * kDigitValues});
    Bits elements[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) elements[i] = i * kDigitValues < left ? source[first + i * kDigitValues] : 0;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (i * kDigitValues < left) atomicAdd(counts + digit_of(pass, elements[i]), 1u);
    }
  }
  __syncthreads();
  *span.count = counts[threadIdx.x];
}

// A warp for each digit of each row.
__global__ void __launch_bounds__(kDigitValues) scan_digit_counts(const __grid_constant__ RadixPass pass) {
  uint32_t* const counts = pass.counts + (int64_t{blockIdx.x} * kDigitValues + threadIdx.x) / 32 * (pass.spans + 1);
  uint32_t total = 0;
#pragma unroll 1
  for (unsigned first = 0; first <= pass.spans; first += 32) {
    const unsigned span = first + threadIdx.x % 32;
    const auto sums = warp_scan<Sum<uint32_t>>(span < pass.spans ? counts[span] : 0);
    if (span <= pass.spans) counts[span] = total + sums.before;
    total += sums.total;
  }
}

MYDEV_INLINE unsigned lanes_with_digit(unsigned digit) {
  unsigned lanes = ~0u;
#pragma unroll
  for (int bit = 0; bit < kDigitBits; ++bit) {
    const bool is_set = digit >> bit & 1;
    const unsigned with_bit = __ballot_sync(~0u, is_set);
    lanes &= is_set ? with_bit : ~with_bit;
  }
  return lanes;
}

// Tile after tile is ordered in shared memory, so that each digit's elements leave as one run.
template <class Bits>
__global__ void __launch_bounds__(kDigitValues) scatter_by_digit(const __grid_constant__ RadixPass pass) {
  constexpr int kTile = kRadixTile<sizeof(Bits)>, kItems = kTile / kDigitValues, kWarps = kDigitValues / 32;
  __shared__ Bits tile_elements[kTile];
  __shared__ uint32_t tile_positions[kTile];
  __shared__ uint32_t slots[kWarps][kDigitValues];  // How many a warp has of a digit, and then where they start.
  __shared__ uint32_t slot_to_place[kDigitValues];

  const RadixSpan span(pass);
  const unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int own = warp * 32 * kItems + lane;
  uint32_t next_place = block_scan<Sum<uint32_t>>(*span.row_count).before + *span.count;

#pragma unroll 1
  for (int64_t first = span.begin; first < span.end; first += kTile) {
    const int size = ::min(span.end - first, int64_t{kTile});
    const int64_t offset = span.row * pass.row_length + first + own;
    Bits elements[kItems];
    uint32_t ranks[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      elements[i] = own + 32 * i < size ? static_cast<const Bits*>(pass.source)[offset + 32 * i] : 0;
    }
#pragma unroll
    for (int digit = 0; digit < kDigitValues; digit += 32) slots[warp][digit + lane] = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      // What lies past the end ranks last, and no tile follows that its count could mislead.
      const unsigned digit = own + 32 * i < size ? digit_of(pass, elements[i]) : kDigitValues - 1;
      const unsigned peers = lanes_with_digit(digit);
      __syncwarp();
      ranks[i] = slots[warp][digit] + __popc(peers & ((1u << lane) - 1));
      __syncwarp();
      if (peers >> lane == 1) slots[warp][digit] = ranks[i] + 1;
    }
    __syncthreads();

    uint32_t count = 0;
#pragma unroll
    for (int other = 0; other < kWarps; ++other) count += slots[other][threadIdx.x];
    uint32_t slot = block_scan<Sum<uint32_t>>(count).before;
    slot_to_place[threadIdx.x] = next_place - slot;
    next_place += count;
#pragma unroll
    for (int other = 0; other < kWarps; ++other) {
      const uint32_t held = slots[other][threadIdx.x];
      slots[other][threadIdx.x] = slot;
      slot += held;
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (own + 32 * i >= size) continue;
      const uint32_t to = slots[warp][digit_of(pass, elements[i])] + ranks[i];
      tile_elements[to] = elements[i];
      tile_positions[to] = pass.source_positions ? pass.source_positions[offset + 32 * i] : first + own + 32 * i;
    }
    __syncthreads();

#pragma unroll 4
    for (int from = threadIdx.x; from < size; from += kDigitValues) {
      const Bits element = tile_elements[from];
      const uint32_t place = slot_to_place[digit_of(pass, element)] + from;
      if (place >= pass.target_length) continue;
      const int64_t to = span.row * pass.target_length + place;
      static_cast<Bits*>(pass.target)[to] = element;
      if (pass.target_positions) {
        pass.target_positions[to] = tile_positions[from];
      } else {
        pass.indices[to] = tile_positions[from];
      }
    }
  }
}

}  // namespace mydev::device
