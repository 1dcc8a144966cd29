#include "csrc/host/kernels/packed_weights.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace mydev::host {
namespace {

// Packing into fresh memory costs about what this many uses of the panels save.
constexpr int64_t kUsesThatRepayPacking = 8;
constexpr int64_t kMaxMatricesPerBuffer = 4096;

struct Entry {
  int64_t uses = 0;
  std::shared_ptr<const PackedPanels> panels;
};

std::atomic<uint64_t> untraced_writes = 0;

}  // namespace

void NoteUntracedWrite() { ++untraced_writes; }

struct PackedWeights::Record {
  uint64_t epoch = 0;
  // The use at which a matrix is packed. It grows when packing did not pay, as under gradient accumulation.
  int64_t patience = 3;
  absl::flat_hash_map<std::tuple<const float*, int64_t, int64_t, int64_t, int64_t>, Entry> entries;
};

void PackedWeights::Refresh(Record& record, const Buffer& buffer) {
  const uint64_t epoch = buffer.write_epoch() + untraced_writes;
  if (record.epoch == epoch && !buffer.exported()) return;
  const bool wasted = std::ranges::any_of(record.entries, [&](const auto& item) {
    return item.second.panels && item.second.uses < record.patience + kUsesThatRepayPacking;
  });
  if (wasted) record.patience += kUsesThatRepayPacking;
  record.entries.clear();
  record.epoch = epoch;
}

void PackedWeights::DropIfStale(Buffer& buffer) {
  if (bytes_ == 0) return;
  const std::lock_guard lock(mutex_);
  if (buffer.derived()) Refresh(*static_cast<Record*>(buffer.derived().get()), buffer);
}

std::shared_ptr<const PackedPanels> PackedWeights::Use(const Processor& processor, Buffer& buffer,
                                                       const Matrices& matrix, int64_t depth, int64_t columns) {
  const std::lock_guard lock(mutex_);
  if (!buffer.derived()) buffer.derived() = std::make_shared<Record>();
  Record& record = *static_cast<Record*>(buffer.derived().get());
  Refresh(record, buffer);
  const std::tuple key(matrix.data, matrix.row_stride, matrix.column_stride, depth, columns);
  if (buffer.exported() || (record.entries.size() == kMaxMatricesPerBuffer && !record.entries.contains(key)))
    return nullptr;

  Entry& entry = record.entries[key];
  const int64_t bytes = PackedPanels::Bytes(processor, depth, columns);
  if (++entry.uses < record.patience || entry.panels || bytes_ + bytes > limit_) return entry.panels;
  absl::StatusOr<PackedPanels> packed = PackedPanels::Pack(processor, matrix, depth, columns);
  // Without the memory, the product is merely slower.
  if (!packed.ok()) return nullptr;
  bytes_ += bytes;
  entry.panels.reset(new PackedPanels(*std::move(packed)), [this, bytes](const PackedPanels* panels) {
    delete panels;
    bytes_ -= bytes;
  });
  return entry.panels;
}

}  // namespace mydev::host
