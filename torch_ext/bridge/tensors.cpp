#include "torch_ext/bridge/tensors.h"

#include <ATen/FunctionalTensorWrapper.h>

#include "csrc/runtime/runtime.h"
#include "torch_ext/bridge/devices.h"
#include "torch_ext/bridge/storage.h"
#include "torch_ext/bridge/types.h"

namespace torch_mydev::bridge {
namespace {

namespace functional = at::functionalization::impl;

class ForeignBuffer final : public mydev::Buffer {
 public:
  explicit ForeignBuffer(const c10::Storage& storage)
      : Buffer(storage.data_ptr().get(), storage.nbytes(), storage.device().index()), storage_(storage) {}

 private:
  c10::Storage storage_;
};

bool IsWrapper(const at::Tensor& tensor) { return tensor.key_set().has(c10::DispatchKey::Functionalize); }

at::Tensor Unwrap(const at::Tensor& wrapper) {
  functional::sync(wrapper);
  return functional::from_functional_tensor(wrapper);
}

std::string Whereabouts(const at::Tensor& tensor) {
  return tensor.defined() ? "on " + tensor.device().str() : "undefined";
}

absl::Status CheckReplacement(const at::Tensor& target, const mydev::Tensor& contents) {
  MYDEV_REQUIRE(GetDevice(target) == contents.device(), kInvalidArgument, "the new contents are on ",
                ToAtenDevice(contents.device()).str(), ", but the tensor is ", Whereabouts(target),
                ". Copy them to its device.");
  MYDEV_REQUIRE(target.scalar_type() == ToScalarType(contents.dtype()), kInvalidArgument, "the new contents are ",
                Name(contents.dtype()), ", but the tensor is ", c10::toString(target.scalar_type()), ". Convert them.");
  return absl::OkStatus();
}

c10::Storage NewStorage(const mydev::BufferPtr& buffer) {
  return {c10::Storage::use_byte_size_t(), buffer->size(), ToDataPtr(buffer), c10::GetAllocator(c10::kPrivateUse1),
          /*resizable=*/true};
}

void SetGeometry(c10::TensorImpl& impl, const mydev::Tensor& tensor) {
  impl.set_sizes_and_strides(ToIntArrayRef(tensor.sizes()), ToIntArrayRef(tensor.strides()), tensor.offset());
}

}  // namespace

bool IsMydevTensor(const at::Tensor& tensor) { return tensor.defined() && tensor.device().is_privateuseone(); }

absl::StatusOr<mydev::Tensor> GetTensor(const at::Tensor& tensor) {
  MYDEV_REQUIRE(IsMydevTensor(tensor), kInvalidArgument, "expected a tensor on mydev, but it is ", Whereabouts(tensor),
                ". Move it with .to(\"mydev\").");
  if (IsWrapper(tensor)) [[unlikely]]
    return GetTensor(Unwrap(tensor));
  MYDEV_REQUIRE(
      tensor.layout() == at::kStrided && !tensor.is_nested() && tensor.has_storage() && !tensor._is_zerotensor(),
      kInvalidArgument, "expected a strided tensor with memory of its own. Make it dense first.");
  MYDEV_REQUIRE(!tensor.is_conj() && !tensor.is_neg(), kUnimplemented,
                "the tensor is lazily conjugated or negated. Call .resolve_conj().resolve_neg() first.");
  MYDEV_ASSIGN_OR_RETURN(const mydev::DType dtype, GetDType(tensor.scalar_type()));
  MYDEV_RETURN_IF_ERROR(CheckWithinStorage(tensor));
  return mydev::Tensor(GetBuffer(tensor.storage()), dtype, ToDimSpan(tensor.sizes()), ToDimSpan(tensor.strides()),
                       tensor.storage_offset());
}

absl::Status CheckWithinStorage(const at::Tensor& tensor) {
  if (!tensor.has_storage() || tensor.is_nested() || tensor._is_zerotensor() || tensor.numel() == 0)
    return absl::OkStatus();
  const at::IntArrayRef sizes = tensor.sizes();
  const at::IntArrayRef strides = tensor.strides();
  int64_t last = tensor.storage_offset();
  for (size_t dim = 0; dim < sizes.size(); ++dim) last += (sizes[dim] - 1) * strides[dim];
  MYDEV_REQUIRE((last + 1) * tensor.itemsize() <= tensor.storage().nbytes(), kFailedPrecondition,
                "a tensor reaches past its storage of ", tensor.storage().nbytes(),
                " bytes, which was freed or shrunk. Resize the storage first.");
  MYDEV_REQUIRE(tensor.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get(), kFailedPrecondition,
                "a tensor has no memory, as after `tensor.data = ` a packed weight or another wrapper subclass. ",
                "Use tensor.copy_() instead.");
  return absl::OkStatus();
}

std::optional<mydev::Tensor> TryGetTensor(const at::Tensor& tensor) {
  if (!IsMydevTensor(tensor)) return std::nullopt;
  absl::StatusOr<mydev::Tensor> result = GetTensor(tensor);
  return result.ok() ? std::optional(*std::move(result)) : std::nullopt;
}

absl::StatusOr<std::vector<mydev::Tensor>> GetTensors(const at::ITensorListRef& tensors) {
  std::vector<mydev::Tensor> results;
  results.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    MYDEV_ASSIGN_OR_RETURN(mydev::Tensor result, GetTensor(tensor), "the tensor at index ", results.size());
    results.push_back(std::move(result));
  }
  return results;
}

absl::StatusOr<mydev::Tensor> GetInputTensor(const at::Tensor& tensor, std::string_view parameter) {
  MYDEV_ASSIGN_OR_RETURN(mydev::Tensor result, GetTensor(tensor), "argument '", parameter, "'");
  return result;
}

absl::StatusOr<mydev::Tensor> GetOrCreateTensor(const at::Tensor& tensor, int device) {
  MYDEV_REQUIRE(tensor.defined(), kInvalidArgument, "expected a tensor, but it is undefined.");
  if (GetDevice(tensor) == device && !tensor.is_conj() && !tensor.is_neg()) return GetTensor(tensor);
  try {
    return GetTensor(tensor.to(ToAtenDevice(device)).resolve_conj().resolve_neg());
  } catch (const c10::OutOfMemoryError& error) {
    return MYDEV_ERROR(kResourceExhausted, error.what_without_backtrace());
  } catch (const c10::Error& error) {
    return MYDEV_ERROR(kInvalidArgument, error.what_without_backtrace());
  }
}

absl::StatusOr<std::optional<mydev::Tensor>> GetOrCreateTensor(const std::optional<at::Tensor>& tensor, int device) {
  std::optional<mydev::Tensor> result;
  if (tensor && tensor->defined()) {
    MYDEV_ASSIGN_OR_RETURN(result, GetOrCreateTensor(*tensor, device));
  }
  return result;
}

absl::StatusOr<std::vector<mydev::Tensor>> GetOrCreateTensors(const at::ITensorListRef& tensors, int device) {
  std::vector<mydev::Tensor> results;
  results.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    MYDEV_ASSIGN_OR_RETURN(mydev::Tensor result, GetOrCreateTensor(tensor, device), "the tensor at index ",
                           results.size());
    results.push_back(std::move(result));
  }
  return results;
}

at::Tensor ToAten(const mydev::Tensor& tensor) {
  at::Tensor result = at::detail::make_tensor<c10::TensorImpl>(NewStorage(tensor.buffer()),
                                                               c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                                               c10::scalarTypeToTypeMeta(ToScalarType(tensor.dtype())));
  SetGeometry(*result.unsafeGetTensorImpl(), tensor);
  return result;
}

absl::Status ReplaceTensor(const at::Tensor& target, const mydev::Tensor& contents) {
  MYDEV_RETURN_IF_ERROR(CheckReplacement(target, contents));
  if (IsWrapper(target)) {
    functional::replace_(target, ToAten(contents));
    functional::commit_update(target);
    functional::sync(target);
    return absl::OkStatus();
  }
  c10::TensorImpl& impl = *target.unsafeGetTensorImpl();
  MYDEV_REQUIRE(impl.allow_tensor_metadata_change(), kFailedPrecondition,
                "the tensor came from .data or .detach(), so it cannot change. Pass the tensor it came from.");
  // Within one buffer the storage stays, so that PyTorch still knows the tensor's aliases.
  if (GetBuffer(target.storage()) != contents.buffer()) impl.set_storage_keep_dtype(NewStorage(contents.buffer()));
  SetGeometry(impl, contents);
  impl._set_conj(false);
  impl._set_neg(false);
  return absl::OkStatus();
}

absl::Status ReplaceTensors(at::TensorList targets, absl::Span<const mydev::Tensor> contents) {
  MYDEV_REQUIRE(targets.size() == contents.size(), kInvalidArgument, "there are ", targets.size(), " tensors, but ",
                contents.size(), " replacements. Pass one for each.");
  for (size_t i = 0; i < targets.size(); ++i) {
    MYDEV_RETURN_IF_ERROR(CheckReplacement(targets[i], contents[i]), "the tensor at index ", i);
  }
  for (size_t i = 0; i < targets.size(); ++i) MYDEV_RETURN_IF_ERROR(ReplaceTensor(targets[i], contents[i]));
  return absl::OkStatus();
}

at::Tensor GetRootBase(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_view() ? GetRootBase(at::Tensor(tensor._base())) : tensor;
}

mydev::BufferPtr GetBuffer(const c10::Storage& storage) {
  // Our ops materialize what they write. Anyone else may write anything.
  if (mydev::CurrentOpName().empty()) Materialize(storage);
  const mydev::BufferPtr* buffer = FindBuffer(storage.data_ptr());
  return buffer ? *buffer : std::make_shared<ForeignBuffer>(storage);
}

}  // namespace torch_mydev::bridge
