add_executable(sim_test)

# Some tests run what nvcc makes of kernels/*.cu.
find_program(NVCC nvcc HINTS $ENV{CUDA_HOME}/bin /usr/local/cuda/bin)
if(NVCC)
  file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
  foreach(kernel IN LISTS kernels)
    cmake_path(GET kernel STEM name)
    add_custom_command(
      OUTPUT ${name}.ptx
      COMMAND ${NVCC} -std=c++17 -arch=sm_80 -lineinfo -ptx ${kernel} -o ${name}.ptx
      DEPENDS ${kernel})
    target_sources(sim_test PRIVATE ${name}.ptx)
  endforeach()
else()
  message(WARNING "nvcc is not installed, so the simulator's tests leave out CUB, the math library and compiled programs")
  set(left_out |/nvcc_)
endif()

mydev_units(sim_test *.cc EXCEPT "/sm_90/${left_out}")
target_link_libraries(sim_test PRIVATE mydev_sim GTest::gtest_main GTest::gmock)
# Optimising GoogleTest's macros takes longer than running them.
target_compile_options(sim_test PRIVATE -O0)
target_compile_definitions(sim_test PRIVATE COMPILED_PTX_DIR="${CMAKE_CURRENT_BINARY_DIR}"
                                            FIXTURE_DIR="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
add_test(NAME sim COMMAND sim_test)

add_executable(sim_90_test harness.cc)
mydev_units(sim_90_test sm_90/*.cc)
target_link_libraries(sim_90_test PRIVATE mydev_sim GTest::gtest_main GTest::gmock)
target_compile_options(sim_90_test PRIVATE -O0)
add_test(NAME sim_90 COMMAND sim_90_test)
