// For code that passes on the boxed call of any op.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace torch_mydev {

// Replaces each tensor in `value`. A list is copied first, since it may be the caller's own.
template <class Convert>
void ConvertTensors(c10::IValue& value, const Convert& convert) {
  if (value.isTensor()) {
    value = convert(std::move(value).toTensor());
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    const c10::List<c10::IValue> list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) {
      if (list.get(i).isTensor()) list.set(i, convert(list.get(i).toTensor()));
    }
    value = list;
  }
}

template <class Visit>
void ForEachTensor(c10::ArrayRef<c10::IValue> values, const Visit& visit) {
  for (const c10::IValue& value : values) {
    if (value.isTensor()) visit(value.toTensor());
    if (value.isList()) ForEachTensor(value.toListRef(), visit);
  }
}

inline bool IsGenerator(const c10::Argument& argument) {
  const auto* optional = argument.type()->castRaw<c10::OptionalType>();
  return optional && optional->getElementType()->kind() == c10::TypeKind::GeneratorType;
}

// While it lives, calls skip autograd, autocast and the thread's modes.
struct BackendOnlyGuard {
  c10::impl::ForceDispatchKeyGuard keys{
      c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
      c10::autocast_dispatch_keyset | c10::autograd_dispatch_keyset_with_ADInplaceOrView};
};

}  // namespace torch_mydev
