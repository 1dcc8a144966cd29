// The words in which faults and reports name source lines, threads and a kernel's arguments.
#pragma once

#include <string>

#include "csrc/sim/exec/launch.h"

namespace mydev::sim {

// "helper.h:2, called from mine.cu:17"; empty if the PTX has no line information.
std::string DescribeSource(const Kernel& kernel, size_t step);
// "PTX line 40 (helper.h:2, called from mine.cu:17)"
std::string DescribeStep(const Kernel& kernel, size_t step);
// "(1,2,0)"
std::string DescribeIndex(const Dim3& index);
// "thread (1,2,0)", for a thread's number within its block.
std::string DescribeThread(const Launch& launch, uint32_t thread);
// "byte 8 of parameter 1", after `prefix`; empty if no parameter points into the allocation nearest to `address`.
std::string DescribeArgument(const Launch& launch, const AddressSpace& memory, uint64_t address,
                             std::string_view prefix);

}  // namespace mydev::sim
