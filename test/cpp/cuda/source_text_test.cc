#include "csrc/cuda/jit/source_text.h"

#include <gmock/gmock.h>

namespace mydev::cuda {
namespace {

using testing::ElementsAre;

TEST(IncludedFiles, FollowsIncludesOnceEachAndLeavesTheRestOut) {
  const EmbeddedFile files[] = {
      {"a.h", "#pragma once\n  #  include \"b.h\"  // c.h\n"}, {"b.h", "#include <a.h>"}, {"c.h", ""}};
  std::vector<std::string_view> paths;
  for (const EmbeddedFile& file :
       IncludedFiles("// #include \"c.h\"\n#include\"a.h\"\n#include <cmath>\n#include", files)) {
    paths.push_back(file.path);
  }
  EXPECT_THAT(paths, ElementsAre("a.h", "b.h"));
}

TEST(OtherIncludes, SeesFilesAndMacrosThatAreNotOurs) {
  const EmbeddedFile files[] = {{"a.h", "#include <cstdint>"}};
  EXPECT_THAT(OtherIncludes("#include \"a.h\"\n// #include <b.h>", files), ElementsAre());
  EXPECT_THAT(OtherIncludes("#include \"a.h\"\n#include <b.h>", files), ElementsAre("b.h"));
  EXPECT_THAT(OtherIncludes("#include HEADER", files), ElementsAre("HEADER"));
}

TEST(PtxParameterSizes, ReadsTheNamedEntryOnly) {
  constexpr char kPtx[] =
      ".visible .entry kernel2()\n{}\n.visible .entry kernel(\n\t.param .align 16 .b8 kernel_param_0[48],\n"
      "\t.param .u64 .ptr .align 1 kernel_param_1,\n\t.param .u8 kernel_param_2,\n\t.param .f32 kernel_param_3\n)\n{}";
  EXPECT_THAT(PtxParameterSizes(kPtx, "kernel").value(), ElementsAre(48, 8, 1, 4));
  EXPECT_THAT(PtxParameterSizes(kPtx, "kernel2").value(), ElementsAre());
  EXPECT_FALSE(PtxParameterSizes(kPtx, "kern").ok());
}

}  // namespace
}  // namespace mydev::cuda
