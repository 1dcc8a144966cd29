// The fused cells that ATen's LSTM and GRU call, step by step, on any device but the CPU.
#include <vector>

#include "csrc/cuda/pointwise/elementwise.h"
#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

using mydev::cuda::Operand;
using Optional = std::optional<at::Tensor>;

constexpr int kLstmGates = 4;
constexpr int kGruGates = 3;
constexpr int kGruSaved = 5;

// One step, whose states are [batch, width].
class Step {
 public:
  explicit Step(const at::Tensor& state) : type_(state.scalar_type()) {
    RequireDType(type_, kFloats);
    TORCH_CHECK(state.dim() == 2, mydev::CurrentOpName(), "(): expected a 2-D state, but got sizes ", state.sizes());
    batch_ = state.size(0);
    width_ = state.size(1);
  }

  at::Tensor New(int gates) const { return NewTensor({batch_, gates * width_}, type_); }
  Operand Width() const { return Operand::Exact(width_, mydev::DType::kInt64); }

  // Zero if it is absent.
  Operand State(const char* name, const Optional& state) const {
    return IsPresent(state) ? Operand(Checked(name, *state, {batch_, width_})) : Operand(0.0);
  }
  Operand Gates(const char* name, const at::Tensor& tensor, int gates) const {
    return Operand::Address(Checked(name, tensor.contiguous(), {batch_, gates * width_}).Narrow(1, 0, width_));
  }
  Operand Bias(const char* name, const at::Tensor& tensor, int gates) const {
    return Operand::Address(Checked(name, tensor.contiguous(), {gates * width_}).Narrow(0, 0, width_));
  }

  std::vector<Operand> WithTerms(std::vector<Operand> operands, int gates, const at::Tensor& input_gates,
                                 const at::Tensor& hidden_gates, const Optional& input_bias,
                                 const Optional& hidden_bias) const {
    TORCH_CHECK(IsPresent(input_bias) == IsPresent(hidden_bias), mydev::CurrentOpName(),
                "(): give both biases or neither");
    operands.push_back(Gates("input_gates", input_gates, gates));
    operands.push_back(Gates("hidden_gates", hidden_gates, gates));
    if (IsPresent(input_bias)) {
      operands.push_back(Bias("input_bias", *input_bias, gates));
      operands.push_back(Bias("hidden_bias", *hidden_bias, gates));
    }
    return operands;
  }

  // The state that `function` returns.
  at::Tensor Run(std::string_view function, absl::Span<const Operand> operands) const {
    at::Tensor state = New(1);
    Check(mydev::cuda::Map({"rnn_cell.cuh", function}, DTypeOf(type_), Out(state), operands, OpStream()));
    return state;
  }

 private:
  mydev::Tensor Checked(const char* name, const at::Tensor& tensor, at::IntArrayRef sizes) const {
    TORCH_CHECK(tensor.sizes() == sizes && tensor.scalar_type() == type_, mydev::CurrentOpName(), "(): expected '",
                name, "' to be ", type_, " of sizes ", sizes, ", but it is ", tensor.scalar_type(), " of sizes ",
                tensor.sizes());
    return In(tensor);
  }

  at::ScalarType type_;
  int64_t batch_ = 0;
  int64_t width_ = 0;
};

at::Tensor BiasGradient(const at::Tensor& grad_gates, bool has_bias) {
  return has_bias ? grad_gates.sum(0) : at::Tensor();
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> LstmCell(const at::Tensor& input_gates, const at::Tensor& hidden_gates,
                                                        const at::Tensor& cell, const Optional& input_bias,
                                                        const Optional& hidden_bias) {
  const Step step(cell);
  const at::Tensor next_cell = step.New(1);
  const at::Tensor saved = step.New(kLstmGates);
  const auto operands = step.WithTerms(
      {Operand::Result(Out(next_cell)), step.Gates("workspace", saved, kLstmGates), In(cell), step.Width()}, kLstmGates,
      input_gates, hidden_gates, input_bias, hidden_bias);
  return {step.Run("lstm_cell", operands), next_cell, saved};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> LstmCellBackward(const Optional& grad_hidden,
                                                                const Optional& grad_next_cell, const at::Tensor& cell,
                                                                const at::Tensor& next_cell, const at::Tensor& saved,
                                                                bool has_bias) {
  if (!IsPresent(grad_hidden) && !IsPresent(grad_next_cell)) return {};
  const Step step(cell);
  const at::Tensor grad_gates = step.New(kLstmGates);
  const at::Tensor grad_cell =
      step.Run("lstm_cell_backward",
               {step.Gates("grad_gates", grad_gates, kLstmGates), step.Gates("workspace", saved, kLstmGates),
                step.Width(), step.State("grad_hy", grad_hidden), step.State("grad_cy", grad_next_cell), In(cell),
                step.State("cy", next_cell)});
  return {grad_gates, grad_cell, BiasGradient(grad_gates, has_bias)};
}

std::tuple<at::Tensor, at::Tensor> GruCell(const at::Tensor& input_gates, const at::Tensor& hidden_gates,
                                           const at::Tensor& hidden, const Optional& input_bias,
                                           const Optional& hidden_bias) {
  const Step step(hidden);
  const at::Tensor saved = step.New(kGruSaved);
  const auto operands = step.WithTerms({step.Gates("workspace", saved, kGruSaved), In(hidden), step.Width()}, kGruGates,
                                       input_gates, hidden_gates, input_bias, hidden_bias);
  return {step.Run("gru_cell", operands), saved};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor> GruCellBackward(const at::Tensor& grad,
                                                                                       const at::Tensor& saved,
                                                                                       bool has_bias) {
  const Step step(grad);
  const at::Tensor grad_input_gates = step.New(kGruGates);
  const at::Tensor grad_hidden_gates = step.New(kGruGates);
  const at::Tensor grad_hidden =
      step.Run("gru_cell_backward", {step.Gates("grad_input_gates", grad_input_gates, kGruGates),
                                     step.Gates("grad_hidden_gates", grad_hidden_gates, kGruGates),
                                     step.Gates("workspace", saved, kGruSaved), step.Width(), In(grad)});
  return {grad_input_gates, grad_hidden_gates, grad_hidden, BiasGradient(grad_input_gates, has_bias),
          BiasGradient(grad_hidden_gates, has_bias)};
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  table.Add("_thnn_fused_lstm_cell", &LstmCell);
  table.Add("_thnn_fused_lstm_cell_backward_impl", &LstmCellBackward);
  table.Add("_thnn_fused_gru_cell", &GruCell);
  table.Add("_thnn_fused_gru_cell_backward", &GruCellBackward);
}

}  // namespace torch_mydev
