# Writes OUTPUT, a C++ file that holds the text of each file under ROOT/csrc/cuda/kernels.
file(GLOB_RECURSE paths RELATIVE ${ROOT} ${ROOT}/csrc/cuda/kernels/*.cuh ${ROOT}/csrc/cuda/kernels/*.h)
set(entries "")
foreach(path IN LISTS paths)
  file(READ ${ROOT}/${path} text)
  string(APPEND entries "{\"${path}\"sv, R\"embedded(${text})embedded\"sv},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"csrc/cuda/embedded_kernels.h\"
using namespace std::string_view_literals;
absl::Span<const mydev::cuda::EmbeddedFile> mydev::cuda::EmbeddedKernelFiles() {
static constexpr EmbeddedFile kFiles[] = {
${entries}};
return kFiles;
}
")
