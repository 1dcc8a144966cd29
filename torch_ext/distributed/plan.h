// Every collective, lowered to a few steps on flat tensors. Layouts, lists and argument errors are settled here, once
// for all transports.
#pragma once

#include <ATen/core/Tensor.h>

#include <chrono>
#include <optional>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <utility>
#include <vector>

namespace torch_mydev::distributed {

inline constexpr int kAnyRank = -1;

struct Step {
  enum Kind { kBroadcast, kReduce, kAllReduce, kReduceScatter, kAllGather, kSend, kReceive, kAllToAll };

  bool reduces() const { return kind == kReduce || kind == kAllReduce || kind == kReduceScatter; }
  bool is_point_to_point() const { return kind == kSend || kind == kReceive; }

  Kind kind;
  // One-dimensional and contiguous; bytes, unless the step reduces. Undefined if this rank gives or gets nothing.
  // They overlap only as NCCL's in-place forms do, and are the same tensor if they are the same memory.
  at::Tensor input;
  at::Tensor output;
  int peer = 0;  // Or the root.
  c10d::ReduceOp::RedOpType reduction = c10d::ReduceOp::SUM;
  int tag = 0;
  std::vector<int64_t> input_bytes;  // For each rank, in an all-to-all.
  std::vector<int64_t> output_bytes;
};

struct Plan {
  const char* name = "";
  std::chrono::milliseconds timeout = c10d::kUnsetTimeout;
  bool is_batch = false;
  std::optional<c10::Device> device;
  std::vector<Step> steps;
  std::vector<std::pair<at::Tensor, at::Tensor>> copies_after;  // To, from.
  std::vector<at::Tensor> results;

  // Adds the steps of another on the same device.
  void Append(Plan other);
};

// Each method checks its arguments, queues on the current stream what must come first, and adds steps to the plan.
// A list has one tensor for each rank.
class Planner {
 public:
  Planner(Plan& plan, int rank, int size) : plan_(plan), rank_(rank), size_(size) {}

  void Broadcast(const at::Tensor& tensor, int64_t root);
  void Reduce(const at::Tensor& tensor, const c10d::ReduceOp& op, int64_t root);
  void AllReduce(const at::Tensor& tensor, const c10d::ReduceOp& op);
  void AllGather(const at::Tensor& output, const at::Tensor& input);
  void AllGather(at::TensorList outputs, const at::Tensor& input);
  void ReduceScatter(const at::Tensor& output, const at::Tensor& input, const c10d::ReduceOp& op);
  void ReduceScatter(const at::Tensor& output, at::TensorList inputs, const c10d::ReduceOp& op);
  // The lists count only on the root.
  void Gather(at::TensorList outputs, const at::Tensor& input, int64_t root);
  void Scatter(const at::Tensor& output, at::TensorList inputs, int64_t root);
  // No splits mean equal ones.
  void AllToAll(const at::Tensor& output, const at::Tensor& input, at::IntArrayRef output_rows,
                at::IntArrayRef input_rows);
  void AllToAll(at::TensorList outputs, at::TensorList inputs);
  void Send(const at::Tensor& tensor, int peer, int tag);
  void Receive(const at::Tensor& tensor, std::optional<int> peer, int tag);

 private:
  int CheckRank(int64_t rank) const;
  void CheckList(at::TensorList list, const at::Tensor& like, const char* name) const;
  void CheckWhole(const at::Tensor& whole, const at::Tensor& part, const char* whole_name) const;
  void Admit(const at::Tensor& tensor);
  std::vector<int64_t> SplitBytes(const at::Tensor& tensor, at::IntArrayRef rows, const char* name) const;

  // The tensors end to end, flat: the tensor's own memory where there is one and its layout allows.
  at::Tensor Input(at::TensorList tensors);
  at::Tensor Output(at::TensorList tensors);
  at::Tensor InPlace(const at::Tensor& tensor);

  void Exchange(at::TensorList outputs, std::vector<int64_t> output_bytes, at::TensorList inputs,
                std::vector<int64_t> input_bytes);
  void AddReduction(Step step, const c10d::ReduceOp& op);
  void Add(Step step);

  Plan& plan_;
  int rank_;
  int size_;
};

}  // namespace torch_mydev::distributed
