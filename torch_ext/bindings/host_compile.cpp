// What runs the code that torch.compile generates for the host engine. See python/torch_mydev/compile/host.py.
#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "csrc/runtime/capture.h"
#include "torch_ext/bindings/bindings.h"
#include "torch_ext/host/compiled/tracer.h"

namespace torch_mydev {
namespace {

namespace py = pybind11;
using torch::jit::Stack;

// Nothing, if one of them is not a tensor, a number or None.
std::optional<Stack> ToStack(const py::sequence& objects) {
  Stack stack;
  stack.reserve(objects.size());
  for (const py::handle object : objects) {
    if (THPVariable_Check(object.ptr())) {
      stack.emplace_back(THPVariable_Unpack(object.ptr()));
    } else if (PyBool_Check(object.ptr())) {
      stack.emplace_back(object.cast<bool>());
    } else if (PyLong_Check(object.ptr())) {
      stack.emplace_back(object.cast<int64_t>());
    } else if (PyFloat_Check(object.ptr())) {
      stack.emplace_back(object.cast<double>());
    } else if (object.is_none()) {
      stack.emplace_back();
    } else {
      return std::nullopt;
    }
  }
  return stack;
}

py::tuple ToTuple(Stack stack) {
  py::tuple objects(stack.size());
  for (size_t i = 0; i < stack.size(); ++i) {
    c10::IValue& value = stack[i];
    objects[i] = value.isTensor()   ? py::cast(std::move(value).toTensor())
                 : value.isBool()   ? py::cast(value.toBool())
                 : value.isInt()    ? py::cast(value.toInt())
                 : value.isDouble() ? py::cast(value.toDouble())
                                    : py::none();
  }
  return objects;
}

void LaunchLoops(const host::LoopKernel& kernel, const py::args& arguments) {
  const std::optional<Stack> operands = ToStack(arguments);
  TORCH_CHECK_TYPE(operands && operands->size() == kernel.signature.size(), "A compiled kernel expects ",
                   kernel.signature.size(), " tensors and numbers.");
  host::Tracer::NoteLoops(kernel, *operands);
  kernel.Launch(*operands);
}

// By a capture, the profiler, a Tracer or a mode, each of which must see every op.
bool IsWatched() {
  return mydev::IsAnyStreamCapturing() || at::hasCallbacks() || c10::impl::TorchDispatchModeTLS::any_modes_set() ||
         at::impl::torch_function_mode_enabled();
}

// The traces of Inductor's `call`, whose steps depend on nothing but its numbers and the layouts of its tensors. It
// keeps no Python object, since the garbage collector could not see that.
class Traces {
 public:
  py::object Call(const py::object& call, const py::object& constants, const py::list& objects) {
    std::optional<Stack> arguments = is_traceable_ ? ToStack(objects) : std::nullopt;
    const std::optional<Key> key = arguments ? KeyOf(*arguments) : std::nullopt;
    const auto seen = key ? std::ranges::find(seen_, *key, &Sighting::key) : seen_.end();
    if (seen == seen_.end() || IsWatched()) {
      // A first call may be the only one of its kind.
      if (key && seen == seen_.end()) Remember({*key, nullptr});
      arguments.reset();
      return call(objects);
    }
    const std::shared_ptr<const host::Trace> trace = seen->trace;
    if (!trace || !trace->Suits(*arguments)) return Record(call, constants, objects, *std::move(arguments), *key);

    // As `call` does, so that an argument is freed after its last use.
    objects.attr("clear")();
    ++replays_;
    Stack results;
    {
      const py::gil_scoped_release release;
      results = trace->Replay(*std::move(arguments));
    }
    return ToTuple(std::move(results));
  }

  // For tests. Both count from the start of the process.
  static int64_t replays() { return replays_; }
  static int64_t traced_ops() { return traced_ops_; }

 private:
  using Key = std::vector<int64_t>;
  struct Sighting {
    Key key;
    std::shared_ptr<const host::Trace> trace;
  };
  static constexpr size_t kMaxSightings = 16;

  static std::optional<Key> KeyOf(const Stack& arguments) {
    Key key;
    key.reserve(arguments.size() * 8);
    for (const c10::IValue& argument : arguments) {
      if (argument.isInt()) {
        key.insert(key.end(), {-1, argument.toInt()});
      } else if (argument.isTensor() && host::IsTraceable(argument.toTensor())) {
        const at::Tensor& tensor = argument.toTensor();
        key.insert(key.end(), {tensor.dim(), tensor.is_conj() | tensor.is_neg() << 1, tensor.storage_offset()});
        key.insert(key.end(), tensor.sizes().begin(), tensor.sizes().end());
        key.insert(key.end(), tensor.strides().begin(), tensor.strides().end());
      } else {
        return std::nullopt;
      }
    }
    return key;
  }

  void Remember(Sighting sighting) {
    std::erase_if(seen_, [&](const Sighting& other) { return other.key == sighting.key; });
    if (seen_.size() == kMaxSightings) seen_.pop_back();
    seen_.push_front(std::move(sighting));
  }

  py::object Record(const py::object& call, const py::object& constants, const py::list& objects, Stack arguments,
                    const Key& key) {
    host::Tracer tracer(arguments, constants().cast<std::vector<at::Tensor>>());
    arguments.clear();
    py::object returned = call(objects);
    const std::optional<Stack> results = ToStack(returned);
    std::shared_ptr<const host::Trace> trace = results ? tracer.Finish(*results) : nullptr;
    is_traceable_ = trace != nullptr;
    if (trace) traced_ops_ += trace->CountOps();
    Remember({key, std::move(trace)});
    return returned;
  }

  bool is_traceable_ = true;
  std::deque<Sighting> seen_;
  static inline int64_t replays_ = 0;
  static inline int64_t traced_ops_ = 0;
};

}  // namespace

void BindHostCompile(py::module_& module) {
  py::class_<host::LoopKernel>(module, "LoopKernel")
      .def(py::init([](uintptr_t entry, std::string signature) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        return host::LoopKernel{reinterpret_cast<decltype(host::LoopKernel::entry)>(entry), std::move(signature)};
      }))
      .def("__call__", &LaunchLoops);
  py::class_<Traces>(module, "Traces")
      .def(py::init<>())
      .def("__call__", &Traces::Call)
      .def_static("replays", &Traces::replays)
      .def_static("traced_ops", &Traces::traced_ops);
}

}  // namespace torch_mydev
