// The functions that the driver supplies to kernels: vprintf, __assertfail, malloc and free.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <string>

#include "csrc/sim/exec/heap.h"
#include "csrc/sim/isa/address.h"

namespace mydev::sim {
namespace {

// One lane's view of memory through generic addresses.
class LaneMemory {
 public:
  LaneMemory(Warp& warp, const Step& step, int lane) : warp_(warp), step_(step), lane_(lane) {}

  template <class T>
  T Load(uint64_t address) const {
    T value;
    std::memcpy(&value, Translate(warp_, step_, lane_, address, sizeof(T), {}), sizeof(T));
    return value;
  }

  template <class T>
  void Store(uint64_t address, T value) const {
    std::memcpy(Translate(warp_, step_, lane_, address, sizeof(T), {.writes = true}), &value, sizeof(T));
  }

  std::string String(uint64_t address) const {
    if (address == 0) return "(null)";
    std::string text;
    while (const char c = Load<char>(address++)) text += c;
    return text;
  }

  // The slots hold the local addresses of the call's arguments.
  uint64_t Argument(int index) const { return *warp_.At<uint64_t>(step_.slots[index]); }

 private:
  Warp& warp_;
  const Step& step_;
  int lane_;
};

class Formatter {
 public:
  Formatter(const LaneMemory& memory, uint64_t arguments) : memory_(memory), next_(arguments) {}

  std::string Format(const std::string& format) {
    for (size_t i = 0; i < format.size(); ++i) {
      const size_t end = format[i] == '%' ? format.find_first_not_of("-+ #0123456789.*hlz", i + 1) : std::string::npos;
      if (end == std::string::npos) {
        text_ += format[i];
      } else {
        Convert(format.substr(i, end - i), format[end]);
        i = end;
      }
    }
    return text_;
  }

  uint32_t arguments_used() const { return arguments_used_; }

 private:
  template <class T>
  T Next() {
    ++arguments_used_;
    next_ = RoundUp(next_, sizeof(T)) + sizeof(T);
    return memory_.Load<T>(next_ - sizeof(T));
  }

  template <class T>
  void Append(const std::string& specification, T value) {
    std::array<char, 1024> buffer{};
    if (std::snprintf(buffer.data(), buffer.size(), specification.c_str(), value) > 0) text_ += buffer.data();
  }

  void Convert(const std::string& flags, char conversion) {
    std::string specification;
    for (const char c : flags) {
      if (c != 'l' && c != 'z') specification += c == '*' ? std::to_string(Next<int32_t>()) : std::string(1, c);
    }
    const auto is = [&](std::string_view set) { return set.find(conversion) != std::string_view::npos; };
    if (is("diouxX") && flags.find_first_of("lz") != std::string::npos) {
      Append(specification + 'l' + conversion, Next<int64_t>());
    } else if (is("diouxXc")) {
      Append(specification + conversion, Next<int32_t>());
    } else if (is("eEfFgGaA")) {
      Append(specification + conversion, Next<double>());
    } else if (is("sp")) {
      const auto address = Next<uint64_t>();
      Append(specification + 's', (conversion == 's' ? memory_.String(address) : Hex(address)).c_str());
    } else {
      text_ += conversion;
    }
  }

  const LaneMemory& memory_;
  uint64_t next_;
  uint32_t arguments_used_ = 0;
  std::string text_;
};

// (format, arguments) -> the number of arguments used
void Print(Warp& warp, const Step& step) {
  for (const int lane : LanesOf(warp.active)) {
    const LaneMemory memory(warp, step, lane);
    Formatter formatter(memory, memory.Load<uint64_t>(memory.Argument(1)));
    const std::string text = formatter.Format(memory.String(memory.Load<uint64_t>(memory.Argument(0))));
    static_cast<void>(std::fputs(text.c_str(), stdout));
    memory.Store(memory.Argument(2), formatter.arguments_used());
  }
  static_cast<void>(std::fflush(stdout));
}

// (message, file, line, function, character size)
void FailAssertion(Warp& warp, const Step& step) {
  const int lane = *LanesOf(warp.active);
  const LaneMemory memory(warp, step, lane);
  const auto text = [&](int index) { return memory.String(memory.Load<uint64_t>(memory.Argument(index))); };
  Fault(warp, step, lane, CUDA_ERROR_ASSERT,
        Concat("assertion `", text(0), "` failed at ", text(1), ":", memory.Load<uint32_t>(memory.Argument(2))));
}

// (size) -> address
void AllocateOnHeap(Warp& warp, const Step& step) {
  const Environment& environment = warp.block->environment;
  for (const int lane : LanesOf(warp.active)) {
    const LaneMemory memory(warp, step, lane);
    const auto size = memory.Load<uint64_t>(memory.Argument(0));
    memory.Store(memory.Argument(1), environment.heap->Allocate(size, environment.heap_bytes));
  }
}

// (address)
void FreeOnHeap(Warp& warp, const Step& step) {
  warp.block->recent_windows = {};
  for (const int lane : LanesOf(warp.active)) {
    const LaneMemory memory(warp, step, lane);
    const auto address = memory.Load<uint64_t>(memory.Argument(0));
    if (address != 0 && !warp.block->environment.heap->Free(address)) {
      Fault(warp, step, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
            Concat("free of ", Hex(address), ", which malloc did not give or which is already free"));
    }
  }
}

struct SystemCall {
  std::string_view name;
  size_t arguments;
  size_t results;
  Handler run;
};

constexpr std::array<SystemCall, 4> kSystemCalls = {{{"vprintf", 2, 1, Print},
                                                     {"__assertfail", 5, 0, FailAssertion},
                                                     {"malloc", 1, 1, AllocateOnHeap},
                                                     {"free", 1, 0, FreeOnHeap}}};

}  // namespace

bool EmitSystemCall(Decoder& decoder, std::string_view name, const Operand& results, const Operand& arguments) {
  const auto* const call = std::ranges::find(kSystemCalls, name, &SystemCall::name);
  if (call == kSystemCalls.end() || call->arguments != arguments.items.size() || call->results != results.items.size())
    return false;
  std::vector<Value> addresses;
  for (const Operand* list : {&arguments, &results}) {
    for (const Operand& item : list->items)
      addresses.push_back(decoder.Constant(kLocalWindow + decoder.Find(item.name).address, Width::k64));
  }
  EmitAccess(decoder, call->run, {}, addresses, 1, {});
  return true;
}

}  // namespace mydev::sim
