// The order in which divergent lanes run, and where registers live.
#include "csrc/sim/isa/layout.h"

#include <algorithm>
#include <limits>

namespace mydev::sim {
namespace {

constexpr uint32_t kNone = std::numeric_limits<uint32_t>::max();

// Orders basic blocks topologically, with each loop's blocks together and before whatever follows the loop (a weak
// topological order). A point where paths join then comes after those paths, whatever the order of the text.
class BlockOrder {
 public:
  explicit BlockOrder(const std::vector<Step>& steps) : steps_(steps), nodes_(steps.size()) {
    for (size_t i = steps.size(); i-- > 0;) nodes_[i].last = EndsBlock(steps[i]) ? i : nodes_[i + 1].last;
  }

  std::vector<uint32_t> Ranks() {
    std::vector<uint32_t> ranks(steps_.size());
    uint32_t next_rank = 0;
    PushComponents({0}, 0);
    while (!pending_.empty()) {
      const std::vector<uint32_t> component = std::move(pending_.back());
      pending_.pop_back();
      const uint32_t head = component.front();
      for (uint32_t i = head; i <= nodes_[head].last; ++i) ranks[i] = next_rank++;
      // Without its head, a loop falls apart into the next level of components.
      ++regions_;
      const std::vector<uint32_t> body(component.begin() + 1, component.end());
      for (const uint32_t block : body) nodes_[block] = {nodes_[block].last, regions_};
      PushComponents(body, regions_);
    }
    return ranks;
  }

 private:
  // Indexed by a block's first step.
  struct Node {
    uint32_t last = 0;
    uint32_t region = 0;
    uint32_t number = 0;
    uint32_t lowest = 0;
    int visited_successors = 0;
  };

  // Tarjan's algorithm, without recursion. Components are finished sinks first, so the first to run ends on top.
  void PushComponents(const std::vector<uint32_t>& roots, uint32_t region) {
    std::vector<uint32_t> path;
    std::vector<uint32_t> open;
    const auto enter = [&](uint32_t block) {
      nodes_[block].number = nodes_[block].lowest = ++numbers_;
      path.push_back(block);
      open.push_back(block);
    };
    for (const uint32_t root : roots) {
      if (nodes_[root].number == 0) enter(root);
      while (!path.empty()) {
        const uint32_t block = path.back();
        Node& node = nodes_[block];
        const Step& last = steps_[node.last];
        if (last.flow != Flow::kExit && node.visited_successors < 2) {
          const uint32_t next = last.slots[node.visited_successors++];
          if (nodes_[next].region != region) continue;
          if (nodes_[next].number == 0) enter(next);
          node.lowest = std::min(node.lowest, nodes_[next].number);
          continue;
        }
        path.pop_back();
        if (!path.empty()) nodes_[path.back()].lowest = std::min(nodes_[path.back()].lowest, node.lowest);
        if (node.lowest != node.number) continue;
        const auto first = std::find(open.rbegin(), open.rend(), block).base() - 1;
        for (const uint32_t member : pending_.emplace_back(first, open.end())) nodes_[member].region = kNone;
        open.erase(first, open.end());
      }
    }
  }

  const std::vector<Step>& steps_;
  std::vector<Node> nodes_;
  std::vector<std::vector<uint32_t>> pending_;
  uint32_t regions_ = 0;
  uint32_t numbers_ = 0;
};

// Hands out slots, each width from its own pool so that a lane's bytes never become another lane's.
class RegisterFile {
 public:
  Slot Take(Width width, bool may_reuse) {
    std::vector<Slot>& free = free_[static_cast<int>(width)];
    if (may_reuse && !free.empty()) {
      const Slot slot = free.back();
      free.pop_back();
      return slot;
    }
    if (width != Width::kPredicate) return Grow(kLanes * (width == Width::k64 ? 8 : 4));
    if (next_predicate_ % sizeof(CacheLine) == 0) next_predicate_ = Grow(sizeof(CacheLine));
    return std::exchange(next_predicate_, next_predicate_ + sizeof(LaneMask));
  }
  void Give(Width width, Slot slot) { free_[static_cast<int>(width)].push_back(slot); }
  uint32_t bytes() const { return bytes_; }

 private:
  Slot Grow(uint32_t bytes) { return std::exchange(bytes_, bytes_ + bytes); }

  std::array<std::vector<Slot>, 3> free_;
  Slot next_predicate_ = 0;
  uint32_t bytes_ = 0;
};

}  // namespace

std::vector<uint32_t> RankSteps(const std::vector<Step>& steps) { return BlockOrder(steps).Ranks(); }

// Most of PTX's thousands of registers live within one basic block. Sharing their slots keeps a warp in the L1 cache.
uint32_t AllocateRegisters(std::vector<Step>& steps, const std::vector<SlotUse>& uses,
                           const std::vector<VirtualRegister>& registers) {
  struct Life {
    uint32_t block = kNone;
    uint32_t last_step = 0;
    Slot slot = kNone;
    bool is_local = false;
  };
  std::vector<Life> lives(registers.size());
  for (uint32_t i = 0, block = 0; i < steps.size(); ++i) {
    ForEachRegister(steps[i], uses[i], [&](Slot slot, bool is_result) {
      Life& life = lives[slot / 2];
      if (life.block == kNone) {
        life.block = block;
        life.is_local = is_result && (!IsGuarded(steps[i]) || registers[slot / 2].temporary);
      }
      life.is_local = life.is_local && life.block == block;
      life.last_step = i;
    });
    if (EndsBlock(steps[i])) ++block;
  }

  RegisterFile file;
  std::vector<uint32_t> dying;
  for (uint32_t i = 0; i < steps.size(); ++i) {
    ForEachRegister(steps[i], uses[i], [&](Slot& slot, bool /*is_result*/) {
      Life& life = lives[slot / 2];
      if (life.slot == kNone) life.slot = file.Take(registers[slot / 2].width, life.is_local);
      if (life.is_local && life.last_step == i) {
        life.is_local = false;
        dying.push_back(slot / 2);
      }
      slot = life.slot;
    });
    for (const uint32_t index : dying) file.Give(registers[index].width, lives[index].slot);
    dying.clear();
  }
  return file.bytes();
}

}  // namespace mydev::sim
