add_library(torch_mydev SHARED host/processor.cpp mydev.cpp startup.cpp)
mydev_units(torch_mydev bridge/*.cpp device/*.cpp dispatch/*.cpp host/*.cpp EXCEPT /processor)
# Registration files are glue between two optimised libraries; -O1 halves their build time.
mydev_units(torch_mydev common/*.cpp compile/*.cpp cuda/*.cpp distributed/*.cpp OPTIONS -O1)
# Whole archives: C++ programs and the bindings reach the backend through this library.
set(layers mydev_startup mydev_cuda_ops mydev_cuda mydev_host mydev_runtime mydev_core)
target_link_libraries(torch_mydev PRIVATE ${layers} PUBLIC mydev_libtorch absl::status absl::statusor absl::strings)
list(JOIN layers "," layer_list)
set_property(TARGET torch_mydev PROPERTY LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,${layer_list}")
target_link_options(torch_mydev PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic-functions)

# The host engine's kernels run on PyTorch's own OpenMP threads, and its wheels use GCC's runtime.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(host/processor.cpp PROPERTIES COMPILE_OPTIONS -fopenmp)
  file(GLOB bundled_openmp ${TORCH_DIR}/lib/libgomp*.so* ${TORCH_DIR}.libs/libgomp*.so*)
  target_link_libraries(torch_mydev PRIVATE $<IF:$<BOOL:${bundled_openmp}>,${bundled_openmp},gomp>)
else()
  message(WARNING "Only a build with GCC has the host engine's faster kernels.")
endif()

Python_add_library(_C MODULE WITH_SOABI)
mydev_units(_C bindings/*.cpp)
# PyTorch's own copy of pybind11, so that its casters for tensors and devices apply.
target_link_libraries(_C PRIVATE torch_mydev mydev_cuda_headers ${TORCH_DIR}/lib/libtorch_python.so)
target_compile_options(_C PRIVATE -O1)
set_target_properties(_C PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${MYDEV_PACKAGE_DIR} CXX_VISIBILITY_PRESET hidden)
