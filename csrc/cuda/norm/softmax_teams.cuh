// Softmax and its gradient in one pass, where vectors along the rows will not do: the rows are strided, or very short.
// A team keeps its row in registers, with up to kSteps elements for each member.
#pragma once

#include "csrc/cuda/kernels/teams.cuh"
#include "csrc/cuda/norm/softmax.cuh"

namespace mydev::device {

// This thread's elements of a row.
template <class Team, int kSteps>
class TeamShare {
 public:
  const Team team;

  MYDEV_INLINE explicit TeamShare(const SoftmaxTeams& plan)
      : team(plan.team_size), stride_(team.size * plan.inner.divisor) {
    int row = team.template row<int>(blockIdx.x);
    steps_ = row < plan.rows ? (plan.length - team.member + team.size - 1) / team.size : 0;
    const int inner = plan.inner.split(row);
    first_ = steps_ == 0 ? 0 : (row * plan.length + team.member) * plan.inner.divisor + inner;
  }

  template <class T>
  MYDEV_INLINE Vector<Compute<T>, kSteps> read(const T* tensor, Compute<T> absent) const {
    Vector<Compute<T>, kSteps> values;
#pragma unroll
    for (int i = 0; i < kSteps; ++i) values[i] = i < steps_ ? load(tensor + (first_ + i * stride_)) : absent;
    return values;
  }

  template <class T, class Element>
  MYDEV_INLINE void write(T* tensor, Element element) const {
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      if (i < steps_) tensor[first_ + i * stride_] = cast<T>(element(i));
    }
  }

 private:
  int stride_;
  int steps_;
  int first_;
};

template <class T, class Out, class Team, int kSteps>
__global__ void __launch_bounds__(kTeamBlockThreads)
    softmax_teams(const __grid_constant__ SoftmaxTeams plan, SoftmaxKind kind, const T* input, Out* out) {
  using C = Compute<T>;
  const TeamShare<Team, kSteps> share(plan);
  const auto values = share.read(input, lowest<C>());
  C max = lowest<C>(), sum = 0;
#pragma unroll
  for (const C x : values.values) max = ::fmax(max, x);
  max = share.team.template reduce<Max<C>>(max);
#pragma unroll
  for (const C x : values.values) sum += OnlineSoftmax<C>::exp_below(x, max);
  const C factor = softmax_factor(share.team.template reduce<Sum<C>>(sum), kind);
  share.write(out, [&](int i) { return softmax_element(values[i], max, factor, kind); });
}

template <class T, class Out, class Team, int kSteps>
__global__ void __launch_bounds__(kTeamBlockThreads)
    softmax_grad_teams(const __grid_constant__ SoftmaxTeams plan, SoftmaxKind kind, const T* grad, const T* output,
                       Out* out) {
  using C = Compute<T>;
  const TeamShare<Team, kSteps> share(plan);
  const auto grads = share.read(grad, C(0)), outputs = share.read(output, C(0));
  C sum = 0;
#pragma unroll
  for (int i = 0; i < kSteps; ++i) sum += softmax_grad_term(grads[i], outputs[i], kind);
  sum = share.team.template reduce<Sum<C>>(sum);
  share.write(out, [&](int i) { return softmax_grad_element(grads[i], outputs[i], sum, kind); });
}

}  // namespace mydev::device
