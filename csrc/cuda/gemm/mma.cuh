// Tensor cores, and the shared-memory tiles that feed them. Layouts are those of the PTX manual: lane 4 * g + t holds
// rows g and g + 8 of a 16 x 8 tile of sums, and columns 2 * t and 2 * t + 1. One step is 32 bytes deep for every type.
#pragma once

#include "csrc/cuda/gemm/gemm_operand.cuh"

namespace mydev::device {

MYDEV_INLINE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Starts copying an aligned run into 16 bytes of shared memory.
template <class T>
MYDEV_INLINE void copy_async(T* target, Run<T> run) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
               "l"(__cvta_generic_to_global(run.first)), "r"(run.count * int{sizeof(T)})
               : "memory");
#else
  *reinterpret_cast<Vector<T, kVectorWidth<T> >*>(target) = fetch_run<kVectorWidth<T> >(run, 1, true);
#endif
}

MYDEV_INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Returns when the whole block's copies have landed, all but its last kPending commits.
template <int kPending>
MYDEV_INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
  __syncthreads();
}

// Rows of kColumns elements whose 16-byte chunks are permuted, so that the same chunk of eight rows meets all banks.
template <class T, int kColumns>
struct SwizzledTile {
  T* data;

  MYDEV_INLINE T* at(int row, int column) const {
    constexpr int kChunks = kColumns / kVectorWidth<T>;
    static_assert(kChunks == 4 || kChunks % 8 == 0);
    // The second form also parts the chunk pairs of four rows, which transposed 4-byte loads need.
    const int twist = kChunks == 4 ? (row >> 1) & 3 : ((row & 3) << 1) | ((row >> 2) & 1);
    return data + row * kColumns + (column ^ (twist * kVectorWidth<T>));
  }
};

// 16 lines of one step: the left operand of one mma, or the right operands of two.
struct Fragment {
  uint32_t words[4];
};

enum Side { kLeft, kRight };

// `kLies` says what a row of the tile is: a line (kAlongDepth) or a depth.
template <Side kSide, Direction kLies, class T, int kColumns>
MYDEV_INLINE Fragment load_fragment(SwizzledTile<T, kColumns> tile, int line, int depth) {
  const int lane = threadIdx.x % 32;
  const auto line_of = [&](int word) { return line + 8 * (kSide == kLeft ? word % 2 : word / 2); };
  const auto depth_of = [&](int word) { return depth + kVectorWidth<T> * (kSide == kLeft ? word / 2 : word % 2); };
  Fragment fragment;
  uint32_t* words = fragment.words;
  if constexpr (kLies == kAlongDepth) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(tile.at(line_of(lane / 8) + lane % 8, depth_of(lane / 8))))
                 : "memory");
  } else if constexpr (sizeof(T) == 2) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(tile.at(depth_of(lane / 8) + lane % 8, line_of(lane / 8))))
                 : "memory");
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = __float_as_uint(*tile.at(depth_of(i) + lane % 4, line_of(i) + lane / 4));
  }
  if constexpr (is_same<T, float>) {
    // Left alone, the tensor core would truncate.
#pragma unroll
    for (int i = 0; i < 4; ++i) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(words[i]) : "f"(__uint_as_float(words[i])));
  }
  return fragment;
}

template <class T>
static constexpr bool has_tensor_cores =
    is_same<T, Half> || (__CUDA_ARCH__ >= 800 && (is_same<T, BFloat16> || is_same<T, float> || is_same<T, int8_t>));

#define MYDEV_MMA(kind, constraint)                                                                        \
  asm volatile("mma.sync.aligned." kind " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : constraint(sums[0]), constraint(sums[1]), constraint(sums[2]), constraint(sums[3])        \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// sums += left x (the lines 8 * half to 8 * half + 7 of right). Float means tf32.
template <class T>
MYDEV_INLINE void mma(Accumulator<T> (&sums)[4], const Fragment& left, const Fragment& right, int half) {
  static_assert(has_tensor_cores<T>, "needs sm_80");
  const uint32_t* a = left.words;
  const uint32_t* b = right.words + 2 * half;
  if constexpr (is_same<T, int8_t>) {
    MYDEV_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  } else if constexpr (is_same<T, float>) {
    MYDEV_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  } else if constexpr (is_same<T, BFloat16>) {
    MYDEV_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (__CUDA_ARCH__ >= 800) {
    MYDEV_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  } else {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      asm volatile(
          "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
          : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
    }
  }
}

#undef MYDEV_MMA

}  // namespace mydev::device
