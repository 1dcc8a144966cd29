# Makes MYDEV_PACKAGE_DIR enough for a C++ program: our headers, Abseil, and the files for find_package(TorchMydev).
if(MYDEV_IN_PLACE)
  set(MYDEV_TORCH_HINT ${TORCH_DIR})
else()
  # A wheel names no path of the machine that built it; PyTorch will be its neighbour in site-packages.
  set_target_properties(torch_mydev _C PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
  set_target_properties(torch_mydev PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/abseil;$ORIGIN/../../torch/lib")
  set_target_properties(_C PROPERTIES INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/lib/abseil;$ORIGIN/../torch/lib")
  set_property(TARGET mydev_sim mydev_sim_blas mydev_sim_nccl APPEND PROPERTY LINK_OPTIONS -s)
  foreach(target torch_mydev _C)
    # Unlike RUNPATH, RPATH also serves Abseil's libraries when they look for each other.
    target_link_options(${target} PRIVATE -s LINKER:--disable-new-dtags)
  endforeach()
endif()

# Python reads this before it loads the library.
file(STRINGS ${TORCH_DIR}/version.py torch_version REGEX "^__version__")
string(REGEX MATCH "[0-9][^+'\"]*" torch_version "${torch_version}")
file(CONFIGURE OUTPUT ${MYDEV_PACKAGE_DIR}/lib/torch_version.txt CONTENT "${torch_version}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${TORCH_DIR}/version.py)

# As LibTorch's headers give it, with no suffix of a nightly build.
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" libtorch_release ${torch_version})
set(entry_header ${CMAKE_CURRENT_BINARY_DIR}/package/mydev.h)
configure_file(${CMAKE_CURRENT_LIST_DIR}/mydev.h.in ${entry_header} @ONLY)

include(CMakePackageConfigHelpers)
set(config_dir ${MYDEV_PACKAGE_DIR}/share/cmake/TorchMydev)
configure_file(${CMAKE_CURRENT_LIST_DIR}/TorchMydevConfig.cmake.in ${config_dir}/TorchMydevConfig.cmake @ONLY)
write_basic_package_version_file(${config_dir}/TorchMydevConfigVersion.cmake COMPATIBILITY SameMinorVersion)
configure_file(${CMAKE_CURRENT_LIST_DIR}/TorchConfig.cmake.in ${config_dir}/../Torch/TorchConfig.cmake @ONLY)
write_basic_package_version_file(${config_dir}/../Torch/TorchConfigVersion.cmake VERSION ${torch_version}
                                 COMPATIBILITY AnyNewerVersion)

get_target_property(absl_includes absl::status INTERFACE_INCLUDE_DIRECTORIES)
find_path(ABSL_HEADER_DIR absl/status/status.h HINTS ${absl_SOURCE_DIR} ${absl_includes} REQUIRED)
add_custom_command(
  OUTPUT package.stamp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DPACKAGE=${MYDEV_PACKAGE_DIR} -DABSL=${ABSL_HEADER_DIR}
          -DABSL_LIBRARIES=$<TARGET_FILE_DIR:absl::status> -DENTRY_HEADER=${entry_header}
          -P ${CMAKE_CURRENT_LIST_DIR}/fill_package.cmake
  COMMAND ${CMAKE_COMMAND} -E touch package.stamp
  DEPENDS torch_mydev ${entry_header} ${CMAKE_CURRENT_LIST_DIR}/fill_package.cmake)
add_custom_target(cpp_package ALL DEPENDS package.stamp)
