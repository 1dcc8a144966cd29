#include <c10/core/AutogradState.h>

#include "torch_ext/dispatch/op_table.h"

namespace torch_mydev::host {

// Backward runs on the thread that calls it, as it does for CPU tensors. The device's own thread would cost a
// hand-over, and start a second OpenMP team, after which the workers of both sleep between ops instead of spinning.
// The setting is each thread's own: this covers the one that starts the engine.
MYDEV_HOST_OPS(table) { c10::AutogradState::get_tls_state().set_multithreading_enabled(false); }

}  // namespace torch_mydev::host
