#include "torch_ext/compile/aot_call.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <span>

namespace torch_mydev::aot {
namespace {

using c10::TypeKind;

class WordReader {
 public:
  WordReader(const char* op, std::span<const Word> words) : op_(op), words_(words) {}

  bool empty() const { return words_.empty(); }

  const Word& Next() {
    TORCH_CHECK(!empty(), op_, "(): the package passes too few arguments. Compile it again with this PyTorch.");
    return std::exchange(words_, words_.subspan(1)).front();
  }

  c10::IValue Read(const c10::TypePtr& type) {
    const Word& first = Next();
    const auto optional = type->cast<c10::OptionalType>();
    const c10::TypePtr plain = optional ? optional->getElementType() : type;
    const bool has_second = plain->kind() == TypeKind::ListType || plain->kind() == TypeKind::DeviceObjType;
    const int64_t second = has_second ? Next().integer : 0;
    if (optional && first.pointer == nullptr) return {};
    return ValueOf(plain, optional ? Load(plain, first.pointer, 0) : first, second);
  }

 private:
  // An element of a list, or what an optional argument points to.
  static Word Load(const c10::TypePtr& type, const void* array, int64_t index) {
    switch (type->kind()) {
      case TypeKind::IntType:
      case TypeKind::SymIntType:
        return static_cast<const int64_t*>(array)[index];
      case TypeKind::FloatType:
      case TypeKind::NumberType:
        return static_cast<const double*>(array)[index];
      case TypeKind::BoolType:
      case TypeKind::ScalarTypeType:
      case TypeKind::LayoutType:
      case TypeKind::MemoryFormatType:
      case TypeKind::DeviceObjType:
        return static_cast<const int32_t*>(array)[index];
      default:
        return static_cast<const void* const*>(array)[index];
    }
  }

  c10::IValue ValueOf(const c10::TypePtr& type, const Word& word, int64_t second) const {
    switch (type->kind()) {
      case TypeKind::TensorType:
        return TensorOf(word.pointer);
      case TypeKind::IntType:
      case TypeKind::SymIntType:
      case TypeKind::ScalarTypeType:
      case TypeKind::LayoutType:
      case TypeKind::MemoryFormatType:
        return word.integer;
      case TypeKind::BoolType:
        return word.integer != 0;
      case TypeKind::FloatType:
        return word.real;
      case TypeKind::NumberType:
        return word.is_real ? c10::IValue(word.real) : c10::IValue(word.integer);
      case TypeKind::StringType:
        return std::string(static_cast<const char*>(word.pointer));
      case TypeKind::DeviceObjType:
        return c10::Device(static_cast<c10::DeviceType>(word.integer), static_cast<c10::DeviceIndex>(second));
      case TypeKind::OptionalType: {
        const c10::TypePtr& plain = type->containedType(0);
        return word.pointer != nullptr ? ValueOf(plain, Load(plain, word.pointer, 0), 0) : c10::IValue();
      }
      case TypeKind::ListType: {
        const c10::TypePtr& element = type->containedType(0);
        c10::impl::GenericList list(element->kind() == TypeKind::SymIntType ? c10::IntType::get() : element);
        for (int64_t i = 0; i < second; ++i) list.push_back(ValueOf(element, Load(element, word.pointer, i), 0));
        return list;
      }
      default:
        TORCH_CHECK_NOT_IMPLEMENTED(false, op_, "(): a package for mydev cannot pass a ", type->str(),
                                    ". Use torch.compile.");
    }
  }

  const char* op_;
  std::span<const Word> words_;
};

}  // namespace

void CallBoxed(const char* name, const char* overload, const Word* words, size_t count) {
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
  const std::vector<c10::Argument>& parameters = op.schema().arguments();
  WordReader reader(name, {words, count});
  torch::jit::Stack stack(parameters.size());
  for (const bool is_out : {true, false}) {
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i].is_out() == is_out) stack[i] = reader.Read(parameters[i].real_type());
    }
  }
  op.callBoxed(stack);
  for (const c10::IValue& result : stack) {
    void* const target = reader.empty() ? nullptr : reader.Next().pointer;
    if (target == nullptr) continue;
    if (result.isTensor() || result.isNone()) {
      *static_cast<at::Tensor**>(target) = new at::Tensor(result.isNone() ? at::Tensor() : result.toTensor());
    } else {
      *static_cast<int64_t*>(target) = result.toInt();
    }
  }
}

}  // namespace torch_mydev::aot
