#include "csrc/sim/exec/profile.h"

#include <algorithm>
#include <bit>

#include "csrc/sim/exec/describe.h"

namespace mydev::sim {

void Profile::ByteSet::Add(uint64_t address, uint64_t bytes) {
  for (const uint64_t end = address + bytes; address < end;) {
    if (recent_ == nullptr || recent_number_ != address / kPageBytes) {
      recent_number_ = address / kPageBytes;
      recent_ = &pages_[recent_number_];
    }
    const uint64_t count = std::min(end - address, kWordBytes - address % kWordBytes);
    (*recent_)[address % kPageBytes / kWordBytes] |= UINT64_MAX >> (kWordBytes - count) << address % kWordBytes;
    address += count;
  }
}

uint64_t Profile::ByteSet::size() const {
  uint64_t bytes = 0;
  for (const auto& [number, page] : pages_) {
    for (const uint64_t word : page) bytes += std::popcount(word);
  }
  return bytes;
}

Profile::Line& Profile::LineOf(const Step& step) {
  const Kernel& kernel = *launch_.kernel;
  const size_t index = &step - kernel.steps.data();
  Line*& line = line_of_step_[index];
  if (line == nullptr) {
    const std::string source = DescribeSource(kernel, index);
    line = &lines_[source.empty() ? DescribeStep(kernel, index) : source];
    line->registers = std::max(line->registers, kernel.live_registers[index]);
    line->first_step = std::min(line->first_step, index);
  }
  return *line;
}

void Profile::AddSectors(const Step& step, bool writes, uint64_t sectors, uint64_t used_bytes) {
  for (Line* line : {&LineOf(step), &total_}) {
    line->traffic[writes ? 1 : 0].sectors += sectors;
    line->traffic[writes ? 1 : 0].used_bytes += used_bytes;
  }
}

void Profile::AddBytes(const Step& step, bool writes, uint64_t address, uint64_t bytes) {
  for (Line* line : {&LineOf(step), &total_}) line->traffic[writes ? 1 : 0].distinct.Add(address, bytes);
}

std::string Profile::Text() const {
  const Kernel& kernel = *launch_.kernel;
  std::string text = "launch";
  for (const Dim3& size : {launch_.grid, launch_.block}) text += Concat("\t", size[0], "\t", size[1], "\t", size[2]);
  text += Concat("\t", kernel.static_shared_bytes + launch_.dynamic_shared_bytes, "\t", kernel.name, "\n");
  const auto add_row = [&](const Line& line, uint64_t bank_conflicts, uint32_t registers, std::string_view source) {
    const auto& [read, written] = line.traffic;
    text += Concat("line\t", read.sectors * kSectorBytes, "\t", read.distinct.size(), "\t",
                   written.sectors * kSectorBytes, "\t", written.distinct.size(), "\t",
                   read.used_bytes + written.used_bytes, "\t", bank_conflicts, "\t", registers, "\t", source, "\n");
  };
  std::map<size_t, const std::pair<const std::string, Line>*> in_order;
  for (const auto& entry : lines_) in_order[entry.second.first_step] = &entry;
  uint64_t bank_conflicts = 0;
  for (const auto& [step, entry] : in_order) {
    const auto& [source, line] = *entry;
    add_row(line, line.bank_conflicts, line.registers, source);
    bank_conflicts += line.bank_conflicts;
  }
  add_row(total_, bank_conflicts, std::ranges::max(kernel.live_registers), "total");
  return text;
}

}  // namespace mydev::sim
