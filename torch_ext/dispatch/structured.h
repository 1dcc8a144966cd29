// Structured ops: ATen's own meta() works out shapes, promotion and errors, and one kernel of ours serves the
// functional, in-place and out= forms.
#pragma once

#include <ATen/TensorIterator.h>
#include <ATen/TensorMeta.h>

#include <array>
#include <functional>
#include <string>
#include <tuple>
#include <utility>

#include "torch_ext/aten/compat.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {

// What meta() has prepared for a kernel: the outputs, sized and allocated, and whatever else it worked out.
class Prepared {
 public:
  static constexpr int kMaxOutputs = 4;
  enum class Form : uint8_t { kFunctional, kInPlace, kOut };

  Prepared(Form form, std::initializer_list<const at::Tensor*> given);
  ~Prepared();

  // Its strides are the caller's, and so may be any, unless meta() demanded its own.
  const at::Tensor& output(int64_t index = 0) const;
  // For ops whose meta() builds one.
  at::TensorIteratorBase& iterator() const { return *iterator_; }
  template <class Meta>
  const typename Meta::meta_return_ty& precomputed() const {
    return *static_cast<const typename Meta::meta_return_ty*>(precomputed_);
  }

  // Runs Meta::meta(), then the kernel.
  template <class Meta, class... Arguments>
  static void Run(Prepared& prepared, const std::function<void(const Prepared&, Arguments...)>& kernel,
                  Arguments... arguments);
  at::Tensor Take(int index) { return std::move(created_[index]); }

 private:
  template <class Meta>
  struct Declaring;

  void Declare(int64_t index, at::IntArrayRef sizes, at::IntArrayRef strides, at::TensorOptions options, bool exact);
  void WriteBack() const;

  Form form_;
  std::array<const at::Tensor*, kMaxOutputs> given_{};
  std::array<at::Tensor, kMaxOutputs> created_;  // Beside a given output, a stand-in with the demanded strides.
  at::TensorIteratorBase* iterator_ = nullptr;
  const void* precomputed_ = nullptr;
};

template <class Meta>
struct Prepared::Declaring final : Meta {
  explicit Declaring(Prepared& prepared) : prepared(prepared) {
    if constexpr (std::is_base_of_v<at::TensorIteratorBase, Meta>) prepared.iterator_ = this;
  }

  void set_output_strided(int64_t index, at::IntArrayRef sizes, at::IntArrayRef strides,
                          at::TensorOptions options MYDEV_NAMES_PARAMETER) override {
    prepared.Declare(index, sizes, strides, options, /*exact=*/true);
    if constexpr (std::is_base_of_v<at::TensorIteratorBase, Meta>) {
      Meta::set_output_raw_strided(index, sizes, strides, options MYDEV_NAMES_ARGUMENT);
    }
  }
  void set_output_raw_strided(int64_t index, at::IntArrayRef sizes, at::IntArrayRef strides,
                              at::TensorOptions options MYDEV_NAMES_PARAMETER) override {
    prepared.Declare(index, sizes, strides, options, /*exact=*/false);
    if constexpr (std::is_base_of_v<at::TensorIteratorBase, Meta>) {
      Meta::set_output_raw_strided(index, sizes, strides, options MYDEV_NAMES_ARGUMENT);
    }
  }
  const at::Tensor& maybe_get_output(int64_t index) override { return prepared.output(index); }

  Prepared& prepared;
};

namespace internal {

// meta() takes a few types by reference wrappers; kernels get the dispatcher's.
template <class T>
struct DispatcherType {
  using Type = T;
};
template <>
struct DispatcherType<at::OptionalScalarRef> {
  using Type = const std::optional<at::Scalar>&;
};
template <>
struct DispatcherType<at::OptionalTensorRef> {
  using Type = const std::optional<at::Tensor>&;
};
template <>
struct DispatcherType<at::IOptTensorListRef> {
  using Type = const c10::List<std::optional<at::Tensor>>&;
};

const auto& ForMeta(const auto& argument) { return argument; }
inline at::OptionalScalarRef ForMeta(const std::optional<at::Scalar>& scalar) {
  return scalar ? at::OptionalScalarRef(*scalar) : at::OptionalScalarRef();
}
inline at::OptionalTensorRef ForMeta(const std::optional<at::Tensor>& tensor) {
  return IsPresent(tensor) ? at::OptionalTensorRef(*tensor) : at::OptionalTensorRef();
}

template <size_t, class T>
using Repeat = T;

template <class... Arguments>
struct StructuredOp {
  using Kernel = std::function<void(const Prepared&, Arguments...)>;

  // Shared by all ops of a signature: only `run` depends on the op.
  template <size_t... kOutput>
  void AddForms(OpTable& table, const std::string& name, const std::string& out_overload,
                std::index_sequence<kOutput...> /*outputs*/) const {
    using Form = Prepared::Form;
    constexpr bool kSingle = sizeof...(kOutput) == 1;
    using Values = std::conditional_t<kSingle, at::Tensor, std::tuple<Repeat<kOutput, at::Tensor>...>>;
    using References = std::conditional_t<kSingle, at::Tensor&, std::tuple<Repeat<kOutput, at::Tensor&>...>>;

    table.Add(name, [op = *this](Arguments... arguments) -> Values {
      Prepared prepared(Form::kFunctional, {});
      op.run(prepared, op.kernel, arguments...);
      return Values(prepared.Take(kOutput)...);
    });
    table.Add(OverloadName(name, out_overload),
              [op = *this](Arguments... arguments, Repeat<kOutput, at::Tensor&>... outputs) -> References {
                Prepared prepared(Form::kOut, {&outputs...});
                op.run(prepared, op.kernel, arguments...);
                return {outputs...};
              });
    if constexpr (kSingle) AddInPlace(table, InPlaceName(name), static_cast<void (*)(Arguments...)>(nullptr));
  }

  template <class Self, class... Rest>
  void AddInPlace(OpTable& table, const std::string& name, void (* /*signature*/)(Self, Rest...)) const {
    if constexpr (std::is_same_v<Self, const at::Tensor&>) {
      if (!OpTable::Exists(name)) return;
      table.Add(name, [op = *this](at::Tensor& self, Rest... rest) -> at::Tensor& {
        Prepared prepared(Prepared::Form::kInPlace, {&self});
        op.run(prepared, op.kernel, self, rest...);
        return self;
      });
    }
  }

  void (*run)(Prepared&, const Kernel&, Arguments...);
  Kernel kernel;
};

template <class Result, class Meta, class... Arguments>
StructuredOp<typename DispatcherType<Arguments>::Type...> StructuredOpOf(Result (Meta::*)(Arguments...));

}  // namespace internal

template <class Meta, class... Arguments>
void Prepared::Run(Prepared& prepared, const std::function<void(const Prepared&, Arguments...)>& kernel,
                   Arguments... arguments) {
  Declaring<Meta> op(prepared);
  if constexpr (requires { typename Meta::meta_return_ty; }) {
    const auto precomputed = op.meta(internal::ForMeta(arguments)...);
    prepared.precomputed_ = &precomputed;
    kernel(prepared, arguments...);
  } else {
    op.meta(internal::ForMeta(arguments)...);
    kernel(prepared, arguments...);
  }
  prepared.WriteBack();
}

// Registers `name`, its out= overload, and its in-place form if it has one. `kernel` takes a `const Prepared&` and
// then the arguments of the functional form.
template <class Meta, size_t kOutputs = 1, class Kernel>
void AddStructured(OpTable& table, const std::string& name, const std::string& out_overload, Kernel kernel) {
  using Op = decltype(internal::StructuredOpOf(&Meta::meta));
  Op{&Prepared::Run<Meta>, std::move(kernel)}.AddForms(table, name, out_overload, std::make_index_sequence<kOutputs>());
}

}  // namespace torch_mydev
