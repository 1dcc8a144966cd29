# libmydev_sim.so: the CUDA driver API over a PTX interpreter. It needs cuda.h and the standard library, nothing else.
find_package(Threads REQUIRED)

add_library(mydev_sim SHARED matrix/product.cc)
mydev_units(mydev_sim driver/*.cc exec/*.cc ptx/*.cc)
mydev_units(mydev_sim isa/*.cc SPLIT 4)
mydev_units(mydev_sim async/*.cc matrix/*.cc EXCEPT /product)
set(list_entry_points ${CMAKE_CURRENT_SOURCE_DIR}/driver/entry_points.cmake)
add_custom_command(
  OUTPUT entry_points.cc
  COMMAND ${CMAKE_COMMAND} -DHEADERS=${CUDA_HEADER_DIR} -DOUTPUT=entry_points.cc -P ${list_entry_points}
  DEPENDS ${CUDA_HEADER_DIR}/cuda.h ${list_entry_points} VERBATIM)
target_sources(mydev_sim PRIVATE entry_points.cc)
cmake_path(SET repository_root NORMALIZE "${CMAKE_CURRENT_SOURCE_DIR}/../..")
target_include_directories(mydev_sim PUBLIC "$<BUILD_INTERFACE:${repository_root}>")
target_compile_features(mydev_sim PUBLIC cxx_std_20)
target_link_libraries(mydev_sim PUBLIC mydev_cuda_headers PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(mydev_sim PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
# Registers are untyped bytes, and PTX says exactly which operations are fused.
target_compile_options(mydev_sim PRIVATE -fno-strict-aliasing -fno-math-errno -fno-trapping-math -ffp-contract=off)
# The products in a tensor-core tile are exact, so fusing them changes nothing.
set_source_files_properties(matrix/product.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
if(NOT MYDEV_SANITIZE)
  target_compile_options(mydev_sim PRIVATE -O3)
endif()
# Keeps our own calls and cuGetProcAddress away from a real driver in the same process.
target_link_options(mydev_sim PRIVATE LINKER:-Bsymbolic)

# Stand-ins for cuBLASLt and NCCL, which cannot start on a simulated driver.
foreach(name blas nccl)
  add_library(mydev_sim_${name} SHARED)
  mydev_units(mydev_sim_${name} ${name}/*.cc)
  target_link_libraries(mydev_sim_${name} PRIVATE mydev_sim Threads::Threads)
  set_target_properties(mydev_sim_${name} PROPERTIES CXX_VISIBILITY_PRESET hidden BUILD_WITH_INSTALL_RPATH ON
                                                     INSTALL_RPATH $ORIGIN)
endforeach()
