#include "csrc/host/attention/attention.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <limits>

#include "csrc/host/attention/kernels.h"
#include "csrc/host/gemm/kernels.h"
#include "csrc/host/gemm/packing.h"
#include "csrc/host/pointwise/kernels.h"

namespace mydev::host {
namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
constexpr int64_t kKeyBlock = 512;
constexpr int64_t kMaxQueryBlock = 768;
constexpr int64_t kScoreStride = kKeyBlock + kFloatsPerLine;
static_assert(kTileRows <= kMaxScoreRows);

// Some queries of one head. Each block of keys and values is packed once, and met by a tile of queries at a time.
class QueryBlock {
 public:
  static int64_t ScratchSize(const Attention& attention) {
    return (2 * kKeyBlock + kTileRows) * RoundUp(attention.head_size, kMaxPanelWidth) + kTileRows * kScoreStride;
  }

  QueryBlock(const InstructionSet& isa, const Attention& attention, int64_t batch, int64_t head, float* scratch)
      : isa_(isa),
        attention_(attention),
        batch_(batch),
        head_(head),
        gemv_(ChooseAttention(isa, attention).plan == AttentionPlan::kGemv),
        value_stride_(RoundUp(attention.head_size, kMaxPanelWidth)),
        scores_(scratch),
        values_(scores_ + kTileRows * kScoreStride),
        key_panels_(values_ + kTileRows * value_stride_),
        value_panels_(key_panels_ + kKeyBlock * value_stride_) {}

  void Run(Range queries) {
    std::array<RunningSoftmax, kMaxQueryBlock> softmaxes;
    std::fill_n(softmaxes.begin(), queries.size(), RunningSoftmax{kMinusInfinity, 0});
    const int64_t unmasked = UnmaskedKeys(queries);
    if (unmasked == 0) {
      for (int64_t q = queries.begin; q < queries.end; ++q) std::fill_n(Out(q), attention_.head_size, 0.F);
    }
    for (int64_t k = 0; k < std::min(unmasked, attention_.KeysSeenBy(queries.end - 1)); k += kKeyBlock) {
      LoadKeys({k, std::min(unmasked, k + kKeyBlock)});
      for (int64_t q = attention_.causal ? std::max(k, queries.begin) : queries.begin; q < queries.end;) {
        const Range tile = {q, q + NextTileRows(queries.end - q)};
        AddTile(tile, &softmaxes[q - queries.begin]);
        q = tile.end;
      }
    }
    for (int64_t q = queries.begin; q < queries.end; ++q) {
      const auto [max, sum] = softmaxes[q - queries.begin];
      if (sum != 0)
        isa_.float32().pointwise->arithmetic(Arithmetic::kDivide, Out(q), &sum, 0, Out(q), attention_.head_size);
      *attention_.log_sum_exp.At(batch_, head_, q) = sum == 0 ? 0 : max + std::log(sum);
    }
  }

 private:
  float* Out(int64_t query) const { return attention_.out.At(batch_, head_, query); }

  // Leaves out the keys at the end that all the queries mask, such as the unused part of a static cache.
  int64_t UnmaskedKeys(Range queries) const {
    if (attention_.mask.data.data == nullptr) return attention_.keys;
    const auto widen = isa_.For(attention_.mask.data.dtype).pointwise->widen;
    const int64_t last = attention_.mask.row_stride == 0 ? queries.begin : queries.end - 1;
    for (int64_t end = attention_.keys; end > 0;) {
      const int64_t begin = (end - 1) / kMaxPanelWidth * kMaxPanelWidth;
      for (int64_t q = last; q >= queries.begin; --q) {
        widen((attention_.mask.At(batch_, head_, q) + begin).data, scores_, end - begin);
        if (std::count(scores_, scores_ + (end - begin), kMinusInfinity) < end - begin) return end;
      }
      end = begin;
    }
    return 0;
  }

  void LoadKeys(Range keys) {
    keys_ = keys;
    key_ = attention_.key.At(batch_, head_ / attention_.heads_per_key, keys.begin);
    value_ = attention_.value.At(batch_, head_ / attention_.heads_per_key, keys.begin);
    if (gemv_) return;
    const Range features = {0, attention_.head_size};
    const Range rows = {0, keys.size()};
    StridedPacker(isa_, {key_, 0, 1, attention_.key.row_stride}).Pack({0, features, rows}, key_panels_);
    StridedPacker(isa_, {value_, 0, attention_.value.row_stride, 1}).Pack({0, rows, features}, value_panels_);
  }

  void AddTile(Range queries, RunningSoftmax* softmaxes) const {
    const auto visible = [&](int64_t query) { return std::min(keys_.end, attention_.KeysSeenBy(query)) - keys_.begin; };
    const int rows = queries.size();
    const int64_t keys = visible(queries.end - 1);
    const int64_t head_size = attention_.head_size;

    const SerialGemm scores = {attention_.query.At(batch_, head_, queries.begin),
                               attention_.query.row_stride,
                               rows,
                               gemv_ ? key_ : key_panels_,
                               attention_.key.row_stride,
                               head_size,
                               keys,
                               scores_,
                               kScoreStride};
    gemv_ ? isa_.For(scores.weights.dtype).gemm->gemv_dot(scores) : MultiplyByPanels(isa_, scores, head_size);

    std::array<float, kTileRows> corrections;
    const TypedPointer mask =
        attention_.mask.data.data ? attention_.mask.At(batch_, head_, queries.begin) + keys_.begin : nullptr;
    isa_.For(mask.dtype)
        .attention->exponentiate({scores_, kScoreStride, rows, keys, visible(queries.begin), attention_.scale,
                                  mask.data, attention_.mask.row_stride},
                                 softmaxes, corrections.data());

    const bool is_first = keys_.begin == 0;
    const SerialGemm values = {scores_,
                               kScoreStride,
                               rows,
                               gemv_ ? value_ : value_panels_,
                               attention_.value.row_stride,
                               keys,
                               head_size,
                               is_first ? Out(queries.begin) : values_,
                               is_first ? attention_.out.row_stride : value_stride_};
    gemv_ ? isa_.For(values.weights.dtype).gemm->gemv_axpy(values) : MultiplyByPanels(isa_, values, keys_.size());
    if (is_first) return;
    for (int r = 0; r < rows; ++r) {
      isa_.float32().attention->blend(Out(queries.begin + r), corrections[r], values_ + r * value_stride_, head_size);
    }
  }

  const InstructionSet& isa_;
  const Attention& attention_;
  int64_t batch_;
  int64_t head_;
  bool gemv_;
  int64_t value_stride_;
  float* scores_;
  float* values_;
  float* key_panels_;
  float* value_panels_;
  Range keys_ = {};
  TypedPointer key_;
  TypedPointer value_;
};

constexpr AttentionCandidate kAttentionCandidates[] = {
    {"GEMV", [](const InstructionSet&, const Attention& attention) { return attention.queries <= kGemvRows; },
     AttentionPlan::kGemv},
    {"packed", nullptr, AttentionPlan::kPacked},
};

}  // namespace

const AttentionCandidate& ChooseAttention(const InstructionSet& isa, const Attention& attention) {
  return FirstThatSuits(kAttentionCandidates, isa, attention);
}

absl::Status Attend(const Processor& processor, const Attention& attention) {
  const int64_t heads = attention.batch * attention.heads;
  // Reading the keys costs as much as several queries do.
  const int parts = processor.PartsFor(heads * (attention.queries + 8) * attention.keys * attention.head_size, 1 << 16);
  constexpr int64_t kMinQueryBlock = 8 * kTileRows;
  const int64_t blocks = std::max(CeilDiv(attention.queries, kMaxQueryBlock),
                                  std::min(CeilDiv(2 * parts, heads), attention.queries / kMinQueryBlock));
  const int64_t scratch_size = QueryBlock::ScratchSize(attention);
  MYDEV_ASSIGN_OR_RETURN(float* scratch, Scratch(parts * scratch_size));
  const int64_t tasks = heads * blocks;
  // The results of neighbouring heads share cache lines, so a thread takes a run of them.
  const int64_t run = std::clamp<int64_t>(tasks / (8 * int64_t{parts}), 1, attention.heads);
  std::atomic<int64_t> next = 0;
  processor.run(parts, [&](int part) {
    const auto attend = [&](int64_t head, int64_t block) {
      QueryBlock(*processor.isa, attention, head / attention.heads, head % attention.heads,
                 scratch + part * scratch_size)
          .Run(Share(attention.queries, block, blocks, kTileRows));
    };
    if (attention.queries <= kGemvRows) {
      // Neighbouring heads may share their keys, which then reach one core's cache alone.
      const Range share = Share(heads, part, parts);
      for (int64_t head = share.begin; head < share.end; ++head) attend(head, 0);
      return;
    }
    // Causal and masked blocks differ in cost, so threads take them as they come, the dearest first.
    for (int64_t first = next.fetch_add(run); first < tasks; first = next.fetch_add(run)) {
      for (int64_t task = first; task < std::min(tasks, first + run); ++task)
        attend(task % heads, blocks - 1 - task / heads);
    }
  });
  return absl::OkStatus();
}

}  // namespace mydev::host
