// The _foreach_ ops. Lists of dense floating tensors that are alike take a few launches; any others take ATen's loop
// over single ops, which also raises the errors.
#include <algorithm>
#include <limits>

#include "csrc/cuda/optim/multi_tensor.h"
#include "torch_ext/bridge/layout.h"
#include "torch_ext/cuda/pointwise/arithmetic.h"
#include "torch_ext/cuda/pointwise/pointwise.h"
#include "torch_ext/dispatch/reuse_aten.h"

namespace torch_mydev {
namespace {

using mydev::cuda::DeviceFunction;
using Arguments = c10::ArrayRef<c10::IValue>;
using Tensors = std::vector<at::Tensor>;

// A call's arguments by kind. Device functions take them in this order.
struct ListCall {
  std::vector<Tensors> lists;
  at::Tensor shared;
  std::vector<mydev::Scalar> numbers;
};

bool CanShareLaunch(const at::Tensor& tensor, const at::Tensor& like) {
  return tensor.device() == like.device() && tensor.dtype() == like.dtype() && tensor.layout() == at::kStrided &&
         !tensor.is_nested() && !tensor.is_neg() && !tensor._is_zerotensor() && tensor.is_non_overlapping_and_dense();
}

bool AreAlike(const std::vector<Tensors>& lists) {
  const Tensors& first = lists.front();
  if (first.empty() || !first[0].is_privateuseone() || !kFloats.contains(first[0].scalar_type())) return false;
  return std::ranges::all_of(lists, [&](const Tensors& list) {
    return std::ranges::equal(list, first, [&](const at::Tensor& tensor, const at::Tensor& leader) {
      return CanShareLaunch(tensor, first[0]) && HaveSameLayout(tensor, leader);
    });
  });
}

bool AddNumber(const at::Scalar& number, ListCall& call) {
  call.numbers.push_back(bridge::GetScalar(number));
  return !number.isComplex() && !number.isBoolean();
}

// Nothing, if the call needs ATen's loop.
std::optional<ListCall> Parse(Arguments arguments) {
  ListCall call;
  std::optional<size_t> listed_numbers;
  for (const c10::IValue& argument : arguments) {
    if (argument.isTensorList()) {
      call.lists.push_back(argument.toTensorVector());
    } else if (argument.isTensor()) {
      call.shared = argument.toTensor();
    } else if (argument.isList()) {
      listed_numbers = argument.toListRef().size();
      for (const c10::IValue& number : argument.toListRef()) {
        if (!AddNumber(number.toScalar(), call)) return std::nullopt;
      }
    } else if (!AddNumber(argument.toScalar(), call)) {
      return std::nullopt;
    }
  }
  if (!AreAlike(call.lists)) return std::nullopt;
  const Tensors& first = call.lists.front();
  if (listed_numbers.value_or(first.size()) != first.size()) return std::nullopt;
  if (call.shared.defined() &&
      (call.shared.dim() != 0 || !CanShareLaunch(call.shared, first[0]) ||
       std::ranges::any_of(first, [&](const at::Tensor& tensor) { return tensor.is_alias_of(call.shared); }))) {
    return std::nullopt;
  }
  return call;
}

std::vector<mydev::Tensor> ToBackend(const Tensors& tensors) { return Check(bridge::GetTensors(tensors)); }

// `call.lists` are the inputs.
void Map(const DeviceFunction& function, const ListCall& call, const Tensors& like, const OpFacts& facts,
         torch::jit::Stack& stack) {
  const OpScope scope(facts, facts.ArgumentsOn(stack));
  const bool in_place = facts.writes(0);
  Tensors results = like;
  for (at::Tensor& result : results) {
    if (in_place) {
      // Autograd does not count writes to lists.
      result.unsafeGetTensorImpl()->bump_version();
    } else {
      result = NewTensor(result.sizes(), result.strides(), result.scalar_type());
    }
  }
  mydev::cuda::TensorLists lists{ToBackend(results)};
  for (const Tensors& list : call.lists) lists.push_back(ToBackend(list));
  Check(mydev::cuda::MapLists(function, lists, In(std::optional(call.shared)), call.numbers, OpStream()));
  torch::jit::drop(stack, facts.op.schema().arguments().size());
  if (!in_place) stack.emplace_back(std::move(results));
}

// Registers "_foreach_<name>" and its in-place form.
void AddMap(OpTable& table, std::string_view name, DeviceFunction function) {
  const std::string functional = mydev::Cat("_foreach_", name);
  for (const std::string& op : {functional, internal::InPlaceName(functional)}) {
    if (!OpTable::Exists(op)) continue;
    table.Add(
        op,
        [function](const OpFacts& facts, torch::jit::Stack& stack) {
          const std::optional<ListCall> call = Parse(facts.ArgumentsOn(stack));
          call ? Map(function, *call, call->lists.front(), facts, stack) : CallAtenKernel(facts, stack);
        },
        kNoScope);
  }
}

void AddMaps(OpTable& table, std::string_view name, std::initializer_list<const char*> overloads,
             DeviceFunction function) {
  for (const char* overload : overloads) AddMap(table, mydev::Cat(name, ".", overload), function);
}

constexpr DeviceFunction kPower{"math.cuh", "pow", kNoVectors};
constexpr DeviceFunction kIdentity{"elementwise.cuh", "identity"};

void PowerOfList(const OpFacts& facts, torch::jit::Stack& stack) {
  std::optional<ListCall> call = Parse(facts.ArgumentsOn(stack));
  if (!call) return CallAtenKernel(facts, stack);
  const std::optional<DeviceFunction> shortcut = PowerShortcut(stack.back().toScalar());
  if (shortcut) call->numbers.clear();
  Map(shortcut.value_or(kPower), *call, call->lists.front(), facts, stack);
}

void Zero(const OpFacts& facts, torch::jit::Stack& stack) {
  const std::optional<ListCall> call = Parse(facts.ArgumentsOn(stack));
  call ? Map(kIdentity, {{}, {}, {0.0}}, call->lists[0], facts, stack) : CallAtenKernel(facts, stack);
}

void CopyLists(const OpFacts& facts, torch::jit::Stack& stack) {
  const std::optional<ListCall> call = Parse(facts.ArgumentsOn(stack).slice(0, 2));
  call ? Map(kIdentity, {{call->lists[1]}, {}, {}}, call->lists[0], facts, stack) : CallAtenKernel(facts, stack);
}

std::optional<mydev::cuda::NormOrder> OrderOf(const at::Scalar& order) {
  if (order.isComplex()) return std::nullopt;
  if (order.toDouble() == 1) return mydev::cuda::NormOrder::kOne;
  if (order.toDouble() == 2) return mydev::cuda::NormOrder::kTwo;
  if (order.toDouble() == std::numeric_limits<double>::infinity()) return mydev::cuda::NormOrder::kInfinity;
  return std::nullopt;
}

void Norm(const OpFacts& facts, torch::jit::Stack& stack) {
  const Arguments arguments = facts.ArgumentsOn(stack);
  const Tensors inputs = arguments[0].toTensorVector();
  const std::optional<mydev::cuda::NormOrder> order = OrderOf(arguments[1].toScalar());
  if (!order || !AreAlike({inputs}) ||
      (!arguments[2].isNone() && arguments[2].toScalarType() != inputs[0].scalar_type()) ||
      std::ranges::any_of(inputs, [](const at::Tensor& tensor) { return tensor.numel() == 0; })) {
    return CallAtenKernel(facts, stack);
  }
  const OpScope scope(facts, arguments);
  Tensors norms(inputs.size());
  for (at::Tensor& norm : norms) norm = NewTensor({}, inputs[0].scalar_type());
  Check(mydev::cuda::NormLists({ToBackend(inputs), ToBackend(norms)}, *order, OpStream()));
  torch::jit::drop(stack, arguments.size());
  stack.emplace_back(std::move(norms));
}

}  // namespace

MYDEV_CUDA_OPS(table) {
  for (const char* name :
       {"abs",  "ceil", "erf",        "exp",   "expm1", "floor",   "frac", "log",  "log10", "log1p",
        "log2", "neg",  "reciprocal", "round", "rsqrt", "sigmoid", "sign", "sqrt", "tanh",  "trunc"}) {
    AddMap(table, name, {"unary.cuh", name});
  }
  for (const char* name : {"acos", "asin", "atan", "cos", "cosh", "erfc", "lgamma", "sin", "sinh", "tan"}) {
    AddMap(table, name, {"math.cuh", name, kNoVectors});
  }
  AddMaps(table, "add", {"Scalar", "ScalarList"}, {"math.cuh", "add"});
  AddMaps(table, "add", {"List", "Tensor"}, {"math.cuh", "add_scaled"});
  AddMaps(table, "sub", {"Scalar", "ScalarList"}, {"math.cuh", "sub"});
  AddMaps(table, "sub", {"List"}, {"math.cuh", "sub_scaled"});
  AddMaps(table, "mul", {"Scalar", "ScalarList", "List", "Tensor"}, {"math.cuh", "mul"});
  AddMaps(table, "div", {"Scalar", "ScalarList", "List", "Tensor"}, {"math.cuh", "truediv"});
  for (const char* name : {"maximum", "clamp_min"}) {
    AddMaps(table, name, {"Scalar", "ScalarList", "List"}, {"math.cuh", "maximum"});
  }
  for (const char* name : {"minimum", "clamp_max"}) {
    AddMaps(table, name, {"Scalar", "ScalarList", "List"}, {"math.cuh", "minimum"});
  }
  AddMaps(table, "addcmul", {"Scalar", "ScalarList"}, {"arithmetic.cuh", "addcmul"});
  AddMaps(table, "addcdiv", {"Scalar", "ScalarList"}, {"arithmetic.cuh", "addcdiv"});
  AddMaps(table, "lerp", {"Scalar", "ScalarList", "List"}, {"arithmetic.cuh", "lerp"});
  AddMaps(table, "pow", {"ScalarList", "List"}, kPower);
  AddMaps(table, "pow", {"ScalarAndTensor"}, {"arithmetic.cuh", "power_of", kNoVectors});
  table.Add("_foreach_pow.Scalar", &PowerOfList, kNoScope);
  table.Add("_foreach_pow_.Scalar", &PowerOfList, kNoScope);
  table.Add("_foreach_zero_", &Zero, kNoScope);
  table.Add("_foreach_copy_", &CopyLists, kNoScope);
  table.Add("_foreach_norm.Scalar", &Norm, kNoScope);
}

}  // namespace torch_mydev
