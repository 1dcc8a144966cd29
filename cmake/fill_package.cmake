# Copies into PACKAGE the public headers, the headers that they include, and the Abseil libraries that the plugin loads.
cmake_minimum_required(VERSION 3.25)

# Those that docs/cpp.md names.
set(pending
    torch_ext/mydev.h
    torch_ext/bridge/devices.h
    torch_ext/bridge/errors.h
    torch_ext/bridge/tensors.h
    torch_ext/bridge/transfer.h
    torch_ext/bridge/types.h
    csrc/cuda/kernel.h
    csrc/runtime/device_mapper.h
    csrc/runtime/event.h
    csrc/runtime/memory.h
    csrc/runtime/runtime.h
    csrc/runtime/stream.h)
# AOTInductor's generated code includes this one.
list(APPEND pending torch_ext/compile/aot_model.h)

# file(COPY) keeps the times of files, so programs are not rebuilt for this.
file(REMOVE_RECURSE ${PACKAGE}/include ${PACKAGE}/lib/abseil)
set(destination ${PACKAGE}/include/torch_mydev)
file(COPY ${ENTRY_HEADER} DESTINATION ${destination})
while(pending)
  list(POP_FRONT pending header)
  if(EXISTS ${destination}/${header})
    continue()
  elseif(header MATCHES "^absl/")
    set(source ${ABSL}/${header})
  else()
    set(source ${ROOT}/${header})
  endif()
  cmake_path(GET header PARENT_PATH folder)
  file(COPY ${source} DESTINATION ${destination}/${folder})
  file(READ ${source} text)
  string(REGEX MATCHALL "\n# *include \"(absl|csrc|torch_ext)/[^\"]+" included "${text}")
  list(TRANSFORM included REPLACE ".*\"" "")
  list(APPEND pending ${included})
endwhile()

set(CMAKE_MESSAGE_LOG_LEVEL ERROR)
file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${PACKAGE}/lib/libtorch_mydev.so RESOLVED_DEPENDENCIES_VAR libraries
     CONFLICTING_DEPENDENCIES_PREFIX twice PRE_INCLUDE_REGEXES "^libabsl" PRE_EXCLUDE_REGEXES "."
     DIRECTORIES ${ABSL_LIBRARIES})
file(MAKE_DIRECTORY ${PACKAGE}/lib/abseil)
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(COPY_FILE ${library} ${PACKAGE}/lib/abseil/${name})
endforeach()
