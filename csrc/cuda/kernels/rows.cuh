// For kernels that pass over each contiguous row more than once. A row is fetched into shared memory once, as much of
// it as fits. Each thread reads back only what it fetched itself, so that takes no barrier.
#pragma once

#include "csrc/cuda/kernels/collectives.cuh"
#include "csrc/cuda/kernels/pieces.cuh"
#include "csrc/cuda/kernels/rows_params.h"

namespace mydev::device {

// This thread's part of one row of kOperands tensors of T.
template <class T, int kOperands>
class StagedRow {
 public:
  static constexpr int kWidth = kVectorWidth<T>;
  using Values = Vector<Compute<T>, kWidth>;

  template <class... Tensors>
  MYDEV_INLINE StagedRow(const RowPlan& plan, Tensors... tensors)
      : plan_(plan),
        index_(int64_t{blockIdx.x} * (blockDim.x / plan.lanes) + threadIdx.x / plan.lanes),
        lane_(threadIdx.x & (plan.lanes - 1)),
        operands_{of(tensors)...},
        // Pieces start at aligned addresses, wherever the row does.
        start_(lane_ * kWidth - int(reinterpret_cast<uint64_t>(operands_[0]) / sizeof(T) % kWidth)) {
    fetch();
  }

  MYDEV_INLINE int64_t index() const { return index_; }
  MYDEV_INLINE bool exists() const { return index_ < plan_.rows; }
  MYDEV_INLINE bool is_leader() const { return exists() && lane_ == 0; }

  // The start of this row in a tensor of the same sizes.
  template <class Element>
  MYDEV_INLINE Element* of(Element* tensor) const {
    return tensor + index_ * plan_.columns;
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

  MYDEV_INLINE static Vector<T, kWidth>* slot(int operand, int step) {
    extern __shared__ Vector<char, 16> staged_rows[];
    return reinterpret_cast<Vector<T, kWidth>*>(staged_rows) + (step * kOperands + operand) * blockDim.x + threadIdx.x;
  }

  // Asynchronous copies put all of a thread's loads in flight at once.
  MYDEV_INLINE void fetch() const {
    for_each_piece([&](const RunPiece<kWidth>& piece, int step) {
      if (step >= plan_.staged_steps) return;
#pragma unroll
      for (int i = 0; i < kOperands; ++i) {
#if __CUDA_ARCH__ >= 800
        if (piece.is_vector(operands_[i])) {
          asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                       :
                       : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(slot(i, step)))),
                         "l"(__cvta_generic_to_global(operands_[i] + piece.first))
                       : "memory");
          continue;
        }
#endif
        *slot(i, step) = piece.template read<T>(operands_[i]);
      }
    });
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  }

  const RowPlan& plan_;
  int64_t index_;
  int lane_;
  const T* operands_[kOperands];
  int start_;
};

}  // namespace mydev::device
