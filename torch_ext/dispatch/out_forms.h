// For ops that are not structured: registers the functional and the out= form from a kernel for either.
#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "torch_ext/dispatch/structured.h"

namespace torch_mydev {
namespace internal {

template <class Arguments, class Kernel, size_t... kIndex>
auto WithNewOut(Kernel kernel, std::optional<at::ScalarType> type, std::index_sequence<kIndex...> /*arguments*/) {
  return [=](const at::Tensor& self, std::tuple_element_t<kIndex, Arguments>... arguments) -> at::Tensor {
    at::Tensor out = NewTensor({0}, type.value_or(self.scalar_type()));
    return kernel(self, arguments..., out);
  };
}

}  // namespace internal

// `kernel` resizes its last argument. The functional form's result is of `type`, or else like the first argument.
template <class... Arguments>
void AddFromOut(OpTable& table, const std::string& name, const std::string& out_overload,
                at::Tensor& (*kernel)(const at::Tensor&, Arguments...), std::optional<at::ScalarType> type = {}) {
  table.Add(name, internal::WithNewOut<std::tuple<Arguments...>>(kernel, type,
                                                                 std::make_index_sequence<sizeof...(Arguments) - 1>()));
  table.Add(internal::OverloadName(name, out_overload), kernel);
}

// Registers the op `out_name`, whose last arguments are its outputs, as the op `name` followed by a copy.
void AddOutByCopy(OpTable& table, const std::string& name, const std::string& out_name);

// The out= form copies the results.
template <class Kernel>
void AddFromFunctional(OpTable& table, const std::string& name, const std::string& out_overload, Kernel kernel) {
  table.Add(name, kernel);
  AddOutByCopy(table, name, internal::OverloadName(name, out_overload));
}

}  // namespace torch_mydev
