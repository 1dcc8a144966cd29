# Copies the headers under ROOT, and the Abseil that the plugin was built with, into PACKAGE.
file(COPY ${ROOT}/csrc ${ROOT}/torch_ext DESTINATION ${PACKAGE}/include/torch_mydev FILES_MATCHING PATTERN *.h
     PATTERN sim EXCLUDE PATTERN bindings EXCLUDE)
file(COPY ${ROOT}/torch_ext/mydev.h DESTINATION ${PACKAGE}/include/torch_mydev)
file(COPY ${ABSL}/absl DESTINATION ${PACKAGE}/include FILES_MATCHING PATTERN *.h PATTERN *.inc)

set(CMAKE_MESSAGE_LOG_LEVEL ERROR)
file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${PACKAGE}/lib/libtorch_mydev.so RESOLVED_DEPENDENCIES_VAR libraries
     CONFLICTING_DEPENDENCIES_PREFIX twice PRE_INCLUDE_REGEXES "^libabsl" PRE_EXCLUDE_REGEXES "."
     DIRECTORIES ${ABSL_LIBRARIES})
file(MAKE_DIRECTORY ${PACKAGE}/lib/abseil)
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  if(NOT EXISTS ${PACKAGE}/lib/abseil/${name})
    file(COPY_FILE ${library} ${PACKAGE}/lib/abseil/${name})
  endif()
endforeach()
