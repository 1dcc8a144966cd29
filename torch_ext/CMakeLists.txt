file(GLOB_RECURSE plugin_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER plugin_sources EXCLUDE REGEX "/torch_ext/bindings/")

add_library(torch_mydev SHARED ${plugin_sources})
# Whole archives: C++ programs and the bindings reach the backend through this library.
set(layers mydev_startup mydev_cuda_ops mydev_cuda mydev_host mydev_runtime mydev_core)
target_link_libraries(torch_mydev PRIVATE ${layers} PUBLIC mydev_libtorch absl::status absl::statusor absl::strings)
list(JOIN layers "," layer_list)
set_property(TARGET torch_mydev PROPERTY LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,${layer_list}")
target_link_options(torch_mydev PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic-functions)
target_precompile_headers(torch_mydev PRIVATE <ATen/core/Tensor.h> <ATen/core/dispatch/Dispatcher.h>
                          <ATen/TensorIterator.h> <torch/library.h> <absl/status/statusor.h>
                          <absl/container/inlined_vector.h>)
# Registration files are glue between two optimised libraries; -O1 halves their build time.
file(GLOB_RECURSE op_sources CONFIGURE_DEPENDS ops/*.cpp)
set_source_files_properties(${op_sources} PROPERTIES COMPILE_OPTIONS -O1)

# The host engine's kernels run on PyTorch's own OpenMP threads, and its wheels use GCC's runtime.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(host/processor.cpp PROPERTIES COMPILE_OPTIONS -fopenmp SKIP_PRECOMPILE_HEADERS ON)
  file(GLOB bundled_openmp ${TORCH_DIR}/lib/libgomp*.so* ${TORCH_DIR}.libs/libgomp*.so*)
  target_link_libraries(torch_mydev PRIVATE $<IF:$<BOOL:${bundled_openmp}>,${bundled_openmp},gomp>)
else()
  message(WARNING "Only a build with GCC has the host engine's faster kernels.")
endif()

# One unit, since pybind11 itself is most of what each file compiles. UNITY_BUILD's absolute paths would defeat ccache.
file(GLOB bindings RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS bindings/*.cpp)
list(TRANSFORM bindings REPLACE ".+" "#include \"\\0\"  // NOLINT(bugprone-suspicious-include)\n")
string(JOIN "" bindings ${bindings})
file(CONFIGURE OUTPUT all_bindings.cpp CONTENT "${bindings}")
Python_add_library(_C MODULE WITH_SOABI ${CMAKE_CURRENT_BINARY_DIR}/all_bindings.cpp)
# PyTorch's own copy of pybind11, so that its casters for tensors and devices apply.
target_link_libraries(_C PRIVATE torch_mydev mydev_cuda_headers ${TORCH_DIR}/lib/libtorch_python.so)
target_compile_options(_C PRIVATE -O1)
set_target_properties(_C PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${MYDEV_PACKAGE_DIR} CXX_VISIBILITY_PRESET hidden)
