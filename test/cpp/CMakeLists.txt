find_package(GTest REQUIRED)

# One executable a folder, run once for each of the engines given.
function(mydev_test folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LINK;ENGINES")
  add_executable(${folder}_test)
  mydev_units(${folder}_test ${folder}/*.cc ${folder}/*.cpp)
  target_link_libraries(${folder}_test PRIVATE ${arg_LINK} GTest::gtest_main GTest::gmock)
  # Optimising GoogleTest's macros takes longer than running them.
  target_compile_options(${folder}_test PRIVATE -O0)
  foreach(engine IN LISTS arg_ENGINES)
    add_test(NAME ${folder}.${engine} COMMAND ${folder}_test)
    set_tests_properties(
      ${folder}.${engine}
      PROPERTIES ENVIRONMENT
                 "MYDEV_ENGINE=${engine};MYDEV_DEVICE_COUNT=12;LD_LIBRARY_PATH=${CMAKE_LIBRARY_OUTPUT_DIRECTORY}:${NVRTC_HEADER_DIR}/../lib")
  endforeach()
endfunction()

mydev_test(core LINK mydev_core ENGINES host)
mydev_test(runtime LINK mydev_startup ENGINES host sim)
mydev_test(host LINK mydev_host ENGINES host)
mydev_test(cuda LINK mydev_startup mydev_cuda_ops ENGINES sim)
if(MYDEV_WITH_TORCH)
  mydev_test(torch_ext LINK torch_mydev ENGINES host sim)
endif()
add_subdirectory(sim)
