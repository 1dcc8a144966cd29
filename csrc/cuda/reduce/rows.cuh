// For kernels that pass over each contiguous row more than once. A row is fetched into shared memory once, as much of
// it as fits. Each thread reads back only what it fetched itself, so that takes no barrier.
#pragma once

#include "csrc/cuda/kernels/collectives.cuh"
#include "csrc/cuda/kernels/pieces.cuh"
#include "csrc/cuda/reduce/rows_params.h"

namespace mydev::device {

MYDEV_INLINE char* row_storage() {
  extern __shared__ Vector<char, 16> staged_rows[];
  return staged_rows->values;
}

// Asynchronous where it can be, which puts all of a thread's loads in flight at once.
template <class T, int kWidth>
MYDEV_INLINE void start_staging(Vector<T, kWidth>* slot, const RunPiece<kWidth>& piece, const T* run) {
#if __CUDA_ARCH__ >= 800
  if (piece.is_vector(run)) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 :
                 : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(slot))),
                   "l"(__cvta_generic_to_global(run + piece.first))
                 : "memory");
    return;
  }
#endif
  *slot = piece.template read<T>(run);
}

MYDEV_INLINE void finish_staging() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Returns where to read vector `number`, which may be null. It is there once the block has made its StagedRows.
template <class T>
MYDEV_INLINE const T* share_between_rows(const RowPlan& plan, int number, const T* vector) {
  constexpr int kWidth = kVectorWidth<T>;
  if (!vector || plan.vectors_offset == 0) return vector;
  auto* slots = reinterpret_cast<Vector<T, kWidth>*>(row_storage() + plan.vectors_offset + number * plan.vector_bytes);
#pragma unroll 1
  for (int i = threadIdx.x; i * kWidth < plan.columns; i += blockDim.x) {
    start_staging(slots + i, RunPiece<kWidth>(i * kWidth, plan.columns), vector);
  }
  return slots->values;
}

MYDEV_INLINE int rows_abreast(const RowPlan& plan) { return blockDim.x / plan.lanes; }

// This thread's part of one row of kOperands tensors of T.
template <class T, int kOperands>
class StagedRow {
 public:
  static constexpr int kWidth = kVectorWidth<T>;
  using Values = Vector<Compute<T>, kWidth>;

  template <class... Tensors>
  MYDEV_INLINE StagedRow(const RowPlan& plan, Tensors... tensors)
      : StagedRow(int64_t{blockIdx.x} * rows_abreast(plan), plan, tensors...) {}

  // The block's rows start at `first_row`.
  template <class... Tensors>
  MYDEV_INLINE StagedRow(int64_t first_row, const RowPlan& plan, Tensors... tensors)
      : plan_(plan),
        index_(first_row + threadIdx.x / plan.lanes),
        lane_(threadIdx.x & (plan.lanes - 1)),
        operands_{of(tensors)...},
        // Pieces start at aligned addresses, wherever the row does.
        start_(lane_ * kWidth - int(reinterpret_cast<uint64_t>(operands_[0]) / sizeof(T) % kWidth)) {
    for_each_piece([&](const RunPiece<kWidth>& piece, int step) {
      if (step >= plan.staged_steps) return;
#pragma unroll
      for (int i = 0; i < kOperands; ++i) start_staging(slot(i, step), piece, operands_[i]);
    });
    finish_staging();
    if (plan.vectors_offset != 0) __syncthreads();
  }

  MYDEV_INLINE int64_t index() const { return index_; }
  MYDEV_INLINE bool exists() const { return index_ < plan_.rows; }
  MYDEV_INLINE bool is_leader() const { return exists() && lane_ == 0; }

  // The start of this row in a tensor of the same sizes.
  template <class Element>
  MYDEV_INLINE Element* of(Element* tensor) const {
    return tensor + index_ * plan_.columns;
  }

  // This row's element of a vector, which one lane loads for its warp. Zero without either.
  template <class Element>
  MYDEV_INLINE Compute<Element> read_once(const Element* vector) const {
    const bool loads = vector && exists() && lane_ % 32 == 0;
    return shuffle_from(loads ? load(vector + index_) : Compute<Element>(0), 0, ::min(plan_.lanes, 32));
  }

  // Calls visit(piece, values), where values[i] is the piece of operand i.
  template <class Visit>
  MYDEV_INLINE void for_each(Visit visit) const {
    for_each_piece([&](const RunPiece<kWidth>& piece, int step) {
      Values values[kOperands];
#pragma unroll
      for (int i = 0; i < kOperands; ++i) {
        values[i] = step < plan_.staged_steps ? load_vector<Compute<T>, kWidth>(slot(i, step)->values)
                                              : piece.template read<Compute<T>>(operands_[i]);
      }
      visit(piece, values);
    });
  }

  template <class Combiner>
  MYDEV_INLINE typename Combiner::State combine(typename Combiner::State state) const {
    return block_reduce<Combiner>(state, plan_.lanes);
  }

  // Vector `number` of any of the block's rows. They must be aligned and staged whole, and it takes a barrier.
  MYDEV_INLINE Values in_block(int operand, int row, int number) const {
    const int thread = row * plan_.lanes + (number & (plan_.lanes - 1));
    return load_vector<Compute<T>, kWidth>(slot(operand, number / plan_.lanes, thread)->values);
  }

 private:
  template <class Visit>
  MYDEV_INLINE void for_each_piece(Visit visit) const {
    if (!exists()) return;
    int step = 0;
#pragma unroll 1
    for (int64_t first = start_; first < plan_.columns; first += plan_.lanes * kWidth) {
      visit(RunPiece<kWidth>(first, plan_.columns), step++);
    }
  }

  MYDEV_INLINE static Vector<T, kWidth>* slot(int operand, int step, int thread = threadIdx.x) {
    return reinterpret_cast<Vector<T, kWidth>*>(row_storage()) + (step * kOperands + operand) * blockDim.x + thread;
  }

  const RowPlan& plan_;
  int64_t index_;
  int lane_;
  const T* operands_[kOperands];
  int start_;
};

}  // namespace mydev::device
