#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <cstddef>
#include <unordered_map>

namespace torch_mydev::host {

// Pairs of tensors or of storages, each found by the other. Most ops have a few; an optimizer's step has thousands.
template <class Handle>
class Twins {
 public:
  void Add(const Handle& a, const Handle& b) {
    handles_.append({a, b});
    if (handles_.size() <= kFew) return;
    for (; indexed_ < handles_.size(); ++indexed_) positions_.emplace(ImplOf(handles_[indexed_]), indexed_);
  }

  // Valid until the next Add().
  const Handle* Find(const void* impl) const {
    if (handles_.size() > kFew) {
      const auto found = positions_.find(impl);
      return found == positions_.end() ? nullptr : &handles_[found->second ^ 1U];
    }
    for (size_t i = 0; i < handles_.size(); ++i) {
      if (ImplOf(handles_[i]) == impl) return &handles_[i ^ 1U];
    }
    return nullptr;
  }

 private:
  static constexpr size_t kFew = 16;

  static const void* ImplOf(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl(); }
  static const void* ImplOf(const c10::Storage& storage) { return storage.unsafeGetStorageImpl(); }

  c10::SmallVector<Handle, kFew> handles_;
  std::unordered_map<const void*, size_t> positions_;
  size_t indexed_ = 0;
};

}  // namespace torch_mydev::host
