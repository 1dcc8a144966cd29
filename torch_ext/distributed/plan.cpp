#include "torch_ext/distributed/plan.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "torch_ext/bridge/errors.h"
#include "torch_ext/bridge/tensors.h"

namespace torch_mydev::distributed {
namespace {

using c10d::ReduceOp;

bool IsSendableAsIs(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

at::Tensor Flat(const at::Tensor& tensor) { return tensor.as_strided({tensor.numel()}, {1}); }

// A new flat tensor, and a view of it in the shape of each of `tensors`.
std::pair<at::Tensor, std::vector<at::Tensor>> EndToEnd(at::TensorList tensors) {
  int64_t count = 0;
  for (const at::Tensor& tensor : tensors) count += tensor.numel();
  const at::Tensor flat = at::empty({count}, tensors[0].options());
  std::vector<at::Tensor> parts;
  int64_t start = 0;
  for (const at::Tensor& tensor : tensors) {
    parts.push_back(flat.narrow(0, start, tensor.numel()).view(tensor.sizes()));
    start += tensor.numel();
  }
  return {flat, parts};
}

bool AllHaveSizeOf(at::TensorList tensors, const at::Tensor& like) {
  return std::ranges::all_of(tensors, [&](const at::Tensor& tensor) { return tensor.numel() == like.numel(); });
}

std::vector<int64_t> BytesOfEach(at::TensorList tensors) {
  std::vector<int64_t> bytes;
  for (const at::Tensor& tensor : tensors) bytes.push_back(static_cast<int64_t>(tensor.nbytes()));
  return bytes;
}

at::Tensor Premultiplied(const at::Tensor& input, const ReduceOp& op) {
  const auto* factor = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
  TORCH_CHECK_VALUE(factor && input.is_floating_point(), "PREMUL_SUM needs a factor and floating-point tensors.");
  return factor->tensor_factor.defined() ? input.mul(factor->tensor_factor.reshape({}))
                                         : input.mul(factor->double_factor);
}

}  // namespace

void Plan::Append(Plan other) {
  TORCH_CHECK_VALUE(!device || device == other.device, other.name, "(): expected a tensor on ", *device,
                    ", like the rest of the batch, but it is on ", *other.device, ". Use one batch for each device.");
  device = other.device;
  std::ranges::move(other.steps, std::back_inserter(steps));
  std::ranges::move(other.copies_after, std::back_inserter(copies_after));
  std::ranges::move(other.results, std::back_inserter(results));
}

void Planner::Broadcast(const at::Tensor& tensor, int64_t root) {
  if (CheckRank(root) != rank_)
    return Add({.kind = Step::kBroadcast, .output = Output(tensor), .peer = CheckRank(root)});
  Add({.kind = Step::kBroadcast, .input = Input(tensor), .peer = rank_});
  plan_.results.push_back(tensor);
}

void Planner::Reduce(const at::Tensor& tensor, const ReduceOp& op, int64_t root) {
  const int peer = CheckRank(root);
  const at::Tensor flat = peer == rank_ ? InPlace(tensor) : Input(tensor);
  if (peer != rank_) plan_.results.push_back(tensor);
  AddReduction({.kind = Step::kReduce, .input = flat, .output = peer == rank_ ? flat : at::Tensor(), .peer = peer}, op);
}

void Planner::AllReduce(const at::Tensor& tensor, const ReduceOp& op) {
  const at::Tensor flat = InPlace(tensor);
  AddReduction({.kind = Step::kAllReduce, .input = flat, .output = flat}, op);
}

void Planner::AllGather(const at::Tensor& output, const at::Tensor& input) {
  CheckWhole(output, input, "output");
  Add({.kind = Step::kAllGather, .input = Input(input), .output = Output(output)});
}

void Planner::AllGather(at::TensorList outputs, const at::Tensor& input) {
  CheckList(outputs, input, "output");
  const at::Tensor own = Input(input);
  if (AllHaveSizeOf(outputs, input)) return Add({.kind = Step::kAllGather, .input = own, .output = Output(outputs)});
  for (int root = 0; root < size_; ++root) {
    const at::Tensor given = root == rank_ ? own : at::Tensor();
    Add({.kind = Step::kBroadcast, .input = given, .output = Output(outputs[root]), .peer = root});
  }
}

void Planner::ReduceScatter(const at::Tensor& output, const at::Tensor& input, const ReduceOp& op) {
  CheckWhole(input, output, "input");
  AddReduction({.kind = Step::kReduceScatter, .input = Input(input), .output = Output(output)}, op);
}

void Planner::ReduceScatter(const at::Tensor& output, at::TensorList inputs, const ReduceOp& op) {
  CheckList(inputs, output, "input");
  const at::Tensor own = Output(output);
  if (AllHaveSizeOf(inputs, output)) {
    return AddReduction({.kind = Step::kReduceScatter, .input = Input(inputs), .output = own}, op);
  }
  for (int root = 0; root < size_; ++root) {
    const at::Tensor received = root == rank_ ? own : at::Tensor();
    AddReduction({.kind = Step::kReduce, .input = Input(inputs[root]), .output = received, .peer = root}, op);
  }
}

void Planner::Gather(at::TensorList outputs, const at::Tensor& input, int64_t root) {
  std::vector<int64_t> sent(size_);
  sent[CheckRank(root)] = static_cast<int64_t>(input.nbytes());
  if (root != rank_) return Exchange({}, std::vector<int64_t>(size_), input, sent);
  CheckList(outputs, input, "output");
  Exchange(outputs, BytesOfEach(outputs), input, sent);
}

void Planner::Scatter(const at::Tensor& output, at::TensorList inputs, int64_t root) {
  std::vector<int64_t> received(size_);
  received[CheckRank(root)] = static_cast<int64_t>(output.nbytes());
  if (root != rank_) return Exchange(output, received, {}, std::vector<int64_t>(size_));
  CheckList(inputs, output, "input");
  Exchange(output, received, inputs, BytesOfEach(inputs));
}

void Planner::AllToAll(const at::Tensor& output, const at::Tensor& input, at::IntArrayRef output_rows,
                       at::IntArrayRef input_rows) {
  TORCH_CHECK_TYPE(output.dtype() == input.dtype(), plan_.name, "(): the output has dtype ", output.dtype(),
                   ", but the input has ", input.dtype(), ". Convert one.");
  Exchange(output, SplitBytes(output, output_rows, "output"), input, SplitBytes(input, input_rows, "input"));
}

void Planner::AllToAll(at::TensorList outputs, at::TensorList inputs) {
  TORCH_CHECK_VALUE(std::cmp_equal(inputs.size(), size_), plan_.name, "(): the input list has ", inputs.size(),
                    " tensors. Pass one for each of the ", size_, " ranks.");
  CheckList(inputs, inputs[rank_], "input");
  CheckList(outputs, inputs[rank_], "output");
  Exchange(outputs, BytesOfEach(outputs), inputs, BytesOfEach(inputs));
}

void Planner::Send(const at::Tensor& tensor, int peer, int tag) {
  Add({.kind = Step::kSend, .input = Input(tensor), .peer = CheckRank(peer), .tag = tag});
}

void Planner::Receive(const at::Tensor& tensor, std::optional<int> peer, int tag) {
  Add({.kind = Step::kReceive, .output = Output(tensor), .peer = peer ? CheckRank(*peer) : kAnyRank, .tag = tag});
}

int Planner::CheckRank(int64_t rank) const {
  TORCH_CHECK_VALUE(rank >= 0 && rank < size_, plan_.name, "(): there is no rank ", rank, ". Pass one from 0 to ",
                    size_ - 1, ".");
  return static_cast<int>(rank);
}

void Planner::CheckList(at::TensorList list, const at::Tensor& like, const char* name) const {
  TORCH_CHECK_VALUE(std::cmp_equal(list.size(), size_), plan_.name, "(): the ", name, " list has ", list.size(),
                    " tensors. Pass one for each of the ", size_, " ranks.");
  for (int i = 0; i < size_; ++i) {
    TORCH_CHECK_TYPE(list[i].dtype() == like.dtype(), plan_.name, "(): ", name, " ", i, " has dtype ", list[i].dtype(),
                     ". Convert it to ", like.dtype(), ".");
  }
  TORCH_CHECK_VALUE(list[rank_].numel() == like.numel(), plan_.name, "(): ", name, " ", rank_,
                    ", this rank's own, has ", list[rank_].numel(), " elements. Give it ", like.numel(), ".");
}

void Planner::CheckWhole(const at::Tensor& whole, const at::Tensor& part, const char* whole_name) const {
  TORCH_CHECK_TYPE(whole.dtype() == part.dtype(), plan_.name, "(): the ", whole_name, " has dtype ", whole.dtype(),
                   ". Convert it to ", part.dtype(), ".");
  TORCH_CHECK_VALUE(whole.numel() == part.numel() * size_, plan_.name, "(): the ", whole_name, " has ", whole.numel(),
                    " elements. Give it ", part.numel(), " for each of the ", size_, " ranks.");
}

void Planner::Admit(const at::Tensor& tensor) {
  TORCH_CHECK_VALUE(tensor.layout() == at::kStrided && !tensor.is_nested(), plan_.name,
                    "(): expected a dense tensor. Call .to_dense() first.");
  if (!plan_.device) plan_.device = tensor.device();
  TORCH_CHECK_VALUE(tensor.device() == *plan_.device, plan_.name, "(): expected all tensors on ", *plan_.device,
                    ", but one is on ", tensor.device(), ". Move it with .to(\"", *plan_.device, "\").");
  if (bridge::IsMydevTensor(tensor)) Check(bridge::CheckWithinStorage(tensor));
}

std::vector<int64_t> Planner::SplitBytes(const at::Tensor& tensor, at::IntArrayRef rows, const char* name) const {
  const int64_t total = tensor.dim() > 0 ? tensor.size(0) : 1;
  std::vector<int64_t> split = rows.empty() ? std::vector<int64_t>(size_, total / size_) : rows.vec();
  TORCH_CHECK_VALUE(std::cmp_equal(split.size(), size_) && std::ranges::min(split) >= 0 &&
                        std::reduce(split.begin(), split.end()) == total,
                    plan_.name, "(): the ", total, " rows of the ", name, " do not split into ", at::IntArrayRef(split),
                    ". Pass ", size_, " ", name, "_split_sizes that add up to ", total, ".");
  for (int64_t& part : split) part *= total > 0 ? static_cast<int64_t>(tensor.nbytes()) / total : 0;
  return split;
}

at::Tensor Planner::Input(at::TensorList tensors) {
  for (const at::Tensor& tensor : tensors) Admit(tensor);
  if (tensors.size() == 1 && IsSendableAsIs(tensors[0])) return Flat(tensors[0]);
  const auto [flat, parts] = EndToEnd(tensors);
  for (size_t i = 0; i < parts.size(); ++i) parts[i].copy_(tensors[i]);
  return flat;
}

at::Tensor Planner::Output(at::TensorList tensors) {
  for (const at::Tensor& tensor : tensors) Admit(tensor);
  plan_.results.insert(plan_.results.end(), tensors.begin(), tensors.end());
  if (tensors.size() == 1 && IsSendableAsIs(tensors[0])) return Flat(tensors[0]);
  const auto [flat, parts] = EndToEnd(tensors);
  for (size_t i = 0; i < parts.size(); ++i) plan_.copies_after.emplace_back(tensors[i], parts[i]);
  return flat;
}

at::Tensor Planner::InPlace(const at::Tensor& tensor) {
  at::Tensor flat = Output(tensor);
  if (!IsSendableAsIs(tensor)) flat.view(tensor.sizes()).copy_(tensor);
  return flat;
}

void Planner::Exchange(at::TensorList outputs, std::vector<int64_t> output_bytes, at::TensorList inputs,
                       std::vector<int64_t> input_bytes) {
  TORCH_CHECK_VALUE(output_bytes[rank_] == input_bytes[rank_], plan_.name, "(): this rank sends itself ",
                    input_bytes[rank_], " bytes but expects ", output_bytes[rank_], ". Make the two splits agree.");
  const at::Tensor nothing = at::empty({0}, (inputs.empty() ? outputs : inputs)[0].options());
  Add({.kind = Step::kAllToAll,
       .input = inputs.empty() ? nothing : Input(inputs),
       .output = outputs.empty() ? nothing : Output(outputs),
       .input_bytes = std::move(input_bytes),
       .output_bytes = std::move(output_bytes)});
}

void Planner::AddReduction(Step step, const ReduceOp& op) {
  const at::ScalarType type = step.input.scalar_type();
  const bool adds = op.op_ == ReduceOp::SUM || op.op_ == ReduceOp::AVG || op.op_ == ReduceOp::PREMUL_SUM;
  const bool bitwise = op.op_ == ReduceOp::BAND || op.op_ == ReduceOp::BOR || op.op_ == ReduceOp::BXOR;
  const at::ScalarType real = c10::toRealValueType(type);
  constexpr std::array kTypes = {at::kBool, at::kByte,     at::kChar,  at::kInt,   at::kLong,
                                 at::kHalf, at::kBFloat16, at::kFloat, at::kDouble};
  TORCH_CHECK_TYPE(std::ranges::count(kTypes, real) > 0 && op.op_ != ReduceOp::UNUSED && (adds || real == type) &&
                       !(bitwise && c10::isFloatingType(real)) && !(op.op_ == ReduceOp::AVG && type == at::kBool),
                   plan_.name, "(): this reduction is not defined for ", type, " tensors. Convert them first.");
  step.reduction = op.op_;
  for (at::Tensor* tensor : {&step.input, &step.output}) {
    if (tensor->defined()) *tensor = tensor->view(type == at::kBool ? at::kByte : real);
  }
  if (op.op_ == ReduceOp::PREMUL_SUM) {
    step.input = Premultiplied(step.input, op);
    step.reduction = ReduceOp::SUM;
  } else if (type == at::kBool && op.op_ != ReduceOp::BXOR) {
    const bool any = op.op_ == ReduceOp::SUM || op.op_ == ReduceOp::MAX || op.op_ == ReduceOp::BOR;
    step.reduction = any ? ReduceOp::MAX : ReduceOp::MIN;
  }
  Add(std::move(step));
}

void Planner::Add(Step step) {
  for (at::Tensor* tensor : {&step.input, &step.output}) {
    if (tensor->defined() && !step.reduces()) *tensor = tensor->view(at::kByte);
  }
  if (step.input.defined() && step.output.defined()) {
    const auto input = reinterpret_cast<uintptr_t>(step.input.const_data_ptr());
    const auto output = reinterpret_cast<uintptr_t>(step.output.const_data_ptr());
    const size_t input_bytes = step.input.nbytes();
    const size_t output_bytes = step.output.nbytes();
    const bool in_place =
        step.kind != Step::kAllToAll && input + (step.kind == Step::kReduceScatter ? rank_ * output_bytes : 0) ==
                                            output + (step.kind == Step::kAllGather ? rank_ * input_bytes : 0);
    if (in_place && input_bytes == output_bytes) step.input = step.output;
    if (!in_place && std::max(input, output) < std::min(input + input_bytes, output + output_bytes)) {
      step.input = step.input.clone();
    }
  }
  plan_.steps.push_back(std::move(step));
}

}  // namespace torch_mydev::distributed
