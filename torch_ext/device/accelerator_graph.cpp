// torch.accelerator.Graph.
#include "torch_ext/aten/compat.h"

#ifdef MYDEV_HAS_ACCELERATOR_GRAPH
#include <ATen/core/GraphImplInterface.h>

#include <optional>

#include "torch_ext/device/graph.h"

namespace torch_mydev {
namespace {

class AcceleratorGraph final : public at::GraphImplInterface {
 public:
  void capture_begin(c10::MempoolId_t pool, at::GraphCaptureMode /*mode*/) override {
    TORCH_CHECK(!graph_, "This graph already holds a capture. Call reset(), or make a new Graph.");
    pool_ = pool.second == mydev::kSharedPool ? mydev::NewPoolId() : pool.second;
    graph_.emplace(pool_);
  }
  void capture_end() override { Captured("capture_end").EndCapture(); }
  void instantiate() override { Captured("instantiate"); }
  void replay() override { Captured("replay").Replay(); }
  void reset() override { graph_.reset(); }

  c10::MempoolId_t pool() const override {
    TORCH_CHECK(graph_, "pool(): this graph has no capture yet.");
    return {0, pool_};
  }

  void enable_debug_mode() override {}
  void debug_dump(const std::string& /*path*/) override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "debug_dump(): mydev graphs have no dump. Profile a replay instead.");
  }

 private:
  Graph& Captured(const char* method) {
    TORCH_CHECK(graph_, method, "(): this graph has no capture. Make one with capture_begin() and capture_end().");
    return *graph_;
  }

  std::optional<Graph> graph_;
  mydev::PoolId pool_ = mydev::kSharedPool;
};

const at::RegistererGraphImplRegistry kAcceleratorGraph(
    "MYDEV", at::GraphImplRegistry(), [](at::GraphImplArgs /*options*/) -> std::unique_ptr<at::GraphImplInterface> {
      return std::make_unique<AcceleratorGraph>();
    });

}  // namespace
}  // namespace torch_mydev
#endif
