// The elementwise parts of LSTM and GRU cells, as functions for the elementwise loop over [batch, width].
// A pointer is to the first gate, and each further gate lies `width` elements on.
#pragma once

#include "csrc/cuda/kernels/math.cuh"
#include "csrc/cuda/kernels/memory.cuh"

namespace mydev::device {

// One gate, summed over products and biases.
MYDEV_INLINE auto gate_sum(int gate, int64_t width, const auto*... terms) { return (load(terms + gate * width) + ...); }

template <class T>
MYDEV_INLINE void store_gates(T* target, int64_t width, auto... values) {
  ((*target = cast<T>(values), target += width), ...);
}

// `terms` are the input's and the hidden state's products, then the biases if there are any.
template <class T>
MYDEV_INLINE Compute<T> lstm_cell(Compute<T>& next_cell, T* saved, Compute<T> cell, int64_t width, auto... terms) {
  const auto input = sigmoid(gate_sum(0, width, terms...));
  const auto forget = sigmoid(gate_sum(1, width, terms...));
  const auto candidate = tanh(gate_sum(2, width, terms...));
  const auto output = sigmoid(gate_sum(3, width, terms...));
  store_gates(saved, width, input, forget, candidate, output);
  next_cell = forget * cell + input * candidate;
  return output * tanh(next_cell);
}

// Returns the gradient of the previous cell state.
template <class T, class R>
MYDEV_INLINE R lstm_cell_backward(T* grad_gates, const T* saved, int64_t width, R grad_hidden, R grad_next_cell, R cell,
                                  R next_cell) {
  const R input = gate_sum(0, width, saved);
  const R forget = gate_sum(1, width, saved);
  const R candidate = gate_sum(2, width, saved);
  const R output = gate_sum(3, width, saved);
  const R squashed = tanh(next_cell);
  const R grad = grad_next_cell + grad_hidden * output * (1 - squashed * squashed);
  store_gates(grad_gates, width, grad * candidate * input * (1 - input), grad * cell * forget * (1 - forget),
              grad * input * (1 - candidate * candidate), grad_hidden * squashed * output * (1 - output));
  return grad * forget;
}

// `terms` are as for the LSTM: those of the input and of the hidden state alternate.
template <class T>
MYDEV_INLINE Compute<T> gru_cell(T* saved, Compute<T> hidden, int64_t width, auto... terms) {
  const auto reset = sigmoid(gate_sum(0, width, terms...));
  const auto update = sigmoid(gate_sum(1, width, terms...));
  Compute<T> parts[2] = {};
  int term = 0;
  ((parts[term++ % 2] += gate_sum(2, width, terms)), ...);
  const auto candidate = tanh(parts[0] + reset * parts[1]);
  store_gates(saved, width, reset, update, candidate, hidden, parts[1]);
  return candidate + update * (hidden - candidate);
}

// Returns the gradient of the previous hidden state.
template <class T, class R>
MYDEV_INLINE R gru_cell_backward(T* grad_input_gates, T* grad_hidden_gates, const T* saved, int64_t width, R grad) {
  const R reset = gate_sum(0, width, saved);
  const R update = gate_sum(1, width, saved);
  const R candidate = gate_sum(2, width, saved);
  const R grad_update = grad * (gate_sum(3, width, saved) - candidate) * update * (1 - update);
  const R grad_candidate = grad * (1 - update) * (1 - candidate * candidate);
  const R grad_reset = grad_candidate * gate_sum(4, width, saved) * reset * (1 - reset);
  store_gates(grad_input_gates, width, grad_reset, grad_update, grad_candidate);
  store_gates(grad_hidden_gates, width, grad_reset, grad_update, grad_candidate * reset);
  return grad * update;
}

}  // namespace mydev::device
