#include "csrc/host/kernels/vector_kernels.h"

#ifdef __x86_64__
#include "csrc/host/kernels/kernel_table.h"

const mydev::host::VectorKernels* mydev::host::Avx512Kernels() { return &avx512::kKernels; }
#else
const mydev::host::VectorKernels* mydev::host::Avx512Kernels() { return nullptr; }
#endif
