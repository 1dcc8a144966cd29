#include "csrc/sim/exec/describe.h"

#include <cstring>
#include <optional>
#include <utility>

namespace mydev::sim {
namespace {

// An address further than this from an allocation is taken for a wild pointer rather than a bad index.
constexpr uint64_t kFarthestOverrun = uint64_t{1} << 36;

// Compilers write a backslash before another, and bytes outside ASCII in octal.
std::string Unescape(std::string_view path) {
  std::string plain;
  for (size_t i = 0; i < path.size(); ++i) {
    uint8_t byte = path[i];
    if (byte == '\\' && i + 1 < path.size()) {
      const std::string_view digits = path.substr(++i, 3);
      const bool is_octal = std::from_chars(digits.begin(), digits.end(), byte, 8).ptr == digits.begin() + 3;
      if (is_octal) i += 2;
      if (!is_octal || byte < ' ') byte = is_octal ? '?' : path[i];
    }
    plain += static_cast<char>(byte);
  }
  return plain;
}

// Compilers name parameters by their position. A launcher may add the source's name after a dollar sign.
std::string DescribeParameter(const Kernel& kernel, size_t position) {
  const std::string& name = kernel.parameters[position].name;
  if (name.ends_with(Concat("_param_", position))) return Concat("parameter ", position);
  return Concat("'", name.substr(name.rfind('$') + 1), "'");
}

}  // namespace

std::string DescribeSource(const Kernel& kernel, size_t step) {
  std::string text;
  std::string previous;
  int called_from = -1;
  for (const Location* location = &kernel.locations[step];;) {
    if (const auto file = kernel.files.find(location->source_file); file != kernel.files.end()) {
      // The compiler gives line 0 to what it has merged from several.
      std::string place = Unescape(file->second);
      if (location->source_line != 0) place += Concat(":", location->source_line);
      if (place != previous) text += Concat(text.empty() ? "" : ", called from ", place);
      previous = std::move(place);
    }
    if (location->called_from >= 0) called_from = location->called_from;
    const int next = location->inlined_at >= 0 ? location->inlined_at : std::exchange(called_from, -1);
    if (next < 0) return text;
    location = &(*kernel.call_sites)[next];
  }
}

std::string DescribeStep(const Kernel& kernel, size_t step) {
  const std::string source = DescribeSource(kernel, step);
  return Concat("PTX line ", kernel.locations[step].ptx_line, source.empty() ? "" : Concat(" (", source, ")"));
}

std::string DescribeIndex(const Dim3& index) { return Concat("(", index[0], ",", index[1], ",", index[2], ")"); }

std::string DescribeThread(const Launch& launch, uint32_t thread) {
  const Dim3& size = launch.block;
  return "thread " + DescribeIndex({thread % size[0], thread / size[0] % size[1], thread / size[0] / size[1]});
}

std::string DescribeArgument(const Launch& launch, const AddressSpace& memory, uint64_t address,
                             std::string_view prefix) {
  const Allocation* const allocation = memory.Nearest(address);
  if (allocation == nullptr || address - allocation->base + kFarthestOverrun > allocation->size + 2 * kFarthestOverrun)
    return "";
  // Several tensors may share the allocation: the last that starts before the address, or else the first.
  const auto rank = [&](uint64_t start) {
    return start <= address ? std::pair(0, address - start) : std::pair(1, start - address);
  };
  std::optional<uint64_t> best;
  std::string name;
  const Kernel& kernel = *launch.kernel;
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    const Kernel::Parameter& parameter = kernel.parameters[i];
    for (uint32_t at = 0; at + sizeof(uint64_t) <= parameter.bytes; at += sizeof(uint64_t)) {
      uint64_t pointer = 0;
      std::memcpy(&pointer, &launch.parameters[parameter.offset + at], sizeof(pointer));
      if (!allocation->Holds(pointer, 1) || (best && rank(*best) <= rank(pointer))) continue;
      best = pointer;
      name = Concat(parameter.bytes > sizeof(pointer) ? Concat("the pointer at offset ", at, " in ") : "",
                    DescribeParameter(kernel, i));
    }
  }
  return best ? Concat(prefix, "byte ", static_cast<int64_t>(address - *best), " of ", name) : "";
}

}  // namespace mydev::sim
