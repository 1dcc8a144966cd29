// Registers ATen kernels. The engines need different tables, so a family of ops declares its part with
// MYDEV_CUDA_OPS, MYDEV_HOST_OPS or MYDEV_COMMON_OPS, and the start-up installs the parts of the engine it chose.
//
//   MYDEV_CUDA_OPS(table) {
//     table.Add("native_layer_norm", &LayerNorm);
//     AddStructured<at::meta::structured_mm>(table, "mm", "out", &Mm);        // structured.h
//     AddPointwise<at::meta::structured_exp>(table, "exp", "out", kExp);      // cuda/pointwise/pointwise.h
//     ReuseAten(table, {"roll"});                                             // reuse_aten.h
//   }
#pragma once

#include <torch/library.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "torch_ext/bridge/errors.h"
#include "torch_ext/dispatch/fallback.h"
#include "torch_ext/dispatch/op_scope.h"

namespace torch_mydev {

// Replaces the op's arguments on the stack by its results. One serves many signatures, and costs no build time for
// each.
using BoxedFunction = std::function<void(const OpFacts&, torch::jit::Stack&)>;

// For kernels whose tensors may lie on several devices.
inline constexpr struct NoScope {
} kNoScope;

namespace internal {

c10::OperatorHandle FindOp(std::string_view name);

// "add_.Tensor" and "add.out" from "add.Tensor".
std::string InPlaceName(const std::string& name);
std::string OverloadName(const std::string& name, const std::string& overload);

// The fallback, from inside an OpScope, in the form that takes typed arguments.
c10::BoxedKernel BoxedFallback(const OpFacts& facts, const Unsupported* reason = nullptr);

bool IsHostCapturing();

// The op's result, given what its kernel returns.
template <class Returned>
struct Answer {
  using Result = Returned;
};
template <class T>
struct Answer<std::optional<T>> {
  using Result = T;
};
template <class T>
struct Answer<T*> {
  using Result = T&;
};

template <class Returned, class... Arguments>
class ScopedKernel {
 public:
  using Result = typename Answer<Returned>::Result;

  ScopedKernel(std::string_view name, std::function<Returned(Arguments...)> kernel)
      : facts_(FindOp(name)), kernel_(std::move(kernel)), fallback_(BoxedFallback(facts_)) {}

  Result operator()(Arguments... arguments) const {
    using Boxing = c10::impl::BoxedKernelWrapper<Result(Arguments...)>;
    const OpScope scope(facts_, arguments...);
    if constexpr (std::is_same_v<Returned, Result>) {
      try {
        return kernel_(arguments...);
      } catch (const Unsupported& reason) {
        return Boxing::call(BoxedFallback(facts_, &reason), facts_.op, {}, arguments...);
      }
    } else {
      // A capture on the host must record the call, which the fallback does.
      if (!IsHostCapturing()) {
        if (Returned answer = kernel_(arguments...)) return *std::move(answer);
      }
      return Boxing::call(fallback_, facts_.op, {}, arguments...);
    }
  }

 private:
  OpFacts facts_;
  std::function<Returned(Arguments...)> kernel_;
  c10::BoxedKernel fallback_;
};

}  // namespace internal

// The out= form of the op `name`, as that op followed by a copy.
BoxedFunction OutByCopy(const std::string& name);

class OpTable {
 public:
  // Sparse, SparseCsr, NestedTensor and Quantized tensors have tables of their own. Any op that the CPU has for one of
  // them, and that no part registers, gets the fallback.
  static OpTable& For(c10::DispatchKey layout);

  // `name` has the op's overload: "add.Tensor". `kernel` has the op's C++ signature, or is a BoxedFunction such as
  // FallBack. It runs inside an OpScope.
  //
  // A typed kernel may leave a call to the fallback, as long as it has written nothing. One that often does returns a
  // std::optional of the result, or a pointer for a reference, and leaves it empty. Any other throws Unsupported.
  template <class Kernel>
  void Add(const std::string& name, Kernel kernel) {
    if constexpr (std::is_convertible_v<Kernel, BoxedFunction>) {
      Register(name, std::move(kernel), /*scoped=*/true);
    } else {
      Register(name, torch::CppFunction(internal::ScopedKernel(name, std::function(std::move(kernel)))));
    }
  }

  // The same, and the op's out= overload too, which copies the results.
  template <class Kernel>
  void Add(const std::string& name, const char* out_overload, Kernel kernel) {
    Add(name, std::move(kernel));
    Add(internal::OverloadName(name, out_overload), OutByCopy(name));
  }

  // The same, with no OpScope and no fallback.
  template <class Kernel>
  void Add(const std::string& name, Kernel kernel, NoScope /*tag*/) {
    if constexpr (std::is_convertible_v<Kernel, BoxedFunction>) {
      Register(name, std::move(kernel), /*scoped=*/false);
    } else {
      Register(name, torch::CppFunction(kernel));
    }
  }

  // Whether this release of PyTorch has the op.
  static bool Exists(std::string_view name);

  // The ops that the CPU has for this layout, and that we lack so far. `families` may narrow them down: it has names
  // between spaces, each of which covers its overloads and in-place forms.
  std::vector<std::string> Missing(std::string_view families = "") const;

  c10::DispatchKey cpu_key() const { return cpu_key_; }

 private:
  explicit OpTable(c10::DispatchKey layout);

  void Register(const std::string& name, torch::CppFunction kernel);
  void Register(const std::string& name, BoxedFunction kernel, bool scoped);

  c10::DispatchKey key_;
  c10::DispatchKey cpu_key_;
  torch::Library library_;
};

// Installs the tables of the engine that has started. Called once.
void InstallOpTables();

namespace internal {

enum class TablePart : uint8_t { kCuda, kHost, kBoth };

bool DeclareTablePart(TablePart part, void (*add)(OpTable&));

}  // namespace internal
}  // namespace torch_mydev

#define MYDEV_INTERNAL_OPS(part, table, add)                                                     \
  static void add(::torch_mydev::OpTable& table);                                                \
  static const bool C10_CONCATENATE(add, Declared) =                                             \
      ::torch_mydev::internal::DeclareTablePart(::torch_mydev::internal::TablePart::part, &add); \
  void add(::torch_mydev::OpTable& table)

#define MYDEV_CUDA_OPS(table) MYDEV_INTERNAL_OPS(kCuda, table, C10_ANONYMOUS_VARIABLE(AddOps))
#define MYDEV_HOST_OPS(table) MYDEV_INTERNAL_OPS(kHost, table, C10_ANONYMOUS_VARIABLE(AddOps))
// For kernels that are made of other ops and so serve both engines.
#define MYDEV_COMMON_OPS(table) MYDEV_INTERNAL_OPS(kBoth, table, C10_ANONYMOUS_VARIABLE(AddOps))
