# Writes OUTPUT, a C++ file that holds the text of FILES, each under its path from ROOT.
list(REMOVE_DUPLICATES FILES)
set(entries "")
set(names "")
foreach(path IN LISTS FILES)
  cmake_path(GET path FILENAME name)
  list(FIND names ${name} earlier)
  if(earlier GREATER -1)
    message(FATAL_ERROR "Two device files are called ${name}. Launchers find them by name, so rename one.")
  endif()
  list(APPEND names ${name})
  file(READ ${path} text)
  cmake_path(RELATIVE_PATH path BASE_DIRECTORY ${ROOT})
  string(APPEND entries "{\"${path}\"sv, R\"embedded(${text})embedded\"sv},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"csrc/cuda/jit/embedded_kernels.h\"
using namespace std::string_view_literals;
absl::Span<const mydev::cuda::EmbeddedFile> mydev::cuda::EmbeddedKernelFiles() {
static constexpr EmbeddedFile kFiles[] = {
${entries}};
return kFiles;
}
")
