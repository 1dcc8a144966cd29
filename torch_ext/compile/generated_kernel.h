// A CUDA kernel that Inductor's back end has written. See python/torch_mydev/compile/cuda.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <vector>

#include "csrc/cuda/kernel.h"

namespace torch_mydev {

// A kernel `template <bool kAligned>`. Its parameters are the signature's, then an ErrorSink for each message.
//   p: a tensor's data   v: the same, accessed in vectors if kAligned   s: a CPU scalar's value   i: int64   d: double
class GeneratedKernel {
 public:
  static constexpr size_t kUsualCount = 24;  // Of operands.

  union Operand {
    const at::Tensor* tensor;
    int64_t integer;
    double real;
  };

  // An absent message stands for a bad index.
  GeneratedKernel(std::string name, std::string signature, std::vector<std::optional<std::string>> messages,
                  const std::string& source);

  const std::string& signature() const { return signature_; }

  // Ahead of the first launch, from any thread. A launch that comes meanwhile waits for it.
  void Compile(int index) const;

  // With an operand for each letter of the signature.
  void Launch(int index, int64_t blocks, const Operand* operands) const;

 private:
  std::string name_;
  std::string signature_;
  std::vector<std::optional<std::string>> messages_;
  std::string source_;
  mydev::cuda::Kernel aligned_;
  mydev::cuda::Kernel unaligned_;
};

}  // namespace torch_mydev
