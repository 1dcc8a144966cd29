# Finds what the build needs. PyTorch, pybind11 and the CUDA headers come from the Python environment.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

# The folders of a Python package, found without importing it.
function(python_package_dirs package result)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(';'.join(u.find_spec('${package}').submodule_search_locations))"
    OUTPUT_VARIABLE dirs OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${result} ${dirs} PARENT_SCOPE)
endfunction()

python_package_dirs(nvidia nvidia_dirs)
set(cuda_hints $ENV{CUDA_HOME}/include /usr/local/cuda/include)
foreach(dir IN LISTS nvidia_dirs)
  list(PREPEND cuda_hints ${dir}/cu13/include ${dir}/cuda_runtime/include ${dir}/cuda_nvrtc/include)
endforeach()
find_path(CUDA_HEADER_DIR cuda.h HINTS ${cuda_hints} NO_CACHE)
find_path(NVRTC_HEADER_DIR nvrtc.h HINTS ${cuda_hints} NO_CACHE)
if(NOT CUDA_HEADER_DIR OR NOT NVRTC_HEADER_DIR)
  message(FATAL_ERROR "cuda.h or nvrtc.h is missing. Run: pip install nvidia-cuda-runtime nvidia-cuda-nvrtc")
endif()
add_library(mydev_cuda_headers INTERFACE)
target_include_directories(mydev_cuda_headers SYSTEM INTERFACE ${CUDA_HEADER_DIR} ${NVRTC_HEADER_DIR})

if(MYDEV_WITH_TORCH)
  if(NOT TORCH_DIR)
    python_package_dirs(torch TORCH_DIR)
  endif()
  if(NOT TORCH_DIR)
    message(FATAL_ERROR "${Python_EXECUTABLE} has no PyTorch. Run: pip install torch")
  endif()
  # conda keeps the libraries and headers in its prefix. Its Abseil lies among them, so that is the one to link.
  file(REAL_PATH ${TORCH_DIR}/lib/libtorch_cpu.so libtorch)
  get_filename_component(TORCH_PREFIX ${libtorch}/../.. ABSOLUTE)
  list(PREPEND CMAKE_PREFIX_PATH ${TORCH_PREFIX})
  # Not find_package(Torch): under a CUDA build of PyTorch that demands a whole CUDA toolkit.
  add_library(mydev_libtorch INTERFACE)
  target_include_directories(mydev_libtorch SYSTEM INTERFACE ${TORCH_DIR}/include ${TORCH_PREFIX}/include
                                                             ${TORCH_PREFIX}/include/torch/csrc/api/include)
  target_link_libraries(mydev_libtorch INTERFACE ${TORCH_DIR}/lib/libtorch_cpu.so ${TORCH_DIR}/lib/libc10.so)
  target_compile_definitions(mydev_libtorch INTERFACE AT_PER_OPERATOR_HEADERS)
endif()

find_package(absl QUIET)
if(NOT absl_FOUND)
  message(STATUS "Abseil is not installed (Debian: libabsl-dev); fetching it")
  include(FetchContent)
  set(ABSL_PROPAGATE_CXX_STD ON)
  FetchContent_Declare(absl GIT_REPOSITORY https://github.com/abseil/abseil-cpp.git GIT_TAG 20220623.1 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(absl)
endif()
