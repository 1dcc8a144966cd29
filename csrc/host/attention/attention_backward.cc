#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <limits>
#include <utility>

#include "csrc/host/attention/attention.h"
#include "csrc/host/attention/kernels.h"
#include "csrc/host/gemm/kernels.h"
#include "csrc/host/gemm/packing.h"
#include "csrc/host/pointwise/kernels.h"

namespace mydev::host {
namespace {

// One head's share of the gradients. A block of keys is packed once, and met by a block of queries at a time.
class HeadGradients {
 public:
  static int64_t ScratchSize(const Attention& attention) {
    return (3 * kKeys + kQueries) * RoundUp(attention.head_size, kMaxPanelWidth) + 2 * kQueries * kStride +
           kKeys * kQueries + 2 * RoundUp(attention.queries, kFloatsPerLine);
  }

  HeadGradients(const InstructionSet& isa, const Attention& attention, const AttentionGradients& gradients,
                int64_t batch, int64_t head, float* scratch)
      : isa_(isa),
        attention_(attention),
        gradients_(gradients),
        batch_(batch),
        head_(head),
        key_head_(head / attention.heads_per_key),
        size_(attention.head_size) {
    const auto take = [&](int64_t count) { return std::exchange(scratch, scratch + count); };
    const int64_t width = RoundUp(size_, kMaxPanelWidth);
    keys_across_ = take(kKeys * width);
    keys_down_ = take(kKeys * width);
    values_across_ = take(kKeys * width);
    panels_ = take(kQueries * width);
    weights_ = take(kQueries * kStride);
    score_gradients_ = take(kQueries * kStride);
    transposed_ = take(kKeys * kQueries);
    means_ = take(RoundUp(attention.queries, kFloatsPerLine));
    totals_ = scratch;
  }

  // Writes the queries' gradients, and adds to those of the keys and values.
  void Run() {
    for (int64_t q = 0; q < attention_.queries; ++q) {
      std::fill_n(Row(gradients_.query, q), size_, 0.F);
      isa_.float32().gemm->gemv_dot({Row(gradients_.out, q), 0, 1, Row(attention_.out, q), 0, size_, 1, means_ + q, 0});
    }
    FindTotals();
    ForEachBlock([&](Range queries) { AddBlock(queries); });
  }

 private:
  static constexpr int64_t kKeys = 192;
  static constexpr int64_t kQueries = 96;
  static constexpr int64_t kStride = kKeys + kFloatsPerLine;

  template <class Pointer>
  Pointer Row(const HeadRows<Pointer>& rows, int64_t query) const {
    return rows.At(batch_, head_, query);
  }
  template <class Pointer>
  Pointer FirstKey(const HeadRows<Pointer>& rows) const {
    return rows.At(batch_, key_head_, keys_.begin);
  }
  int64_t Visible(int64_t query) const { return std::min(keys_.end, attention_.KeysSeenBy(query)) - keys_.begin; }

  void ForEachBlock(absl::FunctionRef<void(Range)> visit) {
    for (int64_t k = 0; k < attention_.KeysSeenBy(attention_.queries - 1); k += kKeys) {
      keys_ = {k, std::min(attention_.keys, k + kKeys)};
      const Block across = {0, {0, size_}, {0, keys_.size()}};
      StridedPacker(isa_, {FirstKey(attention_.key), 0, 1, attention_.key.row_stride}).Pack(across, keys_across_);
      StridedPacker(isa_, {FirstKey(attention_.value), 0, 1, attention_.value.row_stride}).Pack(across, values_across_);
      isa_.For(attention_.key.data.dtype)
          .gemm->pack(FirstKey(attention_.key).data, attention_.key.row_stride, keys_.size(), size_, keys_down_);
      for (int64_t q = attention_.causal ? k : 0; q < attention_.queries; q += kQueries) {
        visit({q, std::min(attention_.queries, q + kQueries)});
      }
    }
  }

  // Leaves exp(score - log_sum_exp) in `weights_`. Adds each query's sum to its entry of `sums`, unless that is null.
  void Weigh(Range queries, float* sums) const {
    const int rows = queries.size();
    const int64_t keys = Visible(queries.end - 1);
    const bool gemv = ChooseAttention(isa_, attention_).plan == AttentionPlan::kGemv;
    const SerialGemm scores = {Row(attention_.query, queries.begin),
                               attention_.query.row_stride,
                               rows,
                               gemv ? FirstKey(attention_.key) : keys_across_,
                               attention_.key.row_stride,
                               size_,
                               keys,
                               weights_,
                               kStride};
    gemv ? isa_.For(scores.weights.dtype).gemm->gemv_dot(scores) : MultiplyByPanels(isa_, scores, size_);
    for (int64_t q = queries.begin; q < queries.end; q += kMaxScoreRows) {
      const int count = std::min<int64_t>(kMaxScoreRows, queries.end - q);
      const TypedPointer mask = attention_.mask.data.data ? Row(attention_.mask, q) + keys_.begin : nullptr;
      std::array<RunningSoftmax, kMaxScoreRows> softmaxes;
      std::array<float, kMaxScoreRows> corrections;
      for (int r = 0; r < count; ++r) softmaxes[r] = {*Row(attention_.log_sum_exp, q + r), 0};
      isa_.For(mask.dtype)
          .attention->exponentiate({weights_ + (q - queries.begin) * kStride, kStride, count, keys, Visible(q),
                                    attention_.scale, mask.data, attention_.mask.row_stride},
                                   softmaxes.data(), corrections.data());
      for (int r = 0; sums != nullptr && r < count; ++r) sums[q + r] += softmaxes[r].sum;
    }
  }

  // A large log_sum_exp has rounded log(sum) away, as under a mask of the lowest float, so the weights that come from
  // it do not add up to one. A further pass then finds what they do add up to.
  void FindTotals() {
    constexpr float kLarge = 64;
    const auto magnitude = [&](int64_t query) { return std::abs(*Row(attention_.log_sum_exp, query)); };
    bool any_large = false;
    for (int64_t q = 0; q < attention_.queries; ++q) any_large = any_large || magnitude(q) > kLarge;
    std::fill_n(totals_, attention_.queries, any_large ? 0.F : 1.F);
    if (!any_large) return;
    ForEachBlock([&](Range queries) { Weigh(queries, totals_); });
    for (int64_t q = 0; q < attention_.queries; ++q) {
      // More than rounding can explain means that the caller passed only some of the keys, as ring attention does.
      const bool is_rounding = std::abs(std::log(totals_[q])) <= magnitude(q) * std::numeric_limits<float>::epsilon();
      if (!is_rounding) totals_[q] = 1;
    }
  }

  void AddBlock(Range queries) const {
    const int rows = queries.size();
    const int64_t keys = Visible(queries.end - 1);
    Weigh(queries, nullptr);
    MultiplyByPanels(isa_,
                     {Row(gradients_.out, queries.begin), gradients_.out.row_stride, rows, values_across_, 0, size_,
                      keys, score_gradients_, kStride},
                     size_);
    for (int r = 0; r < rows; ++r) {
      const int64_t q = queries.begin + r;
      float* weights = weights_ + r * kStride;
      float* gradient = score_gradients_ + r * kStride;
      if (totals_[q] != 1)
        isa_.float32().pointwise->arithmetic(Arithmetic::kDivide, weights, totals_ + q, 0, weights, Visible(q));
      isa_.float32().attention->softmax_gradient(weights, means_[q], attention_.scale, gradient, Visible(q));
      std::fill(gradient + Visible(q), gradient + keys, 0.F);
    }
    MultiplyByPanels(isa_,
                     {score_gradients_, kStride, rows, keys_down_, 0, keys, size_, Row(gradients_.query, queries.begin),
                      gradients_.query.row_stride, /*accumulate=*/true},
                     keys_.size());
    AddTransposedProduct(weights_, queries, gradients_.out, gradients_.value);
    AddTransposedProduct(score_gradients_, queries, attention_.query, gradients_.key);
  }

  // total[keys] += block^T * factor[queries].
  void AddTransposedProduct(const float* block, Range queries, const HeadRows<const float*>& factor,
                            const HeadRows<float*>& total) const {
    const int keys = Visible(queries.end - 1);
    isa_.float32().gemm->transpose(block, kStride, queries.size(), keys, transposed_, kQueries, /*pad=*/true);
    isa_.float32().gemm->pack(Row(factor, queries.begin), factor.row_stride, queries.size(), size_, panels_);
    MultiplyByPanels(isa_,
                     {transposed_, kQueries, keys, panels_, 0, queries.size(), size_, FirstKey(total), total.row_stride,
                      /*accumulate=*/true},
                     queries.size());
  }

  const InstructionSet& isa_;
  const Attention& attention_;
  const AttentionGradients& gradients_;
  int64_t batch_;
  int64_t head_;
  int64_t key_head_;
  int64_t size_;
  Range keys_ = {};
  // Pack in which each key is a column, or a row.
  float* keys_across_;
  float* keys_down_;
  float* values_across_;
  float* panels_;
  float* weights_;
  float* score_gradients_;
  float* transposed_;
  // For each query: the mean of the weights' gradients under the weights, and the sum of the weights.
  float* means_;
  float* totals_;
};

}  // namespace

absl::Status AttendBackward(const Processor& processor, const Attention& attention,
                            const AttentionGradients& gradients) {
  const int64_t key_heads = attention.heads / attention.heads_per_key;
  const int64_t tasks = attention.batch * key_heads;
  const int64_t work =
      attention.batch * attention.heads * (attention.queries + 8) * attention.keys * attention.head_size;
  const int parts = std::min<int64_t>(tasks, processor.PartsFor(work, 1 << 15));
  const int64_t scratch_size = HeadGradients::ScratchSize(attention);
  MYDEV_ASSIGN_OR_RETURN(float* scratch, Scratch(parts * scratch_size));
  std::atomic<int64_t> next = 0;
  processor.run(parts, [&](int part) {
    for (int64_t task = next++; task < tasks; task = next++) {
      const int64_t batch = task / key_heads;
      const int64_t key_head = task % key_heads;
      for (int64_t k = 0; k < attention.keys; ++k) {
        std::fill_n(gradients.key.At(batch, key_head, k), attention.head_size, 0.F);
        std::fill_n(gradients.value.At(batch, key_head, k), attention.head_size, 0.F);
      }
      for (int64_t i = 0; i < attention.heads_per_key; ++i) {
        HeadGradients(*processor.isa, attention, gradients, batch, key_head * attention.heads_per_key + i,
                      scratch + part * scratch_size)
            .Run();
      }
    }
  });
  return absl::OkStatus();
}

}  // namespace mydev::host
