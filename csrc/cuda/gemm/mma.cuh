// Tensor cores, and the shared-memory tiles that feed them. Layouts are those of the PTX manual: lane 4 * g + t holds
// rows g and g + 8 of a 16 x 8 tile of sums, and columns 2 * t and 2 * t + 1. One step is 32 bytes deep for every type.
#pragma once

#include "csrc/cuda/gemm/gemm_operand.cuh"

namespace mydev::device {

MYDEV_INLINE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// These hide how an address was found. Otherwise the compiler spreads constants that are added to it over that sum, and
// works all of it out again at each use.
template <class T>
MYDEV_INLINE T* opaque_shared(T* pointer) {
  uint32_t address = shared_address(pointer);
  asm("" : "+r"(address));
  return static_cast<T*>(__cvta_shared_to_generic(address));
}
template <class T>
MYDEV_INLINE T* opaque_global(T* pointer) {
  uint64_t address = __cvta_generic_to_global(pointer);
  asm volatile("" : "+l"(address));
  return static_cast<T*>(__cvta_global_to_generic(address));
}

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

// The same for a whole vector or, unless it `exists`, zeros. A count in a register costs five more instructions.
template <class T>
MYDEV_INLINE void copy_async(T* target, const T* source, bool exists) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "{ .reg .pred absent; setp.eq.u32 absent, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, absent; }" ::"r"(
          shared_address(target)),
      "l"(__cvta_generic_to_global(source)), "r"(uint32_t{exists})
      : "memory");
#else
  using Whole = Vector<T, kVectorWidth<T> >;
  *reinterpret_cast<Whole*>(target) = exists ? *reinterpret_cast<const Whole*>(source) : Whole{};
#endif
}

MYDEV_INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Returns when the whole block's copies have landed, or else the warp's, all but the last kPending commits.
template <int kPending, bool kWholeBlock = true>
MYDEV_INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
  kWholeBlock ? __syncthreads() : __syncwarp();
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

// Left alone, the tensor core would truncate.
MYDEV_INLINE uint32_t to_tf32(float value) {
  uint32_t word;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(value));
  return word;
}

// Two floats as two of T.
template <class T>
MYDEV_INLINE uint32_t pack_pair(float low, float high) {
  uint32_t word;
  if constexpr (__CUDA_ARCH__ < 800) {
    word = cast<T>(low).bits | uint32_t{cast<T>(high).bits} << 16;
  } else if constexpr (is_same<T, BFloat16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

// Where word i of a fragment lies, from its first line and depth.
template <Side kSide>
MYDEV_INLINE int fragment_line(int word) {
  return 8 * (kSide == kLeft ? word % 2 : word / 2);
}
template <Side kSide, class T>
MYDEV_INLINE int fragment_depth(int word) {
  return kVectorWidth<T> * (kSide == kLeft ? word / 2 : word % 2);
}

// The vector that this lane gives to load_matrices(). `kLies` says what a row of the tile is: a line or a depth.
template <Side kSide, Direction kLies, template <class, int> class Tile, class T, int kColumns>
MYDEV_INLINE T* lane_vector(Tile<T, kColumns> tile, int line, int depth) {
  const int lane = threadIdx.x % 32;
  line += fragment_line<kSide>(lane / 8);
  depth += fragment_depth<kSide, T>(lane / 8);
  return kLies == kAlongDepth ? tile.at(line + lane % 8, depth) : tile.at(depth + lane % 8, line);
}

template <Direction kLies, class T>
MYDEV_INLINE Fragment load_matrices(const T* vector) {
  Fragment fragment;
  uint32_t* words = fragment.words;
  if constexpr (kLies == kAlongDepth) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(vector))
                 : "memory");
  } else {
    static_assert(sizeof(T) == 2);
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(vector))
                 : "memory");
  }
  if constexpr (is_same<T, float>) {
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = to_tf32(__uint_as_float(words[i]));
  }
  return fragment;
}

template <Side kSide, Direction kLies, class T, int kColumns>
MYDEV_INLINE Fragment load_fragment(SwizzledTile<T, kColumns> tile, int line, int depth) {
  if constexpr (kLies == kAlongDepth || sizeof(T) == 2) {
    return load_matrices<kLies>(lane_vector<kSide, kLies>(tile, line, depth));
  } else {
    const int lane = threadIdx.x % 32;
    Fragment fragment;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      fragment.words[i] =
          to_tf32(*tile.at(depth + fragment_depth<kSide, T>(i) + lane % 4, line + fragment_line<kSide>(i) + lane / 4));
    }
    return fragment;
  }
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
