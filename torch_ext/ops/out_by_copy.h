#pragma once

#include <string>

#include "torch_ext/ops/op_table.h"

namespace torch_mydev {

// Registers the op `out_name`, whose last arguments are its outputs, as the op `name` followed by a copy.
// For out= forms that are rarely called.
void AddOutByCopy(OpTable& table, const std::string& name, const std::string& out_name);

// Registers `name`, and that overload of it in this way.
template <class Kernel>
void AddWithOutByCopy(OpTable& table, const std::string& name, const std::string& out_overload, Kernel kernel) {
  table.Add(name, kernel);
  AddOutByCopy(table, name, name + "." + out_overload);
}

}  // namespace torch_mydev
