// What one launch does to memory, counted for each source line.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "csrc/sim/exec/launch.h"

namespace mydev::sim {

inline constexpr uint32_t kSectorBytes = 32;

class Profile {
 public:
  explicit Profile(const Launch& launch) : launch_(launch), line_of_step_(launch.kernel->steps.size()) {}

  // One access of a warp, which needs `used_bytes` of the sectors that it moves.
  void AddSectors(const Step& step, bool writes, uint64_t sectors, uint64_t used_bytes);
  // One thread's part in it.
  void AddBytes(const Step& step, bool writes, uint64_t address, uint64_t bytes);
  void AddBankConflicts(const Step& step, uint64_t conflicts) { LineOf(step).bank_conflicts += conflicts; }

  // In the form that mydevSimEndReport documents.
  std::string Text() const;

 private:
  class ByteSet {
   public:
    void Add(uint64_t address, uint64_t bytes);
    uint64_t size() const;

   private:
    static constexpr uint64_t kWordBytes = 64;
    static constexpr uint64_t kPageBytes = 1024;
    using Page = std::array<uint64_t, kPageBytes / kWordBytes>;  // A bit for each byte.

    std::unordered_map<uint64_t, Page> pages_;
    uint64_t recent_number_ = 0;
    Page* recent_ = nullptr;
  };
  struct Traffic {
    uint64_t sectors = 0;
    uint64_t used_bytes = 0;
    ByteSet distinct;
  };
  struct Line {
    std::array<Traffic, 2> traffic;  // Read, then written.
    uint64_t bank_conflicts = 0;
    uint32_t registers = 0;
    size_t first_step = SIZE_MAX;
  };

  Line& LineOf(const Step& step);

  const Launch& launch_;
  std::map<std::string, Line> lines_;
  std::vector<Line*> line_of_step_;
  Line total_;
};

}  // namespace mydev::sim
