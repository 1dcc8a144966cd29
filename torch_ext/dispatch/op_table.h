// Registers ATen kernels. The engines need different tables, so a family of ops declares its part with
// MYDEV_CUDA_OPS or MYDEV_HOST_OPS, and the start-up installs the parts of the engine it chose.
//
//   MYDEV_CUDA_OPS(table) {
//     table.Add("native_layer_norm", &LayerNorm);
//     AddStructured<at::meta::structured_mm>(table, "mm", "out", &Mm);  // structured.h
//   }
#pragma once

#include <torch/library.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "torch_ext/bridge/errors.h"
#include "torch_ext/dispatch/op_scope.h"

namespace torch_mydev {
namespace internal {

c10::OperatorHandle FindOp(std::string_view name);

// A boxed kernel that takes the CPU road from inside an OpScope.
c10::BoxedKernel CpuRoadFor(const OpFacts& facts, int device, const Unsupported& reason);

template <class Result, class... Arguments>
class ScopedKernel {
 public:
  ScopedKernel(std::string_view name, std::function<Result(Arguments...)> kernel)
      : facts_(FindOp(name)), kernel_(std::move(kernel)) {}

  Result operator()(Arguments... arguments) const {
    const OpScope scope(facts_, arguments...);
    try {
      return kernel_(arguments...);
    } catch (const Unsupported& reason) {
      return c10::impl::BoxedKernelWrapper<Result(Arguments...)>::call(CpuRoadFor(facts_, scope.device(), reason),
                                                                       facts_.op, {}, arguments...);
    }
  }

 private:
  OpFacts facts_;
  std::function<Result(Arguments...)> kernel_;
};

}  // namespace internal

class OpTable {
 public:
  explicit OpTable(torch::Library& library) : library_(library) {}

  // `kernel`, a function or a lambda with the op's C++ signature, runs inside an OpScope. If it throws Unsupported,
  // the op runs on the CPU. `name` is the op's, with its overload: "add.Tensor".
  template <class Kernel>
  void Add(const std::string& name, Kernel kernel) {
    AddFunction(name, std::function(std::move(kernel)));
  }

  // Sends the op down the CPU road, even if it has a composite kernel.
  void AddCpuRoad(const std::string& name);

  // Registers a kernel as it is, with no OpScope.
  void AddBare(const std::string& name, torch::CppFunction kernel);

  // Whether this version of PyTorch has the op.
  static bool Exists(std::string_view name);

  template <class Result, class... Arguments>
  void AddFunction(const std::string& name, std::function<Result(Arguments...)> kernel) {
    AddBare(name, torch::CppFunction(internal::ScopedKernel<Result, Arguments...>(name, std::move(kernel))));
  }

 private:
  torch::Library& library_;
};

// Installs the table of the engine that has started. Called once.
void InstallOpTable();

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
