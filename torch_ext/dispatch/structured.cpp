#include "torch_ext/dispatch/structured.h"

#include <algorithm>

namespace torch_mydev {
namespace {

void CheckInPlace(const at::Tensor& self, at::IntArrayRef sizes, at::ScalarType type) {
  TORCH_CHECK(self.scalar_type() == type, "Bad in-place call: input tensor dtype ", self.dtype(),
              " and output tensor dtype ", c10::scalarTypeToTypeMeta(type), " should match");
  TORCH_CHECK(self.sizes() == sizes, "Bad in-place call: input tensor size ", self.sizes(), " and output tensor size ",
              sizes, " should match");
}

}  // namespace

Prepared::Prepared(Form form, std::initializer_list<const at::Tensor*> given) : form_(form) {
  std::ranges::copy(given, given_.begin());
}

Prepared::~Prepared() = default;

const at::Tensor& Prepared::output(int64_t index) const {
  return given_[index] && !created_[index].defined() ? *given_[index] : created_[index];
}

void Prepared::Declare(int64_t index, at::IntArrayRef sizes, at::IntArrayRef strides, at::TensorOptions options,
                       bool exact) {
  const at::ScalarType type = options.dtype().toScalarType();
  const at::Tensor* given = given_[index];
  if (form_ == Form::kInPlace) CheckInPlace(*given, sizes, type);
  if (form_ == Form::kOut && PrepareOut(*given, sizes, type)) {
    if (!strides.empty()) {
      given->as_strided_(sizes, strides);
    } else if (options.has_memory_format()) {
      given->unsafeGetTensorImpl()->empty_tensor_restride(*options.memory_format_opt());
    }
  }
  if (!given || (exact && given->strides() != strides)) {
    created_[index] =
        strides.empty() ? NewTensor(sizes, type, options.memory_format_opt()) : NewTensor(sizes, strides, type);
  }
}

void Prepared::WriteBack() const {
  for (int i = 0; i < kMaxOutputs; ++i) {
    if (given_[i] && created_[i].defined()) given_[i]->copy_(created_[i]);
  }
}

}  // namespace torch_mydev
