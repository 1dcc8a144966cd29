// For ops that are not structured: registers the functional and the out= form from a kernel for either.
#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "torch_ext/ops/structured.h"

namespace torch_mydev {
namespace internal {

inline void Deliver(const at::Tensor& result, const at::Tensor& out) {
  PrepareOut(out, result.sizes(), result.scalar_type());
  out.copy_(result);
}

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

// The out= form copies the results.
template <class... Results, class... Arguments>
void AddFromFunctional(OpTable& table, const std::string& name, const std::string& out_overload,
                       std::tuple<Results...> (*kernel)(Arguments...)) {
  table.Add(name, kernel);
  table.Add(internal::OverloadName(name, out_overload), [kernel](Arguments... arguments, Results&... outs) {
    std::apply([&](const auto&... results) { (internal::Deliver(results, outs), ...); }, kernel(arguments...));
    return std::tuple<Results&...>(outs...);
  });
}

template <class... Arguments>
void AddFromFunctional(OpTable& table, const std::string& name, const std::string& out_overload,
                       at::Tensor (*kernel)(Arguments...)) {
  table.Add(name, kernel);
  table.Add(internal::OverloadName(name, out_overload),
            [kernel](Arguments... arguments, at::Tensor& out) -> at::Tensor& {
              internal::Deliver(kernel(arguments...), out);
              return out;
            });
}

}  // namespace torch_mydev
