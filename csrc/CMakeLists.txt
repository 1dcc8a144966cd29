# One static library a layer. None can see PyTorch, and each links only to the layers below it.
function(mydev_layer name sources)
  add_library(${name} STATIC)
  mydev_units(${name} ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

mydev_layer(mydev_core core/*.cc absl::status absl::statusor absl::strings absl::str_format absl::cord
            absl::inlined_vector absl::span)
mydev_layer(mydev_runtime runtime/*.cc mydev_core absl::flat_hash_map absl::flat_hash_set Threads::Threads)
mydev_layer(mydev_host "host/*.cc;EXCEPT;/arch/" mydev_runtime)
target_sources(mydev_host PRIVATE host/arch/instruction_sets.cc)
function(mydev_instruction_set name)
  target_sources(mydev_host PRIVATE host/arch/${name}.cc)
  set_source_files_properties(host/arch/${name}.cc PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  mydev_instruction_set(avx2 -mavx2 -mfma -mf16c)
  # GCC 12 warns about its own AVX-512 header.
  mydev_instruction_set(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma -mf16c -Wno-uninitialized
                        $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endif()
mydev_layer(mydev_cuda "cuda/driver/*.cc;cuda/jit/*.cc;cuda/libraries/*.cc" mydev_runtime mydev_cuda_headers
            ${CMAKE_DL_LIBS})
mydev_layer(mydev_cuda_ops "cuda/*.cc;EXCEPT;/(driver|jit|libraries)/" mydev_cuda)
add_library(mydev_startup STATIC startup.cc)
target_link_libraries(mydev_startup PUBLIC mydev_cuda mydev_host)

file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS cuda/*.cuh cuda/*_params.h cuda/kernels/*.h)
set(embed_script ${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake)
add_custom_command(
  OUTPUT embedded_kernels.cc
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${kernel_files}" -DOUTPUT=embedded_kernels.cc -P
          ${embed_script}
  DEPENDS ${kernel_files} ${embed_script} VERBATIM)
target_sources(mydev_cuda PRIVATE embedded_kernels.cc)

add_subdirectory(sim)
