#include "csrc/core/settings.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <random>
#include <string>

namespace mydev {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class SettingsTest : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"MYDEV_ENGINE", "MYDEV_DEVICE_COUNT", "MYDEV_FALLBACK", "MYDEV_MEMORY_LIMIT",
                             "MYDEV_CACHE_DIR", "MYDEV_SIM_STRICT", "XDG_CACHE_HOME"}) {
      unsetenv(name);
    }
    Set("HOME", "/home/user");
  }

  static void Set(const char* name, const char* value) { setenv(name, value, 1); }
};

TEST_F(SettingsTest, UnsetAndEmptyVariablesGiveTheDefaults) {
  Set("MYDEV_FALLBACK", " ");
  const Settings settings = ReadSettings().value();
  EXPECT_FALSE(settings.engine || settings.memory_limit || settings.sim_strict);
  EXPECT_EQ(settings.device_count, 1);
  EXPECT_EQ(settings.fallback, FallbackPolicy::kWarn);
}

TEST_F(SettingsTest, CaseAndBlanksDoNotMatter) {
  Set("MYDEV_ENGINE", " SIM ");
  Set("MYDEV_DEVICE_COUNT", "64 ");
  Set("MYDEV_MEMORY_LIMIT", "1.5 gib");
  Set("MYDEV_SIM_STRICT", "On");
  const Settings settings = ReadSettings().value();
  EXPECT_EQ(settings.engine, EngineKind::kSim);
  EXPECT_EQ(settings.device_count, 64);
  EXPECT_EQ(settings.memory_limit, 3u << 29);
  EXPECT_TRUE(settings.sim_strict);
}

TEST_F(SettingsTest, ABadValueIsNamedWithItsCure) {
  const char* cases[][3] = {
      {"MYDEV_ENGINE", "gpu", "auto, cuda, sim, host"}, {"MYDEV_DEVICE_COUNT", "0", "1 to 64"},
      {"MYDEV_DEVICE_COUNT", "65", "1 to 64"},          {"MYDEV_DEVICE_COUNT", "2.5", "whole number"},
      {"MYDEV_FALLBACK", "no", "warn, error"},          {"MYDEV_MEMORY_LIMIT", "-1GiB", "512MiB"}};
  for (const auto& [name, value, cure] : cases) {
    Set(name, value);
    EXPECT_THAT(std::string(ReadSettings().status().message()),
                AllOf(HasSubstr(name), HasSubstr(value), HasSubstr(cure)));
    unsetenv(name);
  }
}

TEST_F(SettingsTest, TheCacheFolderFollowsTheMostSpecificVariable) {
  EXPECT_EQ(ReadSettings()->cache_dir, "/home/user/.cache/torch_mydev");
  Set("XDG_CACHE_HOME", "/cache");
  EXPECT_EQ(ReadSettings()->cache_dir, "/cache/torch_mydev");
  Set("MYDEV_CACHE_DIR", "~/kernels");
  EXPECT_EQ(ReadSettings()->cache_dir, "/home/user/kernels");
}

TEST(ByteSize, UnitsAreDecimalOnlyWhenTheySaySo) {
  EXPECT_EQ(ParseByteSize("4096").value(), 4096u);
  EXPECT_EQ(ParseByteSize("2kB").value(), 2000u);
  EXPECT_EQ(ParseByteSize("2K").value(), 2048u);
  EXPECT_EQ(ParseByteSize("1 TiB").value(), size_t{1} << 40);
  for (const char* text : {"", "GiB", "1.2.3", "1e3", "nan", "5 GiBs", "1 PiB 2", "99999999999TiB"}) {
    EXPECT_FALSE(ParseByteSize(text).ok()) << text;
  }
}

TEST(ByteSize, FormattedSizesParseBackWithinTheirRounding) {
  std::mt19937_64 random(2);
  for (int trial = 0; trial < 2000; ++trial) {
    const size_t bytes = 1024 + (random() >> (15 + random() % 48));
    ASSERT_NEAR(ParseByteSize(FormatByteSize(bytes)).value(), bytes, 0.006 * bytes) << bytes;
  }
}

TEST(ByteSize, RandomTextIsASizeOrAnErrorThatQuotesIt) {
  std::mt19937 random(3);
  const std::string alphabet = "0019..kKmgtiIbB -+e\t\xff";
  for (int trial = 0; trial < 5000; ++trial) {
    std::string text(random() % 7, ' ');
    for (char& letter : text) letter = alphabet[random() % alphabet.size()];
    if (const auto size = ParseByteSize(text); size.ok()) {
      ASSERT_THAT(text, testing::MatchesRegex("[ \t]*[0-9.]+[ \t]*[kKmgt]?[iI]?[bB]?[ \t]*"));
    } else {
      ASSERT_THAT(std::string(size.status().message()), HasSubstr("'" + text + "'"));
    }
  }
}

}  // namespace
}  // namespace mydev
