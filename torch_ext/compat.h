// Where PyTorch's versions differ.
#pragma once

// Named tensors were removed, and with them the last parameter of MetaBase::set_output_*.
#if __has_include(<ATen/core/Dimname.h>)
#define MYDEV_NAMES_PARAMETER , at::DimnameList names
#define MYDEV_NAMES_ARGUMENT , names
#else
#define MYDEV_NAMES_PARAMETER
#define MYDEV_NAMES_ARGUMENT
#endif
