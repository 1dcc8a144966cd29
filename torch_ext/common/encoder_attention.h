#pragma once

#include "torch_ext/dispatch/op_table.h"

namespace torch_mydev {

// The attention ops behind the inference fast paths of nn.MultiheadAttention and nn.TransformerEncoderLayer. They are
// made of other ops, and take dense and nested tensors.
void AddEncoderAttention(OpTable& table);

}  // namespace torch_mydev
