// bitsandbytes' 8-bit optimizers, with the arithmetic of its CPU kernel, which the host engine runs.
#include "csrc/cuda/quant/optimizer_8bit.h"

#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "torch_ext/dispatch/op_table.h"
#include "torch_ext/dispatch/operands.h"

namespace torch_mydev {
namespace {

using mydev::device::UpdateRule;

constexpr const char* kStep8Bit = "optimizer_update_8bit_blockwise";

struct OptimizerRow {
  std::string_view name;
  UpdateRule rule;
  int64_t stacked_in_state1 = 1;
  bool has_state2 = false;
};

constexpr OptimizerRow kOptimizers[] = {
    {"adam", UpdateRule::kAdam, 1, true},
    {"lamb", UpdateRule::kAdam, 1, true},
    {"ademamix", UpdateRule::kAdemamix, 2, true},
    {"momentum", UpdateRule::kMomentum},
    {"lars", UpdateRule::kMomentum},
    {"lion", UpdateRule::kLion},
    {"rmsprop", UpdateRule::kRmsprop},
    {"adagrad", UpdateRule::kAdagrad},
};

// The library defines the schema, so its order may change.
struct NamedArguments {
  const c10::FunctionSchema& schema;
  c10::ArrayRef<c10::IValue> values;

  const c10::IValue& operator[](const std::string& name) const {
    const std::optional<int> index = schema.argumentIndexWithName(name);
    TORCH_CHECK(index, kStep8Bit, "(): this release of bitsandbytes passes no '", name, "'. Upgrade torch_mydev.");
    return values[*index];
  }

  float Number(const std::string& name) const { return static_cast<float>((*this)[name].toDouble()); }

  mydev::device::Decay DecayOf(const std::string& name) const {
    return {Number(name), static_cast<float>(1 - (*this)[name].toDouble())};
  }

  at::Tensor Matrix(const std::string& name, at::ScalarType type, int64_t rows, int64_t columns) const {
    const c10::IValue& value = (*this)[name];
    TORCH_CHECK(value.isTensor() && value.toTensor().scalar_type() == type && value.toTensor().is_contiguous() &&
                    value.toTensor().numel() == rows * columns,
                kStep8Bit, "(): '", name, "' must be a contiguous ", type, " tensor of ", rows * columns,
                " elements. Is the optimizer's state that of another model?");
    return value.toTensor().view({rows, columns});
  }
};

void AppendStates(std::vector<mydev::cuda::StateTensors>& states, const NamedArguments& arguments,
                  const std::string& number, int64_t count, int64_t elements) {
  const int64_t blocks = mydev::CeilDiv(elements, mydev::device::kStateBlock);
  const mydev::Tensor codes = Out(arguments.Matrix("state" + number, at::kByte, count, elements));
  const mydev::Tensor scales = Out(arguments.Matrix("absmax" + number, at::kFloat, count, blocks));
  const mydev::Tensor codebook = In(arguments.Matrix("qmap" + number, at::kFloat, 1, mydev::device::kStateCodes));
  for (int64_t i = 0; i < count; ++i) states.push_back({codes.Select(0, i), scales.Select(0, i), codebook});
}

void Step8Bit(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const OpFacts facts(op);
  const std::vector<c10::IValue> values = torch::jit::pop(*stack, op.schema().arguments().size());
  const OpScope scope(facts, c10::ArrayRef(values));
  const NamedArguments arguments = {op.schema(), values};

  const std::string_view name = arguments["optimizer_name"].toStringView();
  const OptimizerRow* optimizer = std::ranges::find(kOptimizers, name, &OptimizerRow::name);
  TORCH_CHECK_VALUE(optimizer != std::end(kOptimizers), kStep8Bit, "(): '", name, "' has no 8-bit kernel.");
  TORCH_CHECK_NOT_IMPLEMENTED(!arguments["skip_zeros"].toBool(), kStep8Bit, "(): 'skip_zeros' has no kernel.");
  const at::Tensor& parameter = arguments["p"].toTensor();
  const at::Tensor& gradient = arguments["g"].toTensor();
  TORCH_CHECK(DTypeSet({at::kFloat, at::kHalf, at::kBFloat16}).contains(parameter.scalar_type()) &&
                  gradient.numel() == parameter.numel(),
              kStep8Bit, "(): 'p' must be float32, float16 or bfloat16 and as large as 'g', but is ",
              parameter.scalar_type(), " of shape ", parameter.sizes(), " beside ", gradient.sizes(), ".");

  std::vector<mydev::cuda::StateTensors> states;
  AppendStates(states, arguments, "1", optimizer->stacked_in_state1, parameter.numel());
  if (optimizer->has_state2) AppendStates(states, arguments, "2", 1, parameter.numel());
  const int64_t step = arguments["step"].toInt();
  const auto correction = [&](const char* beta) { return 1 - std::pow(arguments[beta].toDouble(), step); };
  const mydev::device::UpdateOptions options = {
      .rule = optimizer->rule,
      .first_step = step == 1,
      .decays = {arguments.DecayOf("beta1"), arguments.DecayOf("beta2"), arguments.DecayOf("beta3")},
      .correction1 = static_cast<float>(correction("beta1")),
      .correction2 = static_cast<float>(std::sqrt(correction("beta2"))),
      .alpha = arguments.Number("alpha"),
      .epsilon = arguments.Number("eps"),
      .learning_rate = arguments.Number("lr"),
      .weight_decay = arguments.Number("weight_decay"),
      .gradient_scale = arguments.Number("gnorm_scale")};
  Check(mydev::cuda::Step8Bit(Out(parameter), In(gradient), states, options, OpStream()));
}

}  // namespace

// Not in the table, which needs the schema: the library may be imported later, or never.
MYDEV_CUDA_OPS(/*table*/) {
  static auto* const library =
      new torch::Library(torch::Library::IMPL, "bitsandbytes", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
  library->impl(kStep8Bit, torch::CppFunction::makeFromBoxedFunction<&Step8Bit>());
}

}  // namespace torch_mydev
