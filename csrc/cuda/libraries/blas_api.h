// The part of cuBLASLt's interface that we use, so that the build needs none of its headers.
// test/python/simulator/test_nvidia_tools.py compares it with cublasLt.h and with the library itself.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "csrc/cuda/libraries/api_functions.h"

namespace mydev::cuda::lt {

// NOLINTBEGIN(performance-enum-size): the sizes are the library's.
enum class Result : int32_t { kSuccess = 0, kAllocFailed = 3, kArchMismatch = 8, kNotSupported = 15 };
enum class DataType : int32_t { kFloat32 = 0, kFloat64 = 1, kFloat16 = 2, kBFloat16 = 14 };
enum class Compute : int32_t { kFloat32 = 68, kFloat64 = 70, kTf32 = 77 };
enum class Operation : int32_t { kPlain = 0, kTransposed = 1 };
enum class Epilogue : uint32_t { kNone = 1, kBias = 4 };
enum class Reductions : uint32_t { kInComputeType = 2 };
// NOLINTEND(performance-enum-size)

using Handle = struct HandleObject*;
using Description = struct DescriptionObject*;
using Layout = struct LayoutObject*;
using Preference = struct PreferenceObject*;

// A property of an `Owner`, whose value is a `Value`.
template <class Owner, class Value>
struct Attribute {
  int32_t id;
};

inline constexpr Attribute<Description, Operation> kOperationOnA{3};
inline constexpr Attribute<Description, Operation> kOperationOnB{4};
inline constexpr Attribute<Description, Epilogue> kEpilogue{7};
inline constexpr Attribute<Description, uintptr_t> kBiasPointer{8};
inline constexpr Attribute<Layout, int32_t> kBatchCount{5};
inline constexpr Attribute<Layout, int64_t> kBatchStride{6};
inline constexpr Attribute<Preference, uint64_t> kMostWorkspaceBytes{1};
inline constexpr Attribute<Preference, Reductions> kAllowedReductions{3};
inline constexpr Attribute<Preference, uint32_t> kAlignmentOfA{5};
inline constexpr Attribute<Preference, uint32_t> kAlignmentOfB{6};
inline constexpr Attribute<Preference, uint32_t> kAlignmentOfC{7};
inline constexpr Attribute<Preference, uint32_t> kAlignmentOfD{8};

struct Algorithm {
  uint64_t opaque[8];
};

struct Suggestion {
  Algorithm algorithm;
  size_t workspace_bytes;
  Result state;
  float waves;
  int32_t reserved[4];
};

// Each function's name without "cublasLt", and its type.
#define MYDEV_FOR_EACH_BLAS_FUNCTION(X)                                                                     \
  X(GetVersion, size_t())                                                                                   \
  X(GetStatusName, const char*(Result))                                                                     \
  X(Create, Result(Handle*))                                                                                \
  X(MatmulDescCreate, Result(Description*, Compute, DataType))                                              \
  X(MatmulDescSetAttribute, Result(Description, int32_t, const void*, size_t))                              \
  X(MatmulDescDestroy, Result(Description))                                                                 \
  X(MatrixLayoutCreate, Result(Layout*, DataType, uint64_t, uint64_t, int64_t))                             \
  X(MatrixLayoutSetAttribute, Result(Layout, int32_t, const void*, size_t))                                 \
  X(MatrixLayoutDestroy, Result(Layout))                                                                    \
  X(MatmulPreferenceCreate, Result(Preference*))                                                            \
  X(MatmulPreferenceSetAttribute, Result(Preference, int32_t, const void*, size_t))                         \
  X(MatmulPreferenceDestroy, Result(Preference))                                                            \
  X(MatmulAlgoGetHeuristic,                                                                                 \
    Result(Handle, Description, Layout, Layout, Layout, Layout, Preference, int, Suggestion*, int*))        \
  X(Matmul, Result(Handle, Description, const void*, const void*, Layout, const void*, Layout, const void*, \
                   const void*, Layout, void*, Layout, const Algorithm*, void*, size_t, void*))

struct Api {
  MYDEV_API_FUNCTIONS(MYDEV_FOR_EACH_BLAS_FUNCTION)

  template <class Owner, class Value>
  Result Set(Owner owner, Attribute<Owner, Value> attribute, std::type_identity_t<Value> value) const {
    if constexpr (std::is_same_v<Owner, Description>) {
      return MatmulDescSetAttribute(owner, attribute.id, &value, sizeof value);
    } else if constexpr (std::is_same_v<Owner, Layout>) {
      return MatrixLayoutSetAttribute(owner, attribute.id, &value, sizeof value);
    } else {
      return MatmulPreferenceSetAttribute(owner, attribute.id, &value, sizeof value);
    }
  }
};

}  // namespace mydev::cuda::lt
